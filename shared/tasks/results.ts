import type { Context } from "../context.ts";
import type { TaskResult } from "../protocol/tasks.ts";
import { errorOf } from "./endings.rules.ts";
import { isIn, type Task } from "./task.rules.ts";

/** What to tell somebody who waits for the chain that has reached this task. The result may be packed. */
export async function resultOf(ctx: Context, task: Task): Promise<TaskResult> {
  const error = errorOf(task);
  if (error) return { status: "failed", error };
  if (!isIn(task, "completed") || task.status.continuedAs)
    return { status: "pending", id: task.id, state: task.status.state };
  return { status: "completed", result: await ctx.payloads.load(task.status.result) };
}
