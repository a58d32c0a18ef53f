import { formatDuration } from "../../../shared/protocol/duration.ts";
import { reviveError, TaskberthError } from "../../../shared/protocol/errors.ts";
import { SECOND } from "../../../shared/protocol/limits.ts";
import type { TaskState } from "../../../shared/protocol/tasks.ts";
import { quote } from "../../../shared/protocol/text.ts";
import type { Connection } from "../../connection/connection.ts";
import { isElsewhere, unpack } from "../../payloads/unpack.ts";
import { onAbort } from "../../timing/abort.ts";
import { after } from "../../timing/timing.ts";
import { type Waiter, Waitlist } from "./waitlist.ts";

export interface Wait {
  id: string;
  namespace: string;
  timeoutMs?: number;
  signal?: AbortSignal;
  /** Times from now at which the task must be read. */
  readAfterMs?: number[];
}

/** How long a wait that has timed out allows for its last read. */
const LAST_READ_MS = SECOND;

function timedOut(id: string, timeoutMs: number, state?: TaskState, cause?: TaskberthError): TaskberthError {
  const known = cause?.message ?? (state ? `It is ${state}, and goes on.` : "It could not be read in time.");
  const message = `Gave up waiting for task ${quote(id)} after ${formatDuration(timeoutMs)}. ${known}`;
  return new TaskberthError("WAIT_TIMEOUT", message, { retryable: true, details: { id, state, timeoutMs }, cause });
}

/** All that a client waits for. */
export class Results {
  readonly #connection: Connection;
  readonly #waitlists = new Map<string, Waitlist>();

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  waitlistOf(namespace: string): Waitlist {
    const waitlist = this.#waitlists.get(namespace) ?? new Waitlist(this.#connection, namespace);
    this.#waitlists.set(namespace, waitlist);
    return waitlist;
  }

  /** The task's result. The download of a large one outlasts outages too, and has what is left of the timeout. */
  async wait(wait: Wait): Promise<unknown> {
    const { clock, bucket, reader } = this.#connection;
    const { namespace, signal, timeoutMs } = wait;
    const began = clock.now();
    const wire = await this.#waitForEnd(wait);
    if (!isElsewhere(wire)) return unpack(wire, reader);
    const timeout = timeoutMs === undefined ? undefined : Math.max(LAST_READ_MS, began + timeoutMs - clock.now());
    return this.#connection.limited({ signal, timeout }, (limit) =>
      bucket.open(wire, bucket.retrying({ namespace, signal: limit, attempts: Number.POSITIVE_INFINITY })),
    );
  }

  #waitForEnd({ id, namespace, timeoutMs, signal, readAfterMs = [] }: Wait): Promise<unknown> {
    const { clock, closed } = this.#connection;
    const waitlist = this.waitlistOf(namespace);
    return new Promise((resolve, reject) => {
      closed.throwIfAborted();
      signal?.throwIfAborted();
      let state: TaskState | undefined;
      /** Set once the time is up, for the read that has the last word. */
      let giveUp: (() => void) | undefined;

      const end = (settle: (value: unknown) => void, value: unknown) => {
        for (const release of releases) release();
        waitlist.remove(id, waiter);
        settle(value);
      };
      const waiter: Waiter = (result) => {
        if (result.status === "completed") return end(resolve, result.result);
        if (result.status === "failed")
          return end(reject, result.error instanceof Error ? result.error : reviveError(result.error));
        state = result.state;
        if (state !== "completed") giveUp?.();
      };
      const timeUp = (ms: number) => {
        giveUp = () => end(reject, timedOut(id, ms, state, waitlist.failure));
        releases.push(after(clock, LAST_READ_MS, giveUp));
        waitlist.hurry(id);
      };
      const releases = [
        ...[signal, closed].map((one) => onAbort(one, () => end(reject, one?.reason))),
        ...readAfterMs.map((ms) => after(clock, ms, () => waitlist.hurry(id))),
        ...(timeoutMs === undefined ? [] : [after(clock, timeoutMs, () => timeUp(timeoutMs))]),
      ];
      waitlist.add(id, waiter);
    });
  }
}
