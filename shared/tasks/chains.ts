// Follows a chain from any of its tasks to the one that it has reached.

import type { Context } from "../context.ts";
import { inParallel } from "../parallel.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { quote } from "../protocol/text.ts";
import { stillOwed } from "../table/outbox.rules.ts";
import { continuedAs } from "./chains.rules.ts";
import type { Task, TaskRef } from "./task.rules.ts";
import { isIn } from "./task.rules.ts";
import type { Found } from "./task.store.ts";
import { findTask, findTasks, storedTask, withGrace } from "./task.store.ts";

export function notFound({ namespace, id }: TaskRef): TaskberthError {
  const message = `There is no task ${quote(id)} in namespace ${quote(namespace)}; it may be past its retention, or deleted.`;
  return new TaskberthError("NOT_FOUND", message, { details: { id } });
}

/** From the middle of a chain, the way by its first task is the shorter one, and it passes links that have expired. */
async function furthestKnown(ctx: Context, task: Task, nextId: string): Promise<string> {
  if (!task.chain || task.outbox) return nextId;
  const { task: root } = await findTask(ctx.table, { namespace: task.namespace, id: task.chain.root });
  const latest = isIn(root, "completed") ? root.status.latest : undefined;
  return latest && latest.link > task.chain.link ? latest.id : nextId;
}

interface Following {
  mostReads?: number;
  /** Tasks that have only just passed a short retention still count. */
  forWaiter?: boolean;
}

/**
 * The last task of a chain that exists, going by at most `mostReads` reads. It has been continued itself only if its
 * successor is yet to be created, or the reads ran out. Its `task` is undefined where the chain is past its retention.
 */
export async function endOfChain(ctx: Context, from: Found, following: Following = {}): Promise<Found> {
  const { mostReads = Number.POSITIVE_INFINITY, forWaiter } = following;
  const seen = (found: Found) => (forWaiter ? withGrace(found, ctx.now()) : found);
  let found = seen(from);
  for (let reads = 0; reads < mostReads; reads++) {
    const { task } = found;
    const nextId = continuedAs(task);
    if (!task || nextId === undefined) break;
    const next = await findTask(ctx.table, { namespace: task.namespace, id: await furthestKnown(ctx, task, nextId) });
    const isOwed = stillOwed(task, "createTask").some((owed) => owed.task.id === next.ref.id);
    if (isOwed && !storedTask(next)) break;
    found = seen(next);
  }
  return found;
}

/** The first task of the chain that a task is in. After a job has begun again, only that one leads to its new chain. */
export async function findFirst(ctx: Context, ref: TaskRef): Promise<Found> {
  const found = await findTask(ctx.table, ref);
  const root = found.task?.chain?.root;
  return root === undefined ? found : findTask(ctx.table, { namespace: ref.namespace, id: root });
}

/** The ends of many chains. Each first task names its chain's latest, so that usually takes one more batch of reads. */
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
