import { inParallel } from "../../parallel.ts";
import { digest } from "../../rules/digest.ts";
import type { Event } from "../../rules/events.ts";
import { hasEnded, type Task } from "../../rules/task.ts";
import { type Found, saveTask } from "../../store/tasks.ts";
import { publish } from "../../transport/bus.ts";
import type { Context } from "../context.ts";
import { raise } from "../events.ts";
import { originFields } from "../matching/deliver.ts";
import { passPayloadsOn } from "../payloads.ts";
import { reportItems } from "../sequences/window.ts";
import { createTasks } from "./admit.ts";
import { updateRoot } from "./chains.ts";

function childOf(task: Task) {
  if (!task.owed?.child || !hasEnded(task)) return [];
  const { namespace, origin, status } = task;
  const chain = { root: task.chain?.root ?? task.id, link: (task.chain?.link ?? 0) + 1 };
  return [{ ...task.owed.child, namespace, origin, chain, digest: digest(task.id), createdAt: status.at }];
}

function eventOf(task: Task): Event[] {
  if (!task.owed?.event || !hasEnded(task)) return [];
  const { namespace, queue, activity, id: taskId, attempt, status } = task;
  const detail = {
    namespace,
    queue,
    activity,
    taskId,
    attempt,
    ...originFields(task),
    ...(status.state === "completed" ? { continuedAs: status.continuedAs } : {}),
    ...(status.state === "failed" ? { error: { code: status.error.code, message: status.error.message } } : {}),
  };
  const type = status.state === "completed" ? "TaskCompleted" : "TaskFailed";
  return [{ id: digest([type, namespace, taskId, status.at]), namespace, type, time: status.at, detail }];
}

/** Does what the tasks' ends owe, and then clears the debts. Each step is safe to repeat. */
export async function payDebts(ctx: Context, founds: readonly Found[]): Promise<void> {
  const debtors = founds.flatMap((found) => (found.task?.owed ? [{ found, task: found.task }] : []));
  if (debtors.length === 0) return;
  const tasks = debtors.map(({ task }) => task);

  const children = tasks.flatMap(childOf);
  await createTasks(ctx, children);
  await inParallel(children, (child) => passPayloadsOn(ctx, child, child.chain.link));
  await inParallel(tasks, (task) => updateRoot(ctx, task));
  await reportItems(
    ctx,
    tasks.filter(({ owed }) => owed?.sequence),
  );
  // The debt already keeps the event safe, so it is stored apart only if the bus fails.
  await inParallel(tasks.flatMap(eventOf), (event) => publish(ctx.platform, event).catch(() => raise(ctx, event)));
  await inParallel(debtors, ({ found, task }) => saveTask(ctx.table, found, { ...task, owed: undefined }));
}
