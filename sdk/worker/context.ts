import type { Duration } from "../../shared/protocol/duration.ts";
import type { OptionChanges } from "../../shared/protocol/tasks.ts";
import type { RunOutcome } from "../../shared/protocol/workers.ts";
import type { Logger } from "./logger.ts";

declare const madeByContext: unique symbol;

type Chosen = "slept" | "suspended" | "continued" | "rejected" | "retried";

/**
 * What a handler returns in place of a value. It frees the slot and, except for `retry`, uses up no attempt. Only the
 * context makes one, and it does nothing until it is returned.
 */
export type Outcome<Type extends Chosen = Chosen> = Readonly<Extract<RunOutcome, { type: Type }>> & {
  readonly [madeByContext]: true;
};

/** The task that follows. It inherits this task's queue, headers and options, except for those given; `null` clears an option. */
export interface Continuation extends OptionChanges {
  activity: string;
  input?: unknown;
  queue?: string;
  delay?: Duration;
}

/** What a handler is told about its task, and what it can do with it. */
export interface Context {
  readonly taskId: string;
  readonly namespace: string;
  readonly queue: string;
  readonly activity: string;
  /** What the job was submitted with. Both are empty where it has none. */
  readonly headers: Readonly<Record<string, string>>;
  readonly tags: Readonly<Record<string, string>>;
  /** From 1. Only a throw, a timeout or `retry` uses one up. */
  readonly attempt: number;
  /** From 1. It rises every time that the task is handed to a worker, so it can fence your own writes. */
  readonly run: number;
  /** The worker's logger, with the task's fields added. */
  readonly log: Logger;
  /** Aborts when the run is over. `reason.code` is CANCELLED, TIMED_OUT, WORKER_STOPPING or WORKER_LOST. */
  readonly signal: AbortSignal;
  /** Aborts when the worker's grace period begins: the time to checkpoint. */
  readonly stopping: AbortSignal;
  /** The last progress that an earlier run stored. */
  readonly lastProgress: unknown;
  /** The value that the task was last resumed with. */
  readonly resumeValue: unknown;
  /** For an item of a sequence: the sequence's name, and the item's index. */
  readonly sequence?: string;
  readonly index?: number;
  /** For an occurrence of a schedule: when it was due, in ISO 8601. */
  readonly scheduledTime?: string;

  /** Resolves once `details` are stored, and restarts the `progressTimeout`. Rejects if the run is over first. */
  progress(details?: unknown): Promise<void>;
  /**
   * Lets this attempt run for `duration` from now, unless it had longer left. Like `progress`, it resolves once that is
   * stored, and restarts the `progressTimeout`. A call or a query cannot be extended.
   */
  extend(duration: Duration): Promise<void>;
  /** Return this to fail the attempt with `error`, and to wait `after` in place of the backoff. */
  retry(options?: { after?: Duration; error?: unknown }): Outcome<"retried">;
  /** Return this to run the task again later, with `newInput` if it is given. */
  sleep(duration: Duration, newInput?: unknown): Outcome<"slept">;
  /** Return this to wait for `task.resume`, with the same `key` if there is one. At `timeout` the task fails. */
  suspend(options?: { key?: string; input?: unknown; timeout?: Duration }): Outcome<"suspended">;
  /** Return this to complete the task and start another, exactly once. */
  continueWith(request: Continuation): Outcome<"continued">;
  /** Return this to fail the task for good, as REJECTED. */
  reject(message: string): Outcome<"rejected">;
}
