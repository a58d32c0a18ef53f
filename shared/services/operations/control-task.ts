import { TaskberthError } from "../../protocol/errors.ts";
import { encodePayload } from "../../protocol/json.ts";
import type { TaskState } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import { traitsOf } from "../../rules/calls.ts";
import { cancel, revive } from "../../rules/endings.ts";
import { resume } from "../../rules/resumes.ts";
import { isIn, type Task, type TaskRef } from "../../rules/task.ts";
import { inline } from "../../rules/task-fields.ts";
import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { changeEndOfChain } from "../features/chains/chains.ts";
import type { Effect } from "../writes/effect.ts";

/** A running task is cancelled at once; its slot is freed when its worker reports that the handler has stopped. */
export async function cancelTask(ctx: Context, ref: TaskRef): Promise<{ state: TaskState }> {
  const { task, before, effects } = await changeEndOfChain(ctx, ref, (current) => cancel(current, ctx.forRules()));
  const abort: Effect[] = isIn(before, "running") ? [{ type: "abortRun", task: before, reason: "CANCELLED" }] : [];
  await runEffects(ctx, [...effects, ...abort]);
  return { state: task.status.state };
}

export async function resumeTask(
  ctx: Context,
  ref: TaskRef,
  { requestId, key, value }: { requestId: string; key?: string; value?: unknown },
): Promise<void> {
  const payload = inline(encodePayload(value, "value"));
  const { effects } = await changeEndOfChain(ctx, ref, (task) => resume(task, { requestId, key, value: payload }));
  await runEffects(ctx, effects);
}

const canBeRetried = (task: Task) => (isIn(task, "failed") || isIn(task, "cancelled")) && !traitsOf(task).runsOnce;

export async function retryTask(ctx: Context, ref: TaskRef, requestId: string): Promise<void> {
  let wasRetriable = false;
  const { effects } = await changeEndOfChain(ctx, ref, (task) => {
    if (task.retriedBy === requestId) return undefined;
    if (canBeRetried(task)) {
      wasRetriable = true;
      return revive(task, requestId);
    }
    // Somebody else's retry came between this one's read and its write, and has done what was asked.
    if (wasRetriable) return undefined;
    const { state } = task.status;
    const message = `Task ${quote(task.id)} is ${state}; only a failed or cancelled task can be retried.`;
    throw new TaskberthError("INVALID_STATE", message, { details: { state } });
  });
  await runEffects(ctx, effects);
}
