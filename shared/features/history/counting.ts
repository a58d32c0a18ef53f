// An invocation gathers what its writes of tasks count for. A report adds that to its worker's tallies, in the write
// that renews the lease. Whatever is left when the invocation ends is stored as loose sheets.

import type { Context } from "../../context.ts";
import { declaredQueue } from "../../protocol/config.ts";
import { queueId } from "../../tasks/address.rules.ts";
import { isIn, runsUnder, type Task } from "../../tasks/task.rules.ts";
import { traitsOf } from "../../tasks/traits.rules.ts";
import { minuteOf, TALLY_MINUTES } from "../../workers/tallies.rules.ts";
import { dropStaleTallies, incrementsPerWrite, openTallies } from "../../workers/tallies.store.ts";
import type { Profile, Worker } from "../../workers/worker.rules.ts";
import { type Renewal, renewLease } from "../../workers/worker.store.ts";
import {
  type Count,
  countsOfWrite,
  endedRun,
  fitsTally,
  incrementOf,
  isOfStart,
  outcomeOf,
  runTimeOf,
  summed,
} from "./counts.rules.ts";
import { areFiled, saveLoose } from "./history.store.ts";
import { type Place, sheetsOf, warningsOf } from "./sheets.rules.ts";

/** What an invocation has yet to store, and the queues and minutes of which it may have lost something. */
interface Unstored {
  counts: Count[];
  /** Those of completed runs whose slots are not yet free. A sweep counts such a start, so no loose sheet may. */
  completions: Count[];
  doubts: Place[];
  /** When it last ended a run. */
  endedRunAt: number;
}

const byInvocation = new WeakMap<Context, Unstored>();

function unstoredOf(ctx: Context): Unstored {
  const unstored = byInvocation.get(ctx) ?? { counts: [], completions: [], doubts: [], endedRunAt: 0 };
  byInvocation.set(ctx, unstored);
  return unstored;
}

/** The metrics that a service objective needs. Each is billed, so only a queue that opts in has them. */
function measure(ctx: Context, before: Task | undefined, task: Task): void {
  if (!declaredQueue(ctx.config, task.namespace, task.queue)?.metrics) return;
  const run = endedRun(before, task);
  const waitMs = isIn(task, "running") && !runsUnder(before, task.status.token) ? task.status.waitedMs : undefined;
  const hasCompleted = outcomeOf(before, task) === "completed" && traitsOf(task).onRecord;
  if (waitMs !== undefined) ctx.meter.set("WaitTime", Math.round(waitMs), task);
  if (run) ctx.meter.set("RunTime", Math.round(runTimeOf(run, ctx.now())), task);
  if (hasCompleted) ctx.meter.set("TasksCompleted", 1, task);
}

/** Calls that nobody serves can run out by the thousand. Counting each would cost a write, so their minute is marked once. */
function doubtMinuteOf(ctx: Context, { namespace, queue }: Task): void {
  const id = queueId({ namespace, queue });
  const minute = minuteOf(ctx.now());
  if (ctx.memory.uncountedIn.get(id) !== minute) unstoredOf(ctx).doubts.push({ namespace, queue, minute });
  ctx.memory.uncountedIn.set(id, minute);
}

export function countWrite(ctx: Context, before: Task | undefined, task: Task): void {
  measure(ctx, before, task);
  if (!traitsOf(task).onRecord && !isIn(before, "running")) {
    if (outcomeOf(before, task) === "failed") doubtMinuteOf(ctx, task);
    return;
  }
  const unstored = unstoredOf(ctx);
  const { counts, completions } = unstored;
  if (endedRun(before, task)) unstored.endedRunAt = ctx.now();
  const isCompletedRun = isIn(before, "running") && isIn(task, "completed");
  (isCompletedRun ? completions : counts).push(...countsOfWrite(before, task, ctx.now()));
}

/** Notes that these queues' latest minutes may lack runs that an earlier invocation ended. */
export function doubtLatest(ctx: Context, { namespace }: Profile, queues: readonly string[]): void {
  const present = minuteOf(ctx.now());
  const doubts = queues.flatMap((queue) => [present - 1, present].map((minute) => ({ namespace, queue, minute })));
  unstoredOf(ctx).doubts.push(...doubts);
}

/** Takes what this invocation has counted of a worker's runs. The earliest minutes come first. */
function takeCounts(ctx: Context, worker: Profile): Count[] {
  const unstored = unstoredOf(ctx);
  const own = [...unstored.counts, ...unstored.completions.splice(0)].filter((count) => fitsTally(worker, count));
  unstored.counts = unstored.counts.filter((count) => !fitsTally(worker, count));
  const present = minuteOf(ctx.now());
  // A sweep has found an earlier start by its slot. A later one is that of a run which was handed back before its time.
  const open = own.filter(({ minute }) => present - TALLY_MINUTES <= minute && minute <= present + 1);
  return summed(open, ({ queue, minute }) => [queue, minute]).sort((a, b) => a.minute - b.minute);
}

async function renewWithCounts(ctx: Context, worker: Profile, renewal: Renewal): Promise<Worker | undefined> {
  const { table } = ctx;
  const [token] = renewal.free;
  const counts = token === undefined ? [] : takeCounts(ctx, worker);
  if (token === undefined || counts.length === 0) return renewLease(table, worker, renewal);

  const unstored = unstoredOf(ctx);
  const riding = counts.slice(0, incrementsPerWrite(worker));
  const excess = counts.slice(riding.length);
  // The fraction tells apart two reports of the same millisecond.
  const at = Math.floor(ctx.now()) + Math.floor(ctx.random() * 256) / 256;
  const addition = { token, at, increments: riding.map((count) => incrementOf(worker, count)) };
  const tallied = { ...renewal, addition };
  let before: Worker | undefined;
  try {
    before = await renewLease(table, worker, tallied);
    if (!before) await ctx.attempt("open tallies", () => openTallies(table, worker, addition));
    before ??= await renewLease(table, worker, tallied);
  } finally {
    if (before) unstored.counts.push(...excess);
    else unstored.doubts.push(...counts);
  }
  return before ?? renewLease(table, worker, renewal);
}

/** As `renewLease`, and adds the runs that this report has ended to the worker's tallies in the same write. */
export async function renewAndTally(ctx: Context, worker: Profile, renewal: Renewal): Promise<Worker | undefined> {
  const before = await renewWithCounts(ctx, worker, renewal);
  if (before) await ctx.attempt("drop old tallies", () => dropStaleTallies(ctx.table, before, ctx.now()));
  return before;
}

/** A sweep may have counted the start of a run that outlasted its minute by its slot, and a loose sheet would repeat it. */
const isTooLate = (ctx: Context, count: Count) =>
  isOfStart(count) && count.minute < minuteOf(unstoredOf(ctx).endedRunAt);

/** The starts that are too late for a loose sheet, and whose runs have ended before a sweep could find them. */
async function missedStarts(ctx: Context, late: readonly Count[]): Promise<Count[]> {
  const recent = late.filter(({ minute }) => minute >= minuteOf(ctx.now()) - TALLY_MINUTES);
  const wereFiled = await areFiled(ctx.table, recent);
  return recent.filter((_, index) => !wereFiled[index]);
}

/** Stores what no report has carried. Most invocations have nothing of the kind, and make no request. */
export async function storeLooseCounts(ctx: Context): Promise<void> {
  const { counts, completions, doubts } = unstoredOf(ctx);
  const late = counts.filter((count) => isTooLate(ctx, count));
  const sheets = sheetsOf(counts.filter((count) => !isTooLate(ctx, count)));
  const missed = await missedStarts(ctx, late);
  await saveLoose(ctx.table, [...sheets, ...warningsOf([...doubts, ...completions, ...missed])]);
}
