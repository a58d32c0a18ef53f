// A fork's item and its banks share a partition key, so that one query reads them all. Each list has a key of its own.

import * as z from "zod";
import type { Context } from "../../context.ts";
import { inParallel, together } from "../../parallel.ts";
import { present, upTo } from "../../protocol/collections.ts";
import type { Continuation } from "../../protocol/jobs.ts";
import { FORMAT_VERSION } from "../../protocol/versions.ts";
import type { Item } from "../../table/expression.ts";
import { element, expr, IS_ABSENT, numeric } from "../../table/expression.ts";
import { joinKey, type Key, sortable, splitKey } from "../../table/keys.ts";
import { keyItem } from "../../table/requests.ts";
import { decode, type ItemType, type Table } from "../../table/table.ts";
import { holdObjects, removeWithHolds } from "../../tasks/payloads.ts";
import { type Fork, forkSchema } from "./fork.rules.ts";
import type { ForkRef } from "./members.rules.ts";
import { bankCount, firstBanks, type SeatBank } from "./seats.rules.ts";

export const FORK: ItemType<Fork> = { schema: forkSchema, dueAt: ({ checkAt }) => checkAt };

const step = z.custom<Continuation>((value) => typeof Object(value).activity === "string");
const LIST: ItemType<{ steps: Continuation[]; holds?: string[] }> = {
  schema: z.object({ steps: z.array(step), holds: z.array(z.string()).optional() }),
};

export const forkKey = ({ namespace, id }: ForkRef): Key => ({ pk: joinKey("FK", namespace, id), sk: "F" });
const seatBankKey = (fork: ForkRef, number: number): Key => ({
  ...forkKey(fork),
  sk: joinKey("W", sortable(number, 2)),
});
const listKey = ({ namespace, id }: ForkRef, first: number): Key => ({
  pk: joinKey("FL", namespace, id, first),
  sk: "L",
});

function encodeBank(fork: ForkRef, bank: SeatBank): Item {
  return {
    ...keyItem(seatBankKey(fork, bank.number)),
    v: numeric(FORMAT_VERSION),
    children: numeric(bank.size),
    seats: { L: bank.seats.map(numeric) },
    upcoming: numeric(bank.next),
    failures: numeric(bank.failed),
    cancellations: numeric(bank.cancelled),
    stage: numeric(bank.stage),
  };
}

function decodeBank(item: Item): SeatBank {
  return {
    number: Number.parseInt(splitKey(item.sk?.S ?? "")[1] ?? "", 36),
    size: Number(item.children?.N),
    seats: (item.seats?.L ?? []).map(({ N }) => Number(N)),
    next: Number(item.upcoming?.N),
    failed: Number(item.failures?.N),
    cancelled: Number(item.cancellations?.N),
    stage: Number(item.stage?.N),
    hasPacked: item.packed?.BOOL,
  };
}

/** Safe to repeat. The fork's own item comes first, because only its check finds the others if the function dies. */
export async function storeFork(ctx: Context, fork: Fork, lists: readonly { first: number; steps: Continuation[] }[]) {
  const { table } = ctx;
  await table.put(FORK, forkKey(fork), fork);

  const entries = await inParallel(lists, async ({ first, steps }) => {
    const key = listKey(fork, first);
    const inputs = steps.map(({ input }) => input);
    return { key, doc: { steps, holds: await holdObjects(ctx, { ...key, namespace: fork.namespace }, inputs) } };
  });
  await together(
    inParallel(firstBanks(fork), (bank) => table.requests.put(encodeBank(fork, bank), [IS_ABSENT])),
    table.putAll(LIST, entries),
  );
}

/** Removes all of a fork but its own item. */
export async function removeForkParts(ctx: Context, fork: Fork): Promise<void> {
  const banks = upTo(bankCount(fork)).map((number) => seatBankKey(fork, number));
  const lists = fork.lists.map((first) => listKey(fork, first));
  if (fork.holdsObjects) await removeWithHolds(ctx, (await ctx.table.requests.getMany(lists)).filter(present));
  await ctx.table.removeAll([...banks, ...lists]);
}

export async function readWholeFork(
  table: Table,
  ref: ForkRef,
): Promise<{ fork: Fork; banks: SeatBank[] } | undefined> {
  const { pk, sk } = forkKey(ref);
  const [own, ...banks] = await table.queryItems(pk);
  return own?.sk?.S === sk ? { fork: decode(FORK, own).doc, banks: banks.map(decodeBank) } : undefined;
}

/** The children with these indexes, in that order. The join has the index after the last child's. */
export async function readContinuations(table: Table, fork: Fork, indexes: readonly number[]): Promise<Continuation[]> {
  const firsts = indexes.map((index) => fork.lists.findLast((first) => first <= index) ?? 0);
  const distinct = [...new Set(firsts)];
  const lists = await table.getMany(
    LIST,
    distinct.map((first) => listKey(fork, first)),
  );
  return indexes.map((index, at) => {
    const first = firsts[at] ?? 0;
    const found = lists[distinct.indexOf(first)]?.doc.steps[index - first];
    if (!found) throw new Error(`fork ${fork.id} was removed while it was being read`);
    return found;
  });
}

export async function readSeatBank(table: Table, fork: ForkRef, number: number): Promise<SeatBank | undefined> {
  const item = await table.requests.get(seatBankKey(fork, number));
  return item && decodeBank(item);
}

/** Brings a bank to a stage. Undefined where it is gone, or at a later one. */
export async function setStage(
  table: Table,
  fork: ForkRef,
  number: number,
  stage: number,
): Promise<SeatBank | undefined> {
  const item = await table.requests.update(seatBankKey(fork, number), {
    set: [expr`stage = ${stage}`],
    when: [expr`stage <= ${stage}`],
  });
  return item && decodeBank(item);
}

/** Keeps an expression well within DynamoDB's limits. */
export const SEATS_PER_WRITE = 32;

export interface Leaver {
  seat: { number: number; position: number };
  state: "completed" | "failed" | "cancelled";
  /** Only a worker that knows packed payloads can read its result. */
  isPacked?: true;
}

/**
 * Gives the seats of children that have ended to the next ones, all or none. Each seat must still hold its child, so a
 * repeat counts nobody twice, and writers of different seats never make each other lose.
 */
export async function passSeatsOn(
  table: Table,
  fork: ForkRef,
  { number, stage }: Pick<SeatBank, "number" | "stage">,
  leavers: readonly Leaver[],
): Promise<SeatBank | undefined> {
  const seatOf = ({ seat }: Leaver) => element(expr`seats`, seat.number);
  const stillSeated = leavers.map((leaver) => expr`${seatOf(leaver)} = ${leaver.seat.position}`);
  const count = (state: Leaver["state"]) => leavers.filter((leaver) => leaver.state === state).length;
  const item = await table.requests.update(seatBankKey(fork, number), {
    set: [
      ...leavers.map((leaver, offset) => expr`${seatOf(leaver)} = upcoming + ${offset}`),
      leavers.some(({ isPacked }) => isPacked) && expr`packed = ${true}`,
    ],
    add: [
      expr`upcoming ${leavers.length}`,
      expr`failures ${count("failed")}`,
      expr`cancellations ${count("cancelled")}`,
    ],
    when: [expr`stage = ${stage}`, ...stillSeated],
  });
  return item && decodeBank(item);
}
