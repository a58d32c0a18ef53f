import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { effectsOf } from "../effects/effect.ts";
import { endCallIfDue } from "../features/calls/calls.ts";
import { inParallel, isolatingFailures } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { LIMITS } from "../protocol/limits.ts";
import type { TaskResult } from "../protocol/tasks.ts";
import { endOfChain, notFound } from "../tasks/chains.ts";
import { errorOf } from "../tasks/endings.rules.ts";
import { isIn } from "../tasks/task.rules.ts";
import { type Found, findTasks, outcomeBytes } from "../tasks/task.store.ts";

/** Links followed for one id in one request; the caller goes on from there. */
const MOST_LINKS = 20;

async function toResult(ctx: Context, { ref, task }: Found): Promise<TaskResult> {
  if (!task) return { status: "failed", error: notFound(ref).toJSON() };
  const error = errorOf(task);
  if (error) return { status: "failed", error };
  if (!isIn(task, "completed") || task.status.continuedAs)
    return { status: "pending", id: task.id, state: task.status.state };
  return { status: "completed", result: await ctx.payloads.load(task.status.result) };
}

/** Where each task's chain stands, for as many of the ids as fit in one answer. One that cannot be read fails alone. */
export async function readResults(ctx: Context, namespace: string, ids: readonly string[]): Promise<TaskResult[]> {
  const parts = await isolatingFailures(ids, (some) => findLasts(ctx, namespace, some));
  await runEffects(
    ctx,
    parts.flatMap((part) => (part.ok ? effectsOf(part.result) : [])),
  );
  const lasts = parts.flatMap<Found | TaskResult>((part) =>
    part.ok ? part.result.map(({ found }) => found) : [failedAlone(ctx, part.error)],
  );
  const bytesOf = (last: Found | TaskResult) => ("status" in last ? 0 : outcomeBytes(last));
  const [fitting = []] = batches(lasts, lasts.length, { bytes: LIMITS.batchBytes, of: bytesOf });
  return inParallel(fitting, async (last) =>
    "status" in last ? last : toResult(ctx, last).catch((error) => failedAlone(ctx, error)),
  );
}

async function findLasts(ctx: Context, namespace: string, ids: readonly string[]) {
  const refs = ids.map((id) => ({ namespace, id }));
  const firsts = await findTasks(ctx.table, refs);
  return inParallel(firsts, async (first) => endCallIfDue(ctx, await endOfChain(ctx, first, MOST_LINKS)));
}

/** An error of ours is about one task. Any other is AWS's, and the whole request is tried again. */
function failedAlone(ctx: Context, error: unknown): TaskResult {
  if (!(error instanceof TaskberthError)) throw error;
  ctx.fault("Could not read a task's result", error);
  return { status: "failed", error: error.toJSON() };
}
