// Finishing comes before starting, and starting before accepting. So a container whose submits to a queue were throttled
// refuses that queue's new tasks for a while, without a call to the table, and leaves the capacity to work under way.

import type { Context } from "../context.ts";
import { present } from "../protocol/collections.ts";
import { describeDuration } from "../protocol/duration.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { LIMITS, MINUTE, SECOND } from "../protocol/limits.ts";
import type { SubmitAnswer } from "../protocol/tasks.ts";
import { queueId } from "../tasks/address.rules.ts";
import type { NewTask } from "../tasks/fields.rules.ts";

/** Refusals last twice as long after each submit that is throttled, and half as long after each that is not. */
const REFUSAL_MS = { shortest: SECOND / 2, longest: 8 * SECOND };

/** An overload is forgotten once its queue has been sent nothing for this long. */
const MEMORY_MS = MINUTE;

/** The answer to a request that DynamoDB had no capacity for. */
export function throttled(retryAfterMs = 2 * SECOND): TaskberthError {
  const message = `DynamoDB is throttling the deployment's table. Try again in ${describeDuration(retryAfterMs)}.`;
  return new TaskberthError("UNAVAILABLE", message, { retryable: true, details: { retryAfterMs } });
}

/** A refusal made on purpose, which is no fault. */
export const isOverload = (error: unknown): boolean =>
  error instanceof TaskberthError && error.details.retryAfterMs !== undefined;

/**
 * Has `accept` take the tasks, unless one of their queues is overloaded. One that is recovering takes a single task, and then
 * twice as many each time, since the callers who were refused come back with all that has piled up.
 */
export async function unlessOverloaded(
  ctx: Context,
  tasks: readonly NewTask[],
  accept: (ctx: Context, tasks: readonly NewTask[]) => Promise<SubmitAnswer[]>,
): Promise<SubmitAnswer[]> {
  const known = tasks.map((task) => overloadOf(ctx, queueId(task))).filter(present);
  const waitMs = Math.max(0, ...known.map(({ until }) => until - ctx.now()));
  if (waitMs > 0) throw throttled(Math.ceil(waitMs));

  const tried = tasks.slice(0, Math.min(...known.map(({ mostTasks }) => mostTasks)));
  const untried = tasks.slice(tried.length).map(() => ({ ok: false, error: throttled().toJSON() }) as const);
  try {
    return [...(await accept(ctx, tried)), ...untried];
  } finally {
    for (const id of new Set(tried.map(queueId))) adjust(ctx, id);
  }
}

function overloadOf(ctx: Context, id: string) {
  const overload = ctx.memory.overloads.get(id);
  return overload && ctx.now() - overload.until < MEMORY_MS ? overload : undefined;
}

function adjust(ctx: Context, id: string): void {
  const { overloads } = ctx.memory;
  const last = overloadOf(ctx, id);
  if (ctx.table.requests.wasThrottled) {
    const forMs = Math.min(REFUSAL_MS.longest, Math.max(REFUSAL_MS.shortest, 2 * (last?.forMs ?? 0)));
    overloads.set(id, { until: ctx.now() + forMs, forMs, mostTasks: 1 });
  } else if (last && last.mostTasks < LIMITS.batchItems) {
    const mostTasks = last.forMs > REFUSAL_MS.shortest ? 1 : 2 * last.mostTasks;
    overloads.set(id, { until: ctx.now(), forMs: last.forMs / 2, mostTasks });
  } else overloads.delete(id);
}
