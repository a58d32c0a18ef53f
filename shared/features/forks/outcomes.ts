// Reads how the children of a fork have ended.

import type { Context } from "../../context.ts";
import { inParallel } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import { present, sumOf, upTo } from "../../protocol/collections.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import type { ChildOutcome, ChildrenPage } from "../../protocol/jobs.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { fromText, packed, textOf } from "../../protocol/packing.ts";
import type { TaskDescription } from "../../protocol/tasks.ts";
import { currentTask, endsOfChains } from "../../tasks/chains.ts";
import { errorOf } from "../../tasks/endings.rules.ts";
import { mustBePacked } from "../../tasks/fields.rules.ts";
import { payloadBytes } from "../../tasks/payloads.store.ts";
import { forCaller } from "../../tasks/payloads.ts";
import { type Ended, hasEnded, isIn, type Task } from "../../tasks/task.rules.ts";
import { type Found, outcomeBytes } from "../../tasks/task.store.ts";
import { findChildren, tallyOf } from "./children.ts";
import { type Fork, indexOf, isStopping, NO_TALLY, roundOf } from "./fork.rules.ts";
import { FORK, forkKey, readWholeFork } from "./fork.store.ts";
import { childId, type ForkRef } from "./members.rules.ts";
import { countChildren, occupantsOf, type SeatBank } from "./seats.rules.ts";

const PAGE_SIZE = 500;
/** A description names this many of the children that a parent waits for. */
const MOST_NAMED = 50;

async function lastTasks(ctx: Context, fork: ForkRef, indexes: readonly number[]): Promise<Found[]> {
  return endsOfChains(ctx, await findChildren(ctx, fork, indexes));
}

/** The last task of a child of a finished fork. A slow reader can miss it, where a task before it has just expired. */
function endingOf(last: Found): Ended {
  const task = currentTask(last);
  if (!task || !hasEnded(task)) throw new Error(`task ${last.ref.id} was replaced while it was being read`);
  return task;
}

const resultOf = ({ status }: Ended) => (status.state === "completed" ? status.result : undefined);

async function outcomeOf(ctx: Context, fork: ForkRef, index: number, task: Ended): Promise<ChildOutcome> {
  const result = forCaller(ctx, await ctx.payloads.load(resultOf(task)));
  return { index, id: childId(fork.id, index), state: task.status.state, result, error: errorOf(task) };
}

/** As many outcomes, from the child with the index `from`, as fit in one answer. */
export async function readOutcomes(ctx: Context, fork: ForkRef, total: number, from: number): Promise<ChildrenPage> {
  const indexes = upTo(Math.max(0, Math.min(PAGE_SIZE, total - from))).map((offset) => from + offset);
  const lasts = await lastTasks(ctx, fork, indexes);
  // While its fork exists, a child is only missed for a moment.
  if (lasts.some(({ task }) => !task) && !(await ctx.table.get(FORK, forkKey(fork)))) {
    throw new TaskberthError(
      "PAYLOAD_LOST",
      "The results of the fork's children are past their retention, or deleted.",
    );
  }
  const [fitting = []] = batches(lasts, PAGE_SIZE, { bytes: LIMITS.batchBytes, of: outcomeBytes });
  const children = await inParallel(fitting, (last, offset) => outcomeOf(ctx, fork, from + offset, endingOf(last)));
  const next = from + children.length;
  return { children, next: next < total ? next : undefined };
}

/**
 * The list of all the children's results, with null for a child that has none. Where a function cannot carry that, a
 * reference to the children stands for it.
 */
export async function gatherResults(ctx: Context, fork: Fork): Promise<{ wire: unknown; size: number }> {
  const results = (await lastTasks(ctx, fork, upTo(fork.total))).map(endingOf).map(resultOf);
  const size = 1 + sumOf(results, (result) => 1 + (result?.size ?? (payloadBytes(result) || "null".length)));
  const reference = { wire: packed({ children: fork.id, total: fork.total, size }), size };
  if (size > LIMITS.payloadBytes || results.some(mustBePacked)) return reference;
  const texts = await inParallel(results, async (result) => textOf((await ctx.payloads.load(result)) ?? null));
  const wire = fromText(`[${texts.join(",")}]`);
  return Buffer.byteLength(JSON.stringify(wire)) > LIMITS.packedBytes ? reference : { wire, size };
}

const seatedIn = (fork: Fork, banks: readonly SeatBank[]) =>
  banks.flatMap(occupantsOf).map((occupant) => indexOf(fork, occupant));

/** Children stay in their seats when their job ends. The fork has counted those of the banks that it has stopped. */
async function countStopped(ctx: Context, fork: Fork, banks: readonly SeatBank[], round: number) {
  const hasBegun = isStopping(fork) && roundOf(fork) === round;
  const { stopped, banksDone } = hasBegun ? fork : { stopped: NO_TALLY, banksDone: 0 };
  const beingStopped = await lastTasks(ctx, fork, seatedIn(fork, banks.slice(banksDone, banksDone + 1)));
  const tallies = [countChildren(fork.total, banks), stopped, tallyOf(beingStopped.map(currentTask))];
  const completed = sumOf(tallies, (tally) => tally.completed);
  const failed = sumOf(tallies, (tally) => tally.failed);
  return { total: fork.total, completed, failed, cancelled: fork.total - completed - failed };
}

type ChildFields = Pick<TaskDescription, "children" | "waitsForChildren">;

/** What the description of a parent or a join says of the children. */
export async function describeChildren(ctx: Context, task: Task): Promise<ChildFields> {
  const own = task.fork;
  if (!own || own.counts) return { children: own?.counts ?? task.joins?.counts };
  const whole = await readWholeFork(ctx.table, { namespace: task.namespace, id: own.id });
  if (!whole) return {};
  const { fork, banks } = whole;
  if (!isIn(task, "suspended")) return { children: await countStopped(ctx, fork, banks, own.round) };
  const seated = seatedIn(fork, banks).sort((a, b) => a - b);
  const waitsForChildren = seated.slice(0, MOST_NAMED).map((index) => childId(fork.id, index));
  return { children: countChildren(fork.total, banks), waitsForChildren };
}

/** The last tasks of those children of a task that still have their seats. */
export async function findSeated(ctx: Context, { namespace, fork }: Task): Promise<Found[]> {
  const whole = fork && (await readWholeFork(ctx.table, { namespace, id: fork.id }));
  return whole ? lastTasks(ctx, whole.fork, seatedIn(whole.fork, whole.banks)) : [];
}

/** A task below a parent that is suspended on this key, if one is found in the time that there is. */
export async function findChildWaitingOn(
  ctx: Context,
  parent: Task,
  key: string | undefined,
): Promise<Task | undefined> {
  if (!isIn(parent, "suspended") || !parent.fork || !ctx.hasTime()) return undefined;
  const children = (await findSeated(ctx, parent)).map(currentTask);
  const suspended = children.filter((child) => isIn(child, "suspended"));
  const own = suspended.find(({ fork, status }) => !fork && status.key === key);
  return own ?? (await inParallel(suspended, (child) => findChildWaitingOn(ctx, child, key))).find(present);
}
