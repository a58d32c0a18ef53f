// Finishing comes before starting, and starting before accepting. So a container whose submits to a queue were throttled
// refuses that queue's new tasks for a while, without a call to the table, and leaves the capacity to work under way.

import type { Context } from "../context.ts";
import { describeDuration } from "../protocol/duration.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { SECOND } from "../protocol/limits.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { queueId } from "../tasks/address.rules.ts";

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

/** Runs the accepting of tasks for some queues, unless one of those is overloaded. */
export async function unlessOverloaded<Result>(
  ctx: Context,
  queues: readonly QueueRef[],
  accept: () => Promise<Result>,
): Promise<Result> {
  const { overloads } = ctx.memory;
  const ids = [...new Set(queues.map(queueId))];
  const waitMs = Math.max(0, ...ids.map((id) => (overloads.get(id)?.until ?? 0) - ctx.now()));
  if (waitMs > 0) throw throttled(Math.ceil(waitMs));

  try {
    return await accept();
  } finally {
    for (const id of ids) {
      const lastMs = overloads.get(id)?.forMs ?? 0;
      const forMs = Math.min(REFUSAL_MS.longest, Math.max(REFUSAL_MS.shortest, 2 * lastMs));
      if (ctx.table.requests.wasThrottled) overloads.set(id, { until: ctx.now() + forMs, forMs });
      else if (lastMs > 0) overloads.set(id, { until: 0, forMs: Math.floor(lastMs / 2) });
    }
  }
}
