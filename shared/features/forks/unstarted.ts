// Reads what a fork has yet to start.

import type { Context } from "../../context.ts";
import { upTo } from "../../protocol/collections.ts";
import type { Continuation } from "../../protocol/jobs.ts";
import { isIn, type Task } from "../../tasks/task.rules.ts";
import { type Fork, indexOf, runningStage } from "./fork.rules.ts";
import { readContinuations, readWholeFork } from "./fork.store.ts";
import { indexAt, occupantsOf, type SeatBank } from "./seats.rules.ts";

interface Unstarted {
  children: Continuation[];
  join?: Continuation;
  /** A child has ended with a result that only a worker which knows packed payloads can read. */
  hasPacked?: boolean;
}

/** The indexes of a bank's children that have no seat yet and, until the bank has been started, of the seated ones too. */
function unstartedIn(fork: Fork, bank: SeatBank, hasStarted: boolean): number[] {
  const seated = hasStarted ? [] : occupantsOf(bank).map((occupant) => indexOf(fork, occupant));
  const unseated = upTo(Math.max(0, bank.size - bank.next));
  return [...seated, ...unseated.map((offset) => indexAt(fork, bank.number, bank.next + offset))];
}

/** It reads at most the whole of one fork, whose size is limited. */
export async function readUnstarted(ctx: Context, parent: Task): Promise<Unstarted> {
  const { namespace, fork: own } = parent;
  const whole = own && (await readWholeFork(ctx.table, { namespace, id: own.id }));
  if (!own || !whole) return { children: [] };
  const { fork, banks } = whole;
  const isInRound = isIn(parent, "suspended") && fork.stage === runningStage(own.round);
  const indexes = banks.flatMap((bank) => unstartedIn(fork, bank, isInRound && bank.number < fork.banksDone));
  const asked = await readContinuations(ctx.table, fork, fork.hasJoin ? [...indexes, fork.total] : indexes);
  return {
    children: asked.slice(0, indexes.length),
    join: asked[indexes.length],
    hasPacked: banks.some(({ hasPacked }) => hasPacked),
  };
}
