import { createHash } from "node:crypto";
import { formatDuration } from "../../../shared/protocol/duration.ts";
import { asTaskberthError, TaskberthError } from "../../../shared/protocol/errors.ts";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { quote } from "../../../shared/protocol/text.ts";
import { type CallOptions, type Connection, isTransient } from "../../connection/connection.ts";
import { onAbort } from "../../timing/abort.ts";
import { Alarm, backoffAfter } from "../../timing/timing.ts";
import type { Listener } from "./listener.ts";
import { nextGap, READ_TIMEOUT_MS, SLOW_GAP_MS } from "./pace.ts";

export interface Followed {
  id: string;
  namespace: string;
  signal?: AbortSignal;
  /** For the whole of the following, in milliseconds. */
  timeout?: number;
}

/** What the last read showed. */
export interface Reading {
  hasChanged: boolean;
  /** The job can change without a write of its task, of which there is no news. */
  mayChangeUnseen?: boolean;
}

/** One change is often followed by another, so the time between two reads falls back to this. */
const GAP_AFTER_CHANGE_MS = 100;

/** Reads a job again whenever it may have changed. Between two reads that it is asked for, it keeps nothing alive. */
export class Follower {
  readonly #connection: Connection;
  readonly #listener: Listener;
  readonly #followed: Followed;
  readonly #deadline?: number;
  /** The same for all of a client's followers of one job, so that they share a subscription. */
  readonly #ticket: string;
  readonly #alarm: Alarm;
  readonly close: () => void;
  #gapMs = 0;
  #hasNews = false;
  #subscribedAt?: number;

  constructor(connection: Connection, listener: Listener, followed: Followed) {
    this.#connection = connection;
    this.#listener = listener;
    this.#followed = followed;
    this.#deadline = followed.timeout === undefined ? undefined : connection.clock.now() + followed.timeout;
    this.#ticket = createHash("sha256").update(followed.id).digest("hex").slice(0, 12);
    this.#alarm = new Alarm(connection.clock);
    this.close = listener.expect(this.#ticket, () => {
      if (!listener.isReady) this.#subscribedAt = undefined;
      this.#hasNews = true;
      this.#alarm.wake();
    });
  }

  /** Makes a request: at once or, after an earlier reading, when there may be something new. It outlasts outages. */
  async read<Answer>(request: (options: CallOptions) => Promise<Answer>, last?: Reading): Promise<Answer> {
    const { clock, closed } = this.#connection;
    const { signal } = this.#followed;
    const timeout = this.#deadline === undefined ? undefined : Math.max(0, this.#deadline - clock.now());
    try {
      return await this.#connection.limited({ signal, timeout }, async (limit = closed) => {
        if (last) await this.#pause(last, limit);
        this.#hasNews = false;
        return this.#insist(request, limit);
      });
    } catch (error) {
      throw error === signal?.reason ? error : this.#withWholeWait(error);
    }
  }

  async #insist<Answer>(request: (options: CallOptions) => Promise<Answer>, signal: AbortSignal): Promise<Answer> {
    const { clock, random } = this.#connection;
    for (let failures = 1; ; failures++) {
      try {
        return await request({ namespace: this.#followed.namespace, signal, attempts: 1, timeoutMs: READ_TIMEOUT_MS });
      } catch (cause) {
        signal.throwIfAborted();
        const error = asTaskberthError(cause);
        if (!isTransient(error)) throw error;
        await clock.sleep(backoffAfter(error, failures, random, 2 * SECOND), signal);
      }
    }
  }

  async #pause({ hasChanged, mayChangeUnseen }: Reading, signal: AbortSignal): Promise<void> {
    const { clock } = this.#connection;
    const began = clock.now();
    this.#gapMs = Math.min(nextGap(this.#gapMs), hasChanged ? GAP_AFTER_CHANGE_MS : SECOND);
    await this.#subscribe(signal);

    const isPushed = () => this.#subscribedAt !== undefined && this.#listener.isProven && !mayChangeUnseen;
    const leftMs = () => began + (isPushed() ? SLOW_GAP_MS : this.#gapMs) - clock.now();
    const stopListening = onAbort(signal, () => this.#alarm.wake());
    this.#listener.pollFor(this, this.#subscribedAt !== undefined && !this.#hasNews);
    while (!this.#hasNews && !signal.aborted && leftMs() > 0) await this.#alarm.sleep(leftMs());
    this.#listener.pollFor(this, false);
    stopListening();
  }

  /** A subscription is repeated now and then, since others may have pushed it off the task. */
  async #subscribe(signal: AbortSignal): Promise<void> {
    const now = this.#connection.clock.now();
    this.#listener.keepOpen();
    const before = this.#subscribedAt;
    if (!this.#listener.isReady || (before !== undefined && now - before < SLOW_GAP_MS)) return;
    const wait = { id: this.#followed.id, ticket: this.#ticket, changes: true };
    const [result] = await this.#listener.read([wait], signal).catch(() => []);
    const isSubscribed = result?.status === "pending" && result.subscribed;
    this.#subscribedAt = isSubscribed ? now : undefined;
    // Nobody was told of what changed before the subscription.
    if (isSubscribed && before === undefined) this.#hasNews = true;
  }

  /** Each read is given the time that is left, but the error names the time that the caller gave. */
  #withWholeWait(error: unknown): unknown {
    if (!(error instanceof TaskberthError) || error.code !== "WAIT_TIMEOUT") return error;
    const { id, timeout: timeoutMs = 0 } = this.#followed;
    const message = `Gave up watching task ${quote(id)} after ${formatDuration(timeoutMs)}. Its job goes on.`;
    return new TaskberthError("WAIT_TIMEOUT", message, {
      retryable: true,
      details: { id, timeoutMs },
      cause: error.cause,
    });
  }
}
