// What the end of a child does to its fork.

import type { Context } from "../../context.ts";
import type { Owed } from "../../effects/effect.ts";
import { type Effect, effectsOf } from "../../effects/effect.ts";
import { inParallel } from "../../parallel.ts";
import { groupBy, present } from "../../protocol/collections.ts";
import { startChildren } from "./children.ts";
import { runningStage } from "./fork.rules.ts";
import { FORK, forkKey, passSeatsOn, readSeatBank, SEATS_PER_WRITE } from "./fork.store.ts";
import type { ForkRef } from "./members.rules.ts";
import { failParent, finishIfDone } from "./parent.ts";
import { isDone, occupantsOf, type SeatBank } from "./seats.rules.ts";

type Report = Owed<"reportChild">;

const readFork = async (ctx: Context, ref: ForkRef) => (await ctx.table.get(FORK, forkKey(ref)))?.doc;

/** Takes children of one bank and round out of their seats. Gives the bank, unless that round is over for it. */
async function leaveSeats(ctx: Context, ref: ForkRef, reports: [Report, ...Report[]]): Promise<SeatBank | undefined> {
  const { bank: number, round } = reports[0].seat;
  const stage = runningStage(round);
  let seated = groupBy(reports, ({ seat }) => String(seat.number)).map((ofSeat) => ofSeat.reduce(laterInSeat));
  for (;;) {
    const moved = await passSeatsOn(ctx.table, ref, { number, stage }, seated.slice(0, SEATS_PER_WRITE));
    // A refusal means that one of them has left already, or that the bank has been stopped.
    const bank = moved ?? (await readSeatBank(ctx.table, ref, number));
    if (bank?.stage !== stage) return undefined;
    seated = seated.filter(({ seat }) => bank.seats[seat.number] === seat.position);
    if (seated.length === 0) return bank;
  }
}

/** Of two reports about one seat, that of the earlier child can only be a repeat. */
const laterInSeat = (one: Report, other: Report) => (other.seat.position > one.seat.position ? other : one);

/** Starts the children that now have the seats. A repeated report does so again, in case the first died before it could. */
async function refill(ctx: Context, ref: ForkRef, reports: [Report, ...Report[]]) {
  const bank = await leaveSeats(ctx, ref, reports);
  if (!bank) return undefined;
  const successors = occupantsOf(bank).filter(({ number }) => reports.some(({ seat }) => seat.number === number));
  const fork = successors.length > 0 ? await readFork(ctx, ref) : undefined;
  const effects = fork ? await startChildren(ctx, fork, successors, reports[0].seat.round) : [];
  return { emptied: isDone(bank), effects };
}

/** Passes the children's seats on, and lets the parent go on if they were the last. */
async function moveOn(ctx: Context, ref: ForkRef, reports: readonly Report[]): Promise<Effect[]> {
  const banks = groupBy(reports, ({ seat }) => `${seat.bank} ${seat.round}`);
  const refills = (await inParallel(banks, (ofBank) => refill(ctx, ref, ofBank))).filter(present);
  const finished = refills.some(({ emptied }) => emptied) ? await finishIfDone(ctx, ref) : [];
  return [...effectsOf(refills), ...finished];
}

async function reportToFork(ctx: Context, reports: [Report, ...Report[]]): Promise<Effect[]> {
  const ref = { namespace: reports[0].namespace, id: reports[0].seat.fork };
  const failedIds = reports.filter(({ state }) => state !== "completed").map(({ taskId }) => taskId);
  const fork = failedIds.length > 0 ? await readFork(ctx, ref) : undefined;
  if (fork?.onFailure !== "cancel") return moveOn(ctx, ref, reports);

  // Once the job has ended, no child leaves its seat. That starts no further child, and is how a retry finds them.
  const { stillWaits, effects } = await failParent(ctx, fork, failedIds);
  const completed = stillWaits ? reports.filter(({ state }) => state === "completed") : [];
  return [...effects, ...(await moveOn(ctx, ref, completed))];
}

/** Tells their forks that children have ended. */
export async function reportChildren(ctx: Context, reports: readonly Report[]): Promise<Effect[]> {
  const forks = groupBy(reports, ({ namespace, seat }) => JSON.stringify([namespace, seat.fork]));
  return (await inParallel(forks, (ofFork) => reportToFork(ctx, ofFork))).flat();
}
