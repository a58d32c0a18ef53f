export interface Clock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Resolves after `ms`, which may be days, or as soon as `signal` aborts. It never rejects. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
}

/** A source of numbers in [0, 1). */
export type Random = () => number;

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  sleep: (ms, signal) =>
    new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      // A timer takes a millisecond at the least, and the next turn of the event loop is all that was asked for.
      if (ms <= 0) return void setImmediate(resolve);
      let timer: NodeJS.Timeout;
      const finish = () => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", finish);
        resolve();
      };
      const wait = (left: number) => {
        const next = left > LONGEST_TIMER_MS ? () => wait(left - LONGEST_TIMER_MS) : finish;
        timer = setTimeout(next, Math.min(left, LONGEST_TIMER_MS));
      };
      signal?.addEventListener("abort", finish);
      wait(ms);
    }),
};

/**
 * For measuring elapsed time. It starts at the wall clock's time when the process does, and then ignores any step of
 * the wall clock, such as a correction by NTP.
 */
export const steadyClock: Clock = {
  now: () => Math.floor(performance.timeOrigin + performance.now()),
  sleep: systemClock.sleep,
};

export const isoTime = (ms: number): string => new Date(ms).toISOString();
