import { asTaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { CallOptions } from "../connection/connection.ts";
import { backoffAfter } from "../timing/timing.ts";
import type { Host } from "./host.ts";

/** How long to wait for the abort that says why a token is stale. */
const EXPLANATION_MS = SECOND;

/** The run on whose behalf something is stored. */
export interface Sender {
  host: Host;
  address: { worker: string; token: string; taskId: string };
  /** Ends the run, which is no longer this worker's. */
  onStale(): void;
}

/** Repeats a request through outages. False where `signal` aborts before it is stored. Throws where it is refused. */
export async function untilStored(
  { host, onStale }: Sender,
  signal: AbortSignal,
  request: (options: CallOptions) => Promise<{ stored: boolean }>,
): Promise<boolean> {
  const { clock, random } = host.connection;
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      const { stored } = await request({ signal, attempts: 1, timeoutMs: 10 * SECOND });
      if (stored) return true;
      await clock.sleep(EXPLANATION_MS, signal);
      onStale();
    } catch (cause) {
      if (signal.aborted) break;
      const error = asTaskberthError(cause);
      if (["INVALID_REQUEST", "PAYLOAD_TOO_LARGE", "PAYLOAD_LOST"].includes(error.code)) throw error;
      host.trouble(error);
      await clock.sleep(backoffAfter(error, failures, random, 5 * SECOND), signal);
    }
  }
  return false;
}

/** Repeats a read through outages, which are no fault of the handler's and must not cost it an attempt. */
export async function untilAnswered<Answer>(
  host: Host,
  signal: AbortSignal,
  request: (options: CallOptions) => Promise<Answer>,
  tries = Number.POSITIVE_INFINITY,
): Promise<Answer> {
  const { clock, random } = host.connection;
  for (let failures = 1; ; failures++) {
    try {
      return await request({ signal, attempts: 1 });
    } catch (cause) {
      signal.throwIfAborted();
      const error = asTaskberthError(cause);
      if (!error.retryable && error.code !== "ACCESS_DENIED") throw error;
      host.trouble(error);
      if (failures >= tries) throw error;
      await clock.sleep(backoffAfter(error, failures, random, 5 * SECOND), signal);
    }
  }
}
