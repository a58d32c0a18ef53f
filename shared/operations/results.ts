import type * as z from "zod";
import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { effectsOf } from "../effects/effect.ts";
import { endCallIfDue } from "../features/calls/calls.ts";
import { sendNews } from "../features/replies/queues.ts";
import { hasWaiter } from "../features/replies/waiters.rules.ts";
import { addWaiter } from "../features/replies/waiters.ts";
import { inParallel, isolatingFailures, together } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { LIMITS } from "../protocol/limits.ts";
import type { subscription } from "../protocol/replies.ts";
import type { TaskResult } from "../protocol/tasks.ts";
import { endOfChain, notFound } from "../tasks/chains.ts";
import type { Waiter } from "../tasks/fields.rules.ts";
import { forCaller } from "../tasks/payloads.ts";
import { resultOf } from "../tasks/results.ts";
import { type Found, findTasks, outcomeBytes } from "../tasks/task.store.ts";

/** Links followed for one id in one request; the caller goes on from there. */
const MOST_LINKS = 20;

/** An id whose result is wanted, and who is to be told if there is none yet. */
interface Question {
  id: string;
  waiter?: Waiter;
}

/** The task that a question's chain has reached. */
type Reached = Found & Pick<Question, "waiter">;

async function reach(ctx: Context, namespace: string, questions: readonly Question[]) {
  const refs = questions.map(({ id }) => ({ namespace, id }));
  return inParallel(await findTasks(ctx.table, refs), async (first, index) => {
    const { found, effects } = await endCallIfDue(
      ctx,
      await endOfChain(ctx, first, { mostReads: MOST_LINKS, forWaiter: true }),
    );
    const waiter = questions[index]?.waiter;
    const reached: Reached = { ...(waiter ? await addWaiter(ctx, found, waiter) : found), waiter };
    return { reached, effects };
  });
}

async function answerFor(ctx: Context, { ref, task, waiter }: Reached): Promise<TaskResult> {
  if (!task) return { status: "failed", error: notFound(ref).toJSON() };
  const result = await resultOf(ctx, task);
  if (result.status === "completed") return { ...result, result: forCaller(ctx, result.result) };
  return waiter && result.status === "pending" ? { ...result, subscribed: hasWaiter(task, waiter) } : result;
}

/** An error of ours is about one task. Any other is AWS's, and the whole request is tried again. */
function failedAlone(ctx: Context, error: unknown): TaskResult {
  if (!(error instanceof TaskberthError)) throw error;
  ctx.fault("Could not read a task's result", error);
  return { status: "failed", error: error.toJSON() };
}

/** Where each task's chain stands, for as many as fit in one answer. One that cannot be read fails alone. */
export async function readResults(
  ctx: Context,
  namespace: string,
  questions: readonly Question[],
): Promise<TaskResult[]> {
  const parts = await isolatingFailures(questions, (some) => reach(ctx, namespace, some));
  await runEffects(ctx, effectsOf(parts.flatMap((part) => (part.ok ? part.result : []))));
  const lasts = parts.flatMap<Reached | TaskResult>((part) =>
    part.ok ? part.result.map(({ reached }) => reached) : [failedAlone(ctx, part.error)],
  );
  const bytesOf = (last: Reached | TaskResult) => ("status" in last ? 0 : outcomeBytes(last));
  const [fitting = []] = batches(lasts, lasts.length, { bytes: LIMITS.batchBytes, of: bytesOf });
  return inParallel(fitting, async (last) =>
    "status" in last ? last : answerFor(ctx, last).catch((error) => failedAlone(ctx, error)),
  );
}

export async function subscribe(ctx: Context, namespace: string, args: z.output<typeof subscription>) {
  const { listener, waits, greet } = args;
  const questions = waits.map(({ id, ticket, changes }) => ({
    id,
    waiter: { listener, ticket, changes: changes || undefined },
  }));
  const [results] = await together(
    readResults(ctx, namespace, questions),
    greet && sendNews(ctx, namespace, listener, []),
  );
  return results;
}
