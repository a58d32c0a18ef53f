import type { Context } from "../../context.ts";
import { type Effect, effectsOf, type WithEffects } from "../../effects/effect.ts";
import { createTasks } from "../../matching/create.ts";
import { type ChangedTask, changeTask } from "../../matching/transitions.ts";
import { inParallel } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { quote } from "../../protocol/text.ts";
import { type Owed, stillOwed } from "../../table/outbox.rules.ts";
import { continuedAs, trackChain } from "../../tasks/chains.rules.ts";
import { release } from "../../tasks/endings.rules.ts";
import { type Draft, isIn, type Task, type TaskRef } from "../../tasks/task.rules.ts";
import { type Found, findTask, findTasks, storedTask, TASK, taskKey } from "../../tasks/task.store.ts";

export function notFound({ namespace, id }: TaskRef): TaskberthError {
  const message = `There is no task ${quote(id)} in namespace ${quote(namespace)}; it may be past its retention.`;
  return new TaskberthError("NOT_FOUND", message, { details: { id } });
}

/** From the middle of a chain, the way by its first task is the shorter one, and it passes links that have expired. */
async function furthestKnown(ctx: Context, task: Task, nextId: string): Promise<string> {
  if (!task.chain || task.outbox) return nextId;
  const { task: root } = await findTask(ctx.table, { namespace: task.namespace, id: task.chain.root });
  const latest = isIn(root, "completed") ? root.status.latest : undefined;
  return latest && latest.link > task.chain.link ? latest.id : nextId;
}

/**
 * The last task of a chain that exists, going by at most `mostSteps` reads. It has been continued itself only if its
 * successor is yet to be created, or the steps ran out. Its `task` is undefined where the chain is past its retention.
 */
export async function endOfChain(ctx: Context, from: Found, mostSteps = Number.POSITIVE_INFINITY): Promise<Found> {
  let found = from;
  for (let step = 0; step < mostSteps; step++) {
    const { task } = found;
    const nextId = continuedAs(task);
    if (!task || nextId === undefined) break;
    const next = await findTask(ctx.table, { namespace: task.namespace, id: await furthestKnown(ctx, task, nextId) });
    const isOwed = stillOwed(task, "createTask").some((owed) => owed.task.id === next.ref.id);
    if (isOwed && !storedTask(next)) break;
    found = next;
  }
  return found;
}

/** The same for many chains. Each first task names its chain's latest, so that usually takes one more batch of reads. */
export async function endsOfChains(ctx: Context, firsts: readonly Found[]): Promise<Found[]> {
  const refs = firsts.flatMap(({ ref, task }) => {
    const id = continuedAs(task);
    return id === undefined ? [] : [{ ...ref, id }];
  });
  const latest = new Map((await findTasks(ctx.table, refs)).map((found) => [found.ref.id, found]));
  return inParallel(firsts, (first) => {
    const next = latest.get(continuedAs(first.task) ?? "");
    return endOfChain(ctx, next?.task ? next : first);
  });
}

/** The task with which a chain is at work or has ended. Undefined between two tasks, and past the retention. */
export const currentTask = ({ task }: Found): Task | undefined => (continuedAs(task) === undefined ? task : undefined);

/** Creates the next steps that some tasks still owe, for a caller that cannot wait for their outboxes. */
export async function createOwedSteps(ctx: Context, tasks: readonly Task[]): Promise<Effect[]> {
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
    effects.push(...(await createOwedSteps(ctx, [found.task])));
  }
}

/** Tells the first tasks of chains what has become of their later ones. */
export async function updateChains(ctx: Context, updates: readonly Owed<"updateChain">[]): Promise<Effect[]> {
  // Updates to one chain are applied in the order in which they were stored.
  const chains = groupBy(updates, ({ namespace, root }) => JSON.stringify([namespace, root]));
  await inParallel(chains, async (ofChain) => {
    for (const update of ofChain) {
      const key = taskKey({ namespace: update.namespace, id: update.root });
      await ctx.table.change(TASK, key, (root) => (root && "id" in root ? trackChain(root, update) : undefined));
    }
  });
  return [];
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
