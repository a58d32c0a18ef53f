import { TaskberthError } from "../../protocol/errors.ts";
import { encodePayload } from "../../protocol/json.ts";
import type { TaskState } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import { cancel, letExpire, revive } from "../../rules/endings.ts";
import { resume } from "../../rules/resumes.ts";
import { isIn, type Payload, type TaskRef } from "../../rules/task.ts";
import { findTask } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { sendAbort } from "../matching/deliver.ts";
import { savePayload } from "../payloads.ts";
import { reportItems } from "../sequences/window.ts";
import { changeEndOfChain, continuedAs, endOfChain, updateRoot } from "./chains.ts";
import { payDebts } from "./debts.ts";
import { changeTask } from "./transitions.ts";

/** A running task is cancelled at once; its slot is freed when its worker reports that the handler has stopped. */
export async function cancelTask(ctx: Context, ref: TaskRef): Promise<{ state: TaskState }> {
  const { task, before } = await changeEndOfChain(ctx, ref, (current) => cancel(current, ctx.terms()));
  if (isIn(before, "running")) await sendAbort(ctx, before, "CANCELLED");
  return { state: task.status.state };
}

export async function resumeTask(
  ctx: Context,
  ref: TaskRef,
  { requestId, key, value }: { requestId: string; key?: string; value?: unknown },
): Promise<void> {
  const json = encodePayload(value, "value");
  // A payload names its task, so it is stored again if the chain moves on meanwhile.
  const stored = new Map<string, Payload | undefined>();
  await changeEndOfChain(ctx, ref, async (task) => {
    // A repeat is recognised before its value is stored.
    if (!resume(task, { requestId, key })) return undefined;
    if (!stored.has(task.id)) stored.set(task.id, await savePayload(ctx, task, json));
    return resume(task, { requestId, key, value: stored.get(task.id) });
  });
}

export async function retryTask(ctx: Context, ref: TaskRef, requestId: string): Promise<void> {
  let asked = false;
  const retried = await changeEndOfChain(ctx, ref, async (task, found) => {
    const { state } = task.status;
    const retriable = (state === "failed" || state === "cancelled") && !task.request;
    if (task.retriedBy === requestId || (asked && !retriable)) return undefined;
    if (!retriable) {
      const message = `Task ${quote(task.id)} is ${state}; only a failed or cancelled task can be retried.`;
      throw new TaskberthError("INVALID_STATE", message, { details: { state } });
    }
    asked = true;
    // Paying changes the item, so this decision loses and is made again on the task without its debt.
    await payDebts(ctx, [found]);
    return revive({ ...task, owed: undefined }, requestId);
  });
  await updateRoot(ctx, retried.task);
  await reportItems(ctx, [retried.task]);
}

/** Starts the retention of a task that was kept because it blocked a sequence. */
export async function releaseTask(ctx: Context, ref: TaskRef): Promise<void> {
  const last = await endOfChain(ctx, await findTask(ctx.table, ref));
  await changeTask(ctx, last, ({ task }) => (task && !continuedAs(task) ? letExpire(task, ctx.terms()) : undefined));
}
