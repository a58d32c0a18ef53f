import type { Clock, Random } from "../../shared/protocol/clock.ts";
import { formatDuration } from "../../shared/protocol/duration.ts";
import type { TaskberthError } from "../../shared/protocol/errors.ts";
import { onAbort } from "./abort.ts";

/** The wait after the given number of failures in a row: doubling up to `maxMs`, and up to half of it taken off. */
export function backoff(failures: number, random: Random, maxMs: number, firstMs = 100): number {
  return Math.ceil(Math.min(maxMs, firstMs * 2 ** (failures - 1)) * (1 - random() / 2));
}

/** Like `backoff`, but where the error says when to come back, the wait is once to twice that long. */
export function backoffAfter(error: TaskberthError, failures: number, random: Random, maxMs: number): number {
  const { retryAfterMs } = error.details;
  return typeof retryAfterMs === "number" ? Math.ceil(retryAfterMs * (1 + random())) : backoff(failures, random, maxMs);
}

/** Calls `action` after `ms`, unless the function returned is called first. */
export function after(clock: Clock, ms: number, action: () => void): () => void {
  const cancelled = new AbortController();
  void clock.sleep(ms, cancelled.signal).then(() => {
    if (!cancelled.signal.aborted) action();
  });
  // A reason of our own spares the stack trace of the default one.
  return () => cancelled.abort(null);
}

const EDGE_MS = 100;

/**
 * Like `after`, for a time limit on I/O. It runs in three steps, so that a blocked event loop cannot use it all up
 * before a request has left, nor while an answer lies unread.
 */
export function afterFairChance(clock: Clock, ms: number, action: () => void): () => void {
  const steps = ms > 2 * EDGE_MS ? [EDGE_MS, ms - 2 * EDGE_MS, EDGE_MS] : [ms];
  let cancel: () => void;
  const next = () => {
    const step = steps.shift();
    if (step === undefined) action();
    else cancel = after(clock, step, next);
  };
  next();
  return () => cancel();
}

/** Runs `work` until `ms` pass or one of `signals` aborts. It rejects then, whether or not `work` heeds its signal. */
export function within<T>(
  clock: Clock,
  ms: number,
  signals: (AbortSignal | undefined)[],
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  return new Promise((resolve, reject) => {
    for (const signal of signals) signal?.throwIfAborted();
    const inner = new AbortController();
    const giveUp = (reason: unknown) => {
      release();
      reject(reason);
      inner.abort(reason);
    };
    const stopListening = signals.map((signal) => onAbort(signal, () => giveUp(signal?.reason)));
    const cancelTimer = afterFairChance(clock, ms, () => giveUp(new Error(`no answer in ${formatDuration(ms)}`)));
    const release = () => {
      cancelTimer();
      for (const stop of stopListening) stop();
    };
    work(inner.signal).finally(release).then(resolve, reject);
  });
}

/** A sleep that can be cut short, for a loop that must notice new work. It has one sleeper at a time. */
export class Alarm {
  readonly #clock: Clock;
  #ring?: () => void;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const cancel = after(this.#clock, ms, () => this.wake());
      this.#ring = () => {
        cancel();
        resolve();
      };
    });
  }

  wake(): void {
    this.#ring?.();
    this.#ring = undefined;
  }
}

/** Whether `event` comes before `ms` have passed and before `signal` aborts. */
export function waitFor(clock: Clock, event: Promise<unknown>, ms: number, signal?: AbortSignal): Promise<boolean> {
  return within(clock, ms, [signal], () => event).then(
    () => true,
    () => false,
  );
}

/** A promise that its receiver need not await: its rejection does not end the process. */
export function safeToIgnore<Value>(promise: Promise<Value>): Promise<Value> {
  promise.catch(() => {});
  return promise;
}
