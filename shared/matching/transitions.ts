import type { Context } from "../context.ts";
import type { Effect, WithEffects } from "../effects/effect.ts";
import { inParallel, together } from "../parallel.ts";
import { groupBy, present } from "../protocol/collections.ts";
import { quote } from "../protocol/text.ts";
import { LOST } from "../table/table.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { addressOf, backlogOf, queueId, requirementId, waitingAddressOf } from "../tasks/address.rules.ts";
import { discardPayloads } from "../tasks/payloads.ts";
import { type Decision, type Draft, hasEnded, isIn, isReturning, type Task } from "../tasks/task.rules.ts";
import type { Found } from "../tasks/task.store.ts";
import { withTasks } from "../tasks/task.store.ts";
import { allWritten, type Change, prepareChange, type Written, writeTask } from "../tasks/writes.ts";
import { likelyVacant } from "../workers/vacancies.ts";
import { pointerKey } from "./backlog.store.ts";
import { park } from "./park.ts";
import { readQueue, scopeOf } from "./queues.store.ts";
import { type QueueSnapshot, syncMatch } from "./sync-match.ts";

/** Snapshots that the caller has just read, by `queueId`. */
export type Snapshots = ReadonlyMap<string, QueueSnapshot>;

/** Reads what is needed to start or park these tasks on their queue. */
export async function readSnapshot(ctx: Context, queue: QueueRef, tasks: readonly Draft[]): Promise<QueueSnapshot> {
  const ready = tasks.filter(({ status }) => status.state === "ready");
  const nodes = ready.map(({ options }) => options.node);
  const requirements = ready.map((task) => requirementId(addressOf(task))).filter(present);
  const newcomers = ready.filter((task) => !isReturning(task));
  const [view, vacant] = await together(
    readQueue(ctx.table, ctx.config, queue, nodes, requirements),
    likelyVacant(ctx, queue, newcomers.map(addressOf)),
  );
  return { view, vacant };
}

/** Gives each ready task of one queue a free slot, or else a place in its backlog. */
async function startOrPark(ctx: Context, changes: [Change, ...Change[]], snapshots?: Snapshots): Promise<Written> {
  const queue = changes[0].next;
  const tasks = changes.map(({ next }) => next);
  const snapshot = snapshots?.get(queueId(queue)) ?? (await readSnapshot(ctx, queue, tasks));
  const matched = await syncMatch(ctx, snapshot, changes);
  const parked = await park(ctx, snapshot.view, matched.unmatched);
  return allWritten([matched, parked]);
}

/** Removes the pointers of tasks that have left their backlogs. Any that is missed is removed by the next pass. */
async function removeOldPointers(ctx: Context, { saved }: Written): Promise<void> {
  const keys = saved.flatMap(({ change: { found, next } }) => {
    const { task } = found;
    return isIn(task, "parked") && next.status.state !== "parked"
      ? [pointerKey(backlogOf(task), task.status.pointer)]
      : [];
  });
  await ctx.attempt("remove old pointers", () => ctx.table.removeAll(keys));
}

const isInGroupLine = (task: Task | undefined) => isIn(task, "parked") && task.status.forGroup;

/** A worker may be being kept for a parked task that has just ended or moved. A pass finds out, and lets it go. */
function freeingEarmark({ change: { found, next } }: Written["saved"][number]): Effect[] {
  const hasLeft = hasEnded(next) || (next.status.state === "ready" && !isInGroupLine(found.task));
  if (!isIn(found.task, "parked") || !found.task.options.needs || !hasLeft) return [];
  return [{ type: "findWorkers", scope: scopeOf(waitingAddressOf(found.task)) }];
}

const isStorable = (draft: Draft): draft is Task => draft.status.state !== "ready";

/** Writes the changes as they are, and finds a slot or a place in a backlog for each task that is ready. */
async function writeAll(ctx: Context, changes: readonly Change[], snapshots?: Snapshots): Promise<Written> {
  const ready = changes.filter(({ next }) => !isStorable(next));
  const queues = groupBy(ready, ({ next }) => queueId(next));
  const others = changes.flatMap((change) => (isStorable(change.next) ? [{ change, task: change.next }] : []));
  const [offered, stored] = await together(
    inParallel(queues, (ofQueue) => startOrPark(ctx, ofQueue, snapshots)),
    inParallel(others, ({ change, task }) => writeTask(ctx, change, task)),
  );
  return allWritten([...offered, ...stored]);
}

/** Writes each change, unless its task has changed since it was found. */
async function commit(ctx: Context, changes: readonly Change[], snapshots?: Snapshots): Promise<Written> {
  const written = await ctx.features.aroundCommit(ctx, changes, (admitted) => writeAll(ctx, admitted, snapshots));
  await removeOldPointers(ctx, written);
  return { ...written, effects: [...written.effects, ...written.saved.flatMap(freeingEarmark)] };
}

export interface ChangedTask {
  /** The item as it now stands. */
  found: Found;
  /** Whether this call wrote it, and if so, what the task was before. */
  changed: boolean;
  before?: Task;
}

/** Answers undefined to leave the task alone. It may be shown the result of its own earlier decision. */
export type DecideTask = (found: Found, index: number) => Decision | undefined;

function discarding(ctx: Context, { found, next, newRefs }: Change): Effect[] {
  const ofPayloads: Effect[] = newRefs.length > 0 ? [{ type: "discardPayloads", task: found.ref, refs: newRefs }] : [];
  return [...ofPayloads, ...ctx.features.afterLoss(found, next)];
}

/** An operation that fails gives no effects, so the payloads of writes that may not have been made are removed here. */
async function commitOrDiscard(ctx: Context, changes: readonly Change[], snapshots?: Snapshots): Promise<Written> {
  try {
    return await commit(ctx, changes, snapshots);
  } catch (error) {
    const withPayloads = changes.filter(({ newRefs }) => newRefs.length > 0);
    const discard = ({ found, newRefs }: Change) => discardPayloads(ctx, found.ref, newRefs);
    await ctx.attempt("remove payloads that no task holds", () => inParallel(withPayloads, discard));
    throw error;
  }
}

/** Decides and writes, reading again those that somebody else changed, until every decision has held. */
export function changeTasks(
  ctx: Context,
  founds: readonly Found[],
  decide: DecideTask,
  snapshots?: Snapshots,
): Promise<WithEffects<{ results: ChangedTask[] }>> {
  const results: ChangedTask[] = founds.map((found) => ({ found, changed: false }));
  const effects: Effect[] = [];
  let undecided = founds.map((found, index) => ({ found, index }));
  const subject = founds.length === 1 ? `Task ${quote(founds[0]?.ref.id)}` : "One of the tasks";
  return ctx.table.untilHeld(subject, async (losses) => {
    if (losses > 0) undecided = await withTasks(ctx.table, undecided, ({ found }) => found.ref);
    const decisions = undecided.flatMap(({ found, index }) => {
      results[index] = { found, changed: false };
      const draft = decide(found, index);
      return draft ? [{ found, index, draft }] : [];
    });
    const prepared = await inParallel(decisions, async ({ found, index, draft }) => ({
      index,
      change: await prepareChange(ctx, found, draft),
    }));
    const changes = prepared.map(({ change }) => change);
    const written = await commitOrDiscard(ctx, changes, losses === 0 ? snapshots : undefined);

    const saved = new Map(written.saved.map(({ change, found }) => [change.found, found]));
    for (const { index, change } of prepared) {
      const found = saved.get(change.found);
      if (found) results[index] = { found, changed: true, before: change.found.task };
    }
    const lost = prepared.filter(({ change }) => !saved.has(change.found));
    effects.push(...written.effects, ...lost.flatMap(({ change }) => discarding(ctx, change)));
    undecided = lost.map(({ change, index }) => ({ found: change.found, index }));
    return lost.length === 0 ? { results, effects } : LOST;
  });
}

export async function changeTask(ctx: Context, found: Found, decide: DecideTask): Promise<WithEffects<ChangedTask>> {
  const { results, effects } = await changeTasks(ctx, [found], decide);
  return { ...(results[0] as ChangedTask), effects };
}
