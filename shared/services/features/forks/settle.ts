// Settling a fork takes one bounded step towards what its parent asks for. While there are more, the fork stays due.
import { inParallel } from "../../../parallel.ts";
import { upTo } from "../../../protocol/collections.ts";
import { type Fork, isStopping, roundOf, withNextCheck, withWorkToDo } from "../../../rules/fork-state.ts";
import { occupantsOf, windowCount } from "../../../rules/fork-windows.ts";
import { type ForkRef, joinId, waitsFor } from "../../../rules/forks.ts";
import { FORK, forkKey, removeForkParts, setStage } from "../../../store/forks.ts";
import type { Stored } from "../../../store/table.ts";
import { findTask } from "../../../store/tasks.ts";
import type { Context } from "../../context.ts";
import type { Effect, WithEffects } from "../../writes/effect.ts";
import { releaseChildren, startChildren, stopChildren } from "./children.ts";
import { findParent, finishIfDone } from "./parent.ts";

const RELEASED_AT_ONCE = 256;
/** One invocation takes a step for this many forks, and leaves the others to messages. */
const MOST_STEPS = 4;

type Stepped = WithEffects<{ fork: Fork }>;

/** Starts or stops the children in the seats of the next window. */
async function bringWindow(ctx: Context, fork: Fork): Promise<Stepped> {
  if (windowCount(fork) === 0) return { fork, effects: [] };
  const window = await setStage(ctx.table, fork, fork.windowsDone, fork.stage);
  const occupants = window ? occupantsOf(window) : [];
  const next = { ...fork, windowsDone: fork.windowsDone + 1 };
  if (!isStopping(fork)) return { fork: next, effects: await startChildren(ctx, fork, occupants, roundOf(fork)) };
  const { tally, effects } = await stopChildren(ctx, fork, occupants, roundOf(fork));
  const stopped = { completed: fork.stopped.completed + tally.completed, failed: fork.stopped.failed + tally.failed };
  return { fork: { ...next, stopped }, effects };
}

/** The windows go first, so that no late report can start a child behind those that have been released. */
async function releaseSome(ctx: Context, fork: Fork, released: number): Promise<Stepped> {
  if (released === 0) await removeForkParts(ctx.table, fork);
  const indexes = upTo(Math.min(RELEASED_AT_ONCE, fork.total - released)).map((offset) => released + offset);
  const effects = await releaseChildren(ctx, fork, indexes);
  return { fork: { ...fork, released: released + RELEASED_AT_ONCE, checkAt: ctx.now() }, effects };
}

async function step(ctx: Context, current: Fork): Promise<Stepped> {
  if (current.released !== undefined) return releaseSome(ctx, current, current.released);
  const { task: parent } = await findParent(ctx, current);
  const working = withWorkToDo(current, parent);
  const { fork, effects } = working ? await bringWindow(ctx, working) : { fork: current, effects: [] };
  if (withWorkToDo(fork, parent)) return { fork: { ...fork, checkAt: ctx.now() }, effects };

  // No child is left to report if there are none, or if they all ended while the job was stopped.
  const finished = waitsFor(parent, fork.id) ? await finishIfDone(ctx, fork) : [];
  const { task: join } = await findTask(ctx.table, { namespace: fork.namespace, id: joinId(fork.id) });
  return { fork: withNextCheck(fork, parent, join, ctx.now()), effects: [...effects, ...finished] };
}

/** Has a message settle the fork at once. The write also makes any step lose that read the parent before now. */
async function leaveToMessage(ctx: Context, ref: ForkRef): Promise<void> {
  await ctx.table.change(FORK, forkKey(ref), (fork) => fork && { ...fork, checkAt: ctx.now() });
  ctx.wakeups.due(forkKey(ref), ctx.now());
}

/** The fork is always written, so that of two steps that cross, the one with the later news of the parent decides. */
export async function settleFork(ctx: Context, stored: Stored<Fork>): Promise<Effect[]> {
  const { fork, effects } = await step(ctx, stored.doc);
  const isReleased = stored.doc.released !== undefined && (fork.released ?? 0) >= fork.total;
  const held = isReleased ? await ctx.table.remove(stored) : await ctx.table.put(FORK, stored.key, fork, stored);
  if (!held) await leaveToMessage(ctx, fork);
  return effects;
}

export async function settleForks(ctx: Context, refs: readonly ForkRef[]): Promise<Effect[]> {
  const effects = await inParallel(refs, async (ref, index) => {
    if (index >= MOST_STEPS) return leaveToMessage(ctx, ref).then(() => []);
    const stored = await ctx.table.get(FORK, forkKey(ref));
    return stored ? settleFork(ctx, stored) : [];
  });
  return effects.flat();
}

/** Takes the steps that timers have come for. */
export async function wakeForks(ctx: Context, due: readonly Stored<Fork>[]): Promise<Effect[]> {
  const effects: Effect[] = [];
  for (const [index, stored] of due.entries()) {
    if (index < MOST_STEPS && (index === 0 || ctx.hasTime())) effects.push(...(await settleFork(ctx, stored)));
    else ctx.wakeups.due(stored.key, ctx.now());
  }
  return effects;
}
