import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { effectsOf } from "../effects/effect.ts";
import { endCallIfDue } from "../features/calls/calls.ts";
import { inParallel } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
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

/** Where each task's chain stands, for as many of the ids as fit in one answer. */
export async function readResults(ctx: Context, namespace: string, ids: readonly string[]): Promise<TaskResult[]> {
  const refs = ids.map((id) => ({ namespace, id }));
  const firsts = await findTasks(ctx.table, refs);
  const checked = await inParallel(firsts, async (first) =>
    endCallIfDue(ctx, await endOfChain(ctx, first, MOST_LINKS)),
  );
  await runEffects(ctx, effectsOf(checked));
  const lasts = checked.map(({ found }) => found);
  const [fitting] = batches(lasts, lasts.length, { bytes: LIMITS.batchBytes, of: outcomeBytes });
  return inParallel(fitting ?? [], (found) => toResult(ctx, found));
}
