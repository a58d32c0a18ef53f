// Changes a job wherever its chain has got to.

import type { Context } from "../context.ts";
import type { Effect, WithEffects } from "../effects/effect.ts";
import { effectsOf } from "../effects/effect.ts";
import { inParallel } from "../parallel.ts";
import { stillOwed } from "../table/outbox.rules.ts";
import { currentTask, endOfChain, notFound } from "../tasks/chains.ts";
import { release } from "../tasks/endings.rules.ts";
import type { Draft, Task, TaskRef } from "../tasks/task.rules.ts";
import { isIn } from "../tasks/task.rules.ts";
import type { Found } from "../tasks/task.store.ts";
import { findTask } from "../tasks/task.store.ts";
import { createTasks } from "./create.ts";
import type { ChangedTask } from "./transitions.ts";
import { changeTask } from "./transitions.ts";

/** Creates the continuations that some tasks still owe, for a caller that cannot wait for their outboxes. */
export async function createOwedTasks(ctx: Context, tasks: readonly Task[]): Promise<Effect[]> {
  const owed = tasks.flatMap((task) => stillOwed(task, "createTask")).map(({ task }) => task);
  return owed.length > 0 ? (await createTasks(ctx, owed)).effects : [];
}

function aborting({ before, found }: ChangedTask): Effect[] {
  const isCancelledRun = isIn(before, "running") && isIn(found.task, "cancelled");
  return isCancelledRun ? [{ type: "abortRun", task: before, reason: "CANCELLED" }] : [];
}

/**
 * Changes the last task of a chain, even as the chain grows, and aborts its handler if that ends a run. Throws NOT_FOUND
 * where there is none.
 */
export async function changeEndOfChain(
  ctx: Context,
  first: Found,
  decide: (task: Task) => Draft | undefined,
): Promise<WithEffects<ChangedTask & { task: Task }>> {
  const effects: Effect[] = [];
  let found = first;
  for (;;) {
    const result = await changeTask(ctx, await endOfChain(ctx, found), (current) => {
      const task = currentTask(current);
      return task && decide(task);
    });
    found = result.found;
    effects.push(...result.effects);
    if (!found.task) throw notFound(found.ref);
    if (currentTask(found)) return { ...result, task: found.task, effects: [...effects, ...aborting(result)] };

    // The change is meant for the next task, so that one is created now if it is still owed.
    effects.push(...(await createOwedTasks(ctx, [found.task])));
  }
}

/** Starts the retention of chains whose last task was being kept. */
export async function releaseTasks(ctx: Context, refs: readonly TaskRef[]): Promise<Effect[]> {
  const released = await inParallel(refs, async (ref) =>
    changeTask(ctx, await endOfChain(ctx, await findTask(ctx.table, ref)), (found) => {
      const task = currentTask(found);
      return task && release(task, ctx.forRules());
    }),
  );
  return effectsOf(released);
}
