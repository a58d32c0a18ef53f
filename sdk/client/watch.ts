import { formatDuration } from "../../shared/protocol/duration.ts";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { type Connection, isTransient } from "../connection/connection.ts";
import { backoffAfter } from "../timing/timing.ts";
import { FIRST_GAP_MS, nextGap } from "./watchlist.ts";

/** One change is often followed by another, so the gap falls back to this. */
const GAP_AFTER_CHANGE_MS = 250;
const READ_TIMEOUT_MS = 10 * SECOND;

interface Watch {
  id: string;
  namespace: string;
  signal?: AbortSignal;
  timeout?: number;
}

const hasJobEnded = ({ finishedAt, continuedAs }: TaskDescription) => finishedAt !== undefined && !continuedAs;

/** The census describes the workers, and moves with them while the job stands still. */
const fingerprint = (description: TaskDescription) => JSON.stringify({ ...description, census: undefined });

/** Where a job stands, at first and after each change that a read finds. The last description is of its end. */
export async function* watchJob(connection: Connection, watch: Watch): AsyncGenerator<TaskDescription> {
  const { clock } = connection;
  const deadline = watch.timeout === undefined ? undefined : clock.now() + watch.timeout;
  let last: TaskDescription | undefined;
  let gapMs = 0;
  do {
    // Asking from the last step seen spares a walk along the whole chain.
    const step = { id: last?.id ?? watch.id, namespace: watch.namespace };
    const timeout = deadline === undefined ? undefined : Math.max(0, deadline - clock.now());
    const latest = await connection
      .limited({ signal: watch.signal, timeout }, (signal) => describeAfter(connection, gapMs, step, signal))
      .catch((error: unknown) => {
        throw error === watch.signal?.reason ? error : withWholeWait(error, watch);
      });
    const hasChanged = !last || fingerprint(latest) !== fingerprint(last);
    gapMs = last ? nextGap(gapMs) : FIRST_GAP_MS;
    last = latest;
    if (!hasChanged) continue;
    gapMs = Math.min(gapMs, GAP_AFTER_CHANGE_MS);
    // The caller gets a copy, since changes to it must not pass for changes of the job.
    yield structuredClone(latest);
  } while (!hasJobEnded(last));
}

/** Outlasts outages, as a wait for a result does. */
async function describeAfter(
  connection: Connection,
  gapMs: number,
  { id, namespace }: { id: string; namespace: string },
  signal = connection.closed,
): Promise<TaskDescription> {
  const options = { namespace, signal, attempts: 1, timeoutMs: READ_TIMEOUT_MS };
  await connection.clock.sleep(gapMs, signal);
  for (let failures = 1; ; failures++) {
    try {
      return await connection.producer("describe", { id, follow: true }, options);
    } catch (cause) {
      signal.throwIfAborted();
      const error = asTaskberthError(cause);
      if (!isTransient(error)) throw error;
      await connection.clock.sleep(backoffAfter(error, failures, connection.random, 2 * SECOND), signal);
    }
  }
}

/** Each read is given the time that is left, but the error names the time that the caller gave. */
function withWholeWait(error: unknown, { id, timeout: timeoutMs = 0 }: Watch): unknown {
  if (!(error instanceof TaskberthError) || error.code !== "WAIT_TIMEOUT") return error;
  const message = `Gave up watching task ${quote(id)} after ${formatDuration(timeoutMs)}. Its job goes on.`;
  return new TaskberthError("WAIT_TIMEOUT", message, {
    retryable: true,
    details: { id, timeoutMs },
    cause: error.cause,
  });
}
