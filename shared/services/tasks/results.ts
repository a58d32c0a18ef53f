import { inParallel } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import type { ErrorData } from "../../protocol/errors.ts";
import { LIMITS } from "../../protocol/limits.ts";
import type { TaskResult } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import { errorData, fail } from "../../rules/endings.ts";
import { isIn, type Task } from "../../rules/task.ts";
import { NOT_ACCEPTING } from "../../rules/waiting.ts";
import { isDraining } from "../../store/deployment.ts";
import { payloadBytes } from "../../store/payloads.ts";
import { type Found, findTasks } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { sendAbort } from "../matching/deliver.ts";
import { enforceWait } from "../queues/waits.ts";
import { continuedAs, nextInChain, notFound } from "./chains.ts";
import { enforceAttempt } from "./timers.ts";
import { changeTask } from "./transitions.ts";

/** Links followed for one id in one request; the caller goes on from there. */
const MOST_LINKS = 20;
/** Room for an error with its stack, however it is escaped. */
const ERROR_BYTES = 40_000;

/** The error that a task ended with. */
export function errorOf({ id, status }: Task): ErrorData | undefined {
  if (status.state === "cancelled") return errorData("CANCELLED", `Task ${quote(id)} was cancelled.`);
  return status.state === "failed" ? status.error : undefined;
}

/** A waiting caller is more punctual than a timer, so its own poll ends a request that is overdue or drained. */
async function settleRequest(ctx: Context, found: Found, draining: boolean): Promise<Found> {
  const { task } = found;
  if (isIn(task, "running")) {
    const { found: after, before } = await enforceAttempt(ctx, found);
    if (isIn(before, "running")) await sendAbort(ctx, before, "TIMED_OUT");
    return after;
  }
  if (!isIn(task, "parked")) return found;
  if (!draining) return (task.status.checkAt ?? 0) <= ctx.now() ? enforceWait(ctx, found) : found;
  const release = ({ task }: Found) => (isIn(task, "parked") ? fail(task, NOT_ACCEPTING, ctx.terms()) : undefined);
  return (await changeTask(ctx, found, release)).found;
}

async function toResult(ctx: Context, { ref, task }: Found): Promise<TaskResult> {
  if (!task) return { status: "failed", error: notFound(ref).toJSON() };
  const error = errorOf(task);
  if (error) return { status: "failed", error };
  if (!isIn(task, "completed") || task.status.continuedAs)
    return { status: "pending", id: task.id, state: task.status.state };
  return { status: "completed", result: await ctx.payloads.load(task.status.result) };
}

/** Where each task's chain stands, for as many of the ids as fit in one answer. */
export async function readResults(ctx: Context, namespace: string, ids: readonly string[]): Promise<TaskResult[]> {
  const founds = await findTasks(
    ctx.table,
    ids.map((id) => ({ namespace, id })),
  );
  const draining = founds.some(({ task }) => task?.request && isIn(task, "parked")) && (await isDraining(ctx.table));
  const ends = await inParallel(founds, async (first) => {
    let found = first;
    for (let link = 0, id = continuedAs(found.task); id && link < MOST_LINKS; link++, id = continuedAs(found.task)) {
      found = await nextInChain(ctx, found, id);
    }
    return found.task?.request ? settleRequest(ctx, found, draining) : found;
  });
  const bytes = ({ task }: Found) =>
    isIn(task, "completed") ? payloadBytes(task.status.result) : isIn(task, "failed") ? ERROR_BYTES : 0;
  const [fitting = []] = batches(ends, ends.length, { bytes: LIMITS.batchBytes, of: bytes });
  return inParallel(fitting, (found) => toResult(ctx, found));
}
