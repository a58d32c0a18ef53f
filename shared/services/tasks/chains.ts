import { TaskberthError } from "../../protocol/errors.ts";
import { quote } from "../../protocol/text.ts";
import { trackChain } from "../../rules/endings.ts";
import { isIn, type Task, type TaskRef } from "../../rules/task.ts";
import { type Found, findTask, TASK, taskKey } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { payDebts } from "./debts.ts";
import { type Changed, changeTask, type Decide } from "./transitions.ts";

export function notFound({ namespace, id }: TaskRef): TaskberthError {
  const message = `There is no task ${quote(id)} in namespace ${quote(namespace)}; it may be past its retention.`;
  return new TaskberthError("NOT_FOUND", message, { details: { id } });
}

/** Where to go on from a task that has been continued. The first task of a chain knows a short cut. */
export const continuedAs = (task: Task | undefined): string | undefined =>
  isIn(task, "completed") ? (task.status.latest?.id ?? task.status.continuedAs) : undefined;

/** A later task of a chain, which is first created if that is still owed. */
export async function nextInChain(ctx: Context, found: Found, id: string): Promise<Found> {
  const { namespace } = found.ref;
  // From the middle of a chain, the way by its first task is the shorter, and passes links that have expired.
  const root =
    found.task?.chain && !found.task.owed && (await findTask(ctx.table, { namespace, id: found.task.chain.root }));
  const latest = root && isIn(root.task, "completed") ? root.task.status.latest : undefined;
  const ref = { namespace, id: latest && latest.link > (found.task?.chain?.link ?? 0) ? latest.id : id };
  const next = await findTask(ctx.table, ref);
  if (next.task || !found.task?.owed?.child) return next;
  await payDebts(ctx, [found]);
  return findTask(ctx.table, ref);
}

/** Tells the first task of a chain what has become of a later one. */
export async function updateRoot(ctx: Context, link: Task): Promise<void> {
  if (!link.chain) return;
  const key = taskKey({ namespace: link.namespace, id: link.chain.root });
  await ctx.table.change(TASK, key, (root) => (root && "id" in root ? trackChain(root, link) : undefined));
}

/** The last task of a `continueWith` chain. Its `task` is undefined where the chain is past its retention. */
export async function endOfChain(ctx: Context, from: Found): Promise<Found> {
  let found = from;
  for (let id = continuedAs(found.task); id !== undefined; id = continuedAs(found.task)) {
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
