// Finishing comes before starting, and starting before accepting. So a container whose submits to a queue were throttled
// refuses that queue's new tasks for a while, without a call to the table, and leaves the capacity to work under way.

import type { Context } from "../context.ts";
import { present } from "../protocol/collections.ts";
import { describeDuration } from "../protocol/duration.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { SECOND } from "../protocol/limits.ts";
import type { SubmitAnswer } from "../protocol/tasks.ts";
import { queueId } from "../tasks/address.rules.ts";
import type { NewTask } from "../tasks/fields.rules.ts";

/** The refusals last twice as long after each submit that is throttled, and half as long after each that is not. */
const REFUSAL_MS = { shortest: SECOND / 2, longest: 8 * SECOND };

/** The answer to a request that DynamoDB had no capacity for. */
export function throttled(retryAfterMs = 2 * SECOND): TaskberthError {
  const message = `DynamoDB is throttling the deployment's table. Try again in ${describeDuration(retryAfterMs)}.`;
  return new TaskberthError("UNAVAILABLE", message, { retryable: true, details: { retryAfterMs } });
}

/** A refusal made on purpose, which is no fault. */
export const isOverload = (error: unknown): boolean =>
  error instanceof TaskberthError && error.details.retryAfterMs !== undefined;

/**
 * Has `accept` take the tasks, unless one of their queues is overloaded. While one is recovering, only the first task is
 * tried, since the callers who were refused come back with all that has piled up.
 */
export async function unlessOverloaded(
  ctx: Context,
  tasks: readonly NewTask[],
  accept: (ctx: Context, tasks: readonly NewTask[]) => Promise<SubmitAnswer[]>,
): Promise<SubmitAnswer[]> {
  const { overloads } = ctx.memory;
  const ids = [...new Set(tasks.map(queueId))];
  const known = ids.map((id) => overloads.get(id)).filter(present);
  const waitMs = Math.max(0, ...known.map(({ until }) => until - ctx.now()));
  if (waitMs > 0) throw throttled(Math.ceil(waitMs));

  const tried = known.length > 0 ? tasks.slice(0, 1) : tasks;
  const untried = tasks.slice(tried.length).map(() => ({ ok: false, error: throttled().toJSON() }) as const);
  try {
    return [...(await accept(ctx, tried)), ...untried];
  } finally {
    for (const id of new Set(tried.map(queueId))) adjust(ctx, id);
  }
}

function adjust(ctx: Context, id: string): void {
  const { overloads } = ctx.memory;
  const lastMs = overloads.get(id)?.forMs ?? 0;
  if (ctx.table.requests.wasThrottled) {
    const forMs = Math.min(REFUSAL_MS.longest, Math.max(REFUSAL_MS.shortest, 2 * lastMs));
    overloads.set(id, { until: ctx.now() + forMs, forMs });
  } else if (lastMs > REFUSAL_MS.shortest) overloads.set(id, { until: 0, forMs: lastMs / 2 });
  else overloads.delete(id);
}
