// A fork takes one bounded stride at a time towards what its parent asks for. While there are more, the fork stays due.

import type { Context } from "../../context.ts";
import { type Effect, effectsOf, type WithEffects } from "../../effects/effect.ts";
import { inParallel, PARALLEL_CALLS } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import { groupBy, present, upTo } from "../../protocol/collections.ts";
import { keyId } from "../../table/keys.ts";
import type { Stored } from "../../table/table.ts";
import { findTask } from "../../tasks/task.store.ts";
import { leaveTrail } from "../../tasks/trails.ts";
import { releaseChildren, startChildren, stopChildren } from "./children.ts";
import { type Fork, isStopping, roundOf, withHeritageOf, withNextCheck, withWorkToDo } from "./fork.rules.ts";
import { FORK, forkKey, readWholeFork, removeForkParts, setStage } from "./fork.store.ts";
import { type ForkRef, joinId, waitsFor } from "./members.rules.ts";
import { findParent, finishIfDone } from "./parent.ts";
import { bankCount, countChildren, occupantsOf } from "./seats.rules.ts";

const RELEASED_AT_ONCE = 256;
/** One invocation takes strides for forks that have this many children together, and leaves the others to messages. */
const CHILDREN_AT_ONCE = 2 * RELEASED_AT_ONCE;

type Advanced = WithEffects<{ fork: Fork }>;

/** Starts or stops the children in the seats of the next bank. */
async function bringBank(ctx: Context, fork: Fork): Promise<Advanced> {
  if (bankCount(fork) === 0) return { fork, effects: [] };
  const bank = await setStage(ctx.table, fork, fork.banksDone, fork.stage);
  const occupants = bank ? occupantsOf(bank) : [];
  const next = { ...fork, banksDone: fork.banksDone + 1 };
  if (!isStopping(fork)) return { fork: next, effects: await startChildren(ctx, fork, occupants, roundOf(fork)) };
  const { tally, effects } = await stopChildren(ctx, fork, occupants, roundOf(fork));
  const stopped = { completed: fork.stopped.completed + tally.completed, failed: fork.stopped.failed + tally.failed };
  return { fork: { ...next, stopped }, effects };
}

async function haveAllCompleted(ctx: Context, fork: Fork): Promise<boolean> {
  if (fork.onFailure === "cancel" && fork.stage === 0) return true;
  const { banks = [] } = (await readWholeFork(ctx.table, fork)) ?? {};
  return countChildren(fork.total, banks).completed === fork.total;
}

/** The banks go first, so that no late report can start a child behind those that have been released. */
async function releaseSome(ctx: Context, fork: Fork, released: number): Promise<Advanced> {
  if (released === 0) {
    // The children may outlast every task that leads to them, unless they all completed under the job's first task.
    const job = { namespace: fork.namespace, id: fork.inherited.root ?? fork.parent };
    const trail = { fork: fork.id, from: 0, total: fork.total };
    const mayOutlast = job.id !== fork.parent || !(await haveAllCompleted(ctx, fork));
    if (mayOutlast) await leaveTrail(ctx, job, fork.inherited.options, [trail]);
    await removeForkParts(ctx, fork);
  }
  const indexes = upTo(Math.min(RELEASED_AT_ONCE, fork.total - released)).map((offset) => released + offset);
  const effects = await releaseChildren(ctx, fork, indexes);
  return { fork: { ...fork, released: released + RELEASED_AT_ONCE, checkAt: ctx.now() }, effects };
}

async function stride(ctx: Context, stored: Fork): Promise<Advanced> {
  if (stored.released !== undefined) return releaseSome(ctx, stored, stored.released);
  const { task: parent } = await findParent(ctx, stored);
  const current = withHeritageOf(stored, parent);
  const working = withWorkToDo(current, parent);
  const { fork, effects } = working ? await bringBank(ctx, working) : { fork: current, effects: [] };
  if (withWorkToDo(fork, parent)) return { fork: { ...fork, checkAt: ctx.now() }, effects };

  // No child is left to report if there are none, or if they all ended while the job was stopped.
  const finished = waitsFor(parent, fork.id) ? await finishIfDone(ctx, fork) : [];
  const { task: join } = await findTask(ctx.table, { namespace: fork.namespace, id: joinId(fork.id) });
  return { fork: withNextCheck(fork, parent, join, ctx.now()), effects: [...effects, ...finished] };
}

/** The fork is always written, so that a stride which read the parent before this one did cannot hold after it. */
async function takeStride(ctx: Context, stored: Stored<Fork>): Promise<WithEffects<{ held: boolean }>> {
  const { fork, effects } = await stride(ctx, stored.doc);
  const isReleased = stored.doc.released !== undefined && (fork.released ?? 0) >= fork.total;
  const held = isReleased ? await ctx.table.remove(stored) : await ctx.table.put(FORK, stored.key, fork, stored);
  return { held: Boolean(held), effects };
}

/** Has a message take the fork's next stride. The write also makes any stride lose that read the parent before now. */
async function leaveToMessage(ctx: Context, stored: Stored<Fork>): Promise<void> {
  const due = (fork?: Fork): Fork | undefined => fork && { ...fork, wasAwaited: true, checkAt: ctx.now() };
  await ctx.table.change(FORK, stored.key, due, { known: { stored } });
  ctx.wakeups.due(stored.key, ctx.now());
}

/** Splits forks into those whose strides one invocation takes together, and the others. */
function firstFew(forks: readonly Stored<Fork>[]) {
  const children = ({ doc }: Stored<Fork>) => Math.min(doc.total, RELEASED_AT_ONCE);
  const [few = []] = batches(forks, PARALLEL_CALLS, { bytes: CHILDREN_AT_ONCE, of: children });
  return { few, others: forks.slice(few.length) };
}

/** Acts on news of parents and joins. News must not be lost, so a stride that does not hold leaves it to a message. */
export async function advanceForks(ctx: Context, refs: readonly ForkRef[]): Promise<Effect[]> {
  const keys = groupBy(refs.map(forkKey), keyId).map(([key]) => key);
  const { few, others } = firstFew((await ctx.table.getMany(FORK, keys)).filter(present));
  const strides = await inParallel(few, (stored) =>
    takeStride(ctx, { ...stored, doc: { ...stored.doc, wasAwaited: true } }),
  );
  const lost = few.filter((_, index) => !strides[index]?.held);
  await inParallel([...lost, ...others], (stored) => leaveToMessage(ctx, stored));
  return effectsOf(strides);
}

/**
 * Takes the strides that timers have come for. One that does not hold is dropped, since whoever wrote the fork has seen to
 * the next. If it asked for another, two series of strides could go on making each other lose.
 */
export async function wakeForks(ctx: Context, due: readonly Stored<Fork>[]): Promise<Effect[]> {
  const { few, others } = firstFew(due);
  for (const { key } of others) ctx.wakeups.due(key, ctx.now());
  return effectsOf(await inParallel(few, (stored) => takeStride(ctx, stored)));
}
