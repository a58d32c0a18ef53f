import { TaskberthError } from "../protocol/errors.ts";
import { quote } from "../protocol/text.ts";
import { isIn, type Task, type TaskRef } from "../rules/task.ts";
import { type Found, findTask } from "../store/tasks.ts";
import type { Context } from "./context.ts";
import { payDebts } from "./debts.ts";
import { type Changed, changeTask, type Decide } from "./transitions.ts";

export function notFound({ namespace, id }: TaskRef): TaskberthError {
  const message = `There is no task ${quote(id)} in namespace ${quote(namespace)}; it may be past its retention.`;
  return new TaskberthError("NOT_FOUND", message, { details: { id } });
}

export const continuedAs = (task: Task | undefined): string | undefined =>
  isIn(task, "completed") ? task.status.continuedAs : undefined;

/** The next task of a chain, which is first created if that is still owed. */
export async function nextInChain(ctx: Context, found: Found, id: string): Promise<Found> {
  const ref = { namespace: found.ref.namespace, id };
  const next = await findTask(ctx.table, ref);
  if (next.task || !found.task?.owed?.child) return next;
  await payDebts(ctx, [found]);
  return findTask(ctx.table, ref);
}

/** The last task of a `continueWith` chain. Its `task` is undefined where a link is past its retention. */
export async function endOfChain(ctx: Context, from: Found): Promise<Found> {
  let found = from;
  for (let id = continuedAs(found.task); id !== undefined; id = continuedAs(found.task)) {
    if (!ctx.hasTime()) {
      const message = `The chain from ${quote(from.ref.id)} is too long to follow at once. Go on from ${quote(id)}.`;
      throw new TaskberthError("INVALID_STATE", message, { details: { continuedAs: id } });
    }
    found = await nextInChain(ctx, found, id);
  }
  return found;
}

/** Changes the last task of a chain, even as the chain grows. Throws NOT_FOUND where there is none. */
export async function changeEndOfChain(
  ctx: Context,
  ref: TaskRef,
  decide: (task: Task, found: Found) => ReturnType<Decide>,
): Promise<Changed & { task: Task }> {
  for (let found = await findTask(ctx.table, ref); ; ) {
    const result = await changeTask(ctx, await endOfChain(ctx, found), (current) =>
      current.task && !continuedAs(current.task) ? decide(current.task, current) : undefined,
    );
    found = result.found;
    if (!found.task) throw notFound(found.ref);
    if (!continuedAs(found.task)) return { ...result, task: found.task };
  }
}
