import type { Duration } from "../../shared/protocol/duration.ts";
import type { ChildOutcome, JobEnding } from "../../shared/protocol/jobs.ts";
import type { Labels, Units } from "../../shared/protocol/requirements.ts";
import type { OptionChanges } from "../../shared/protocol/tasks.ts";
import type { RunOutcome } from "../../shared/protocol/workers.ts";
import type { Activities, ActivityInput } from "../activities/activities.ts";
import type { Logger } from "./logger.ts";
import type { Step } from "./steps.ts";

declare const madeByContext: unique symbol;

type Chosen = "slept" | "suspended" | "continued" | "forked" | "rejected" | "retried";

/**
 * What a handler returns in place of a value. It frees the slot and, except for `retry`, uses up no attempt. Only the
 * context makes one, and it does nothing until it is returned.
 */
export type Outcome<Type extends Chosen = Chosen> = Readonly<Extract<RunOutcome, { type: Type }>> & {
  readonly [madeByContext]: true;
};

interface ContinuationSettings extends OptionChanges {
  queue?: string;
  delay?: Duration;
}

/**
 * A task that a handler starts: a continuation, a child or a join. It inherits this task's queue, headers and options,
 * except for those given; `null` clears an option.
 */
export type Continuation<A = Activities> = ContinuationSettings & ActivityInput<A>;

export interface ForkOptions<Join = Continuation> {
  /** Runs once all the children have ended. Without it, the job's result is the array of their results. */
  join?: Join;
  /** How many children may be unfinished at once; by default, all. */
  concurrency?: number;
  /**
   * With `cancel`, the default, the first child that fails for good or is cancelled cancels the rest, and the job fails
   * as CHILD_FAILED. With `continue`, all the children run, and the join sees how each ended.
   */
  onFailure?: "cancel" | "continue";
}

/**
 * What a handler is told about its task, and what it can do with it. Give it the type of your activities to have the
 * names and inputs in `continueWith` and `fork` checked. Those two have a type parameter that no caller needs to give:
 * it lets a typed context stand for an untyped one, and the other way round.
 *
 * @example
 * type JobContext = Context<typeof activities>;
 * const activities = { split: (input: Video, ctx: JobContext) => ctx.fork(segmentsOf(input)), transcode };
 */
export interface Context<A = Activities> {
  readonly taskId: string;
  /** The id of its job's first task, which is the one that was submitted. It may be this one. */
  readonly root: string;
  readonly namespace: string;
  readonly queue: string;
  readonly activity: string;
  /** What the job was submitted with. Both are empty where it has none. */
  readonly headers: Readonly<Record<string, string>>;
  readonly tags: Readonly<Record<string, string>>;
  /** The task's affinity key, if it has one. All the tasks of a batch have the same. */
  readonly affinity: string | undefined;
  /** The labels of the worker. */
  readonly labels: Readonly<Labels>;
  /** The units that this run has to itself, numbered from 0, for each resource that its task `needs`: `{ gpu: [2, 3] }`. */
  readonly resources: Readonly<Units>;
  /** From 1. Only a throw, a timeout or `retry` uses one up. */
  readonly attempt: number;
  /** The number of the last attempt. It is `Infinity` where only `retry.for` limits them. */
  readonly maxAttempts: number;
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
  /** In a cleanup: the job that it undoes, and how that ended. */
  readonly ended?: JobEnding;

  /** Checkpoints the handler: `ctx.step(name, work)`, `ctx.step.sleep` and `ctx.step.waitFor`. */
  readonly step: Step;
  /** Resolves once `details` are stored, and restarts the `progressTimeout`. Rejects if the run is over first. */
  progress(details?: unknown): Promise<void>;
  /**
   * Adds a chunk to the job's stream, which `task.stream` reads, and restarts the `progressTimeout`. It resolves once the
   * chunk is buffered, and every chunk is stored before the outcome. One that is refused fails the task.
   */
  emit(value: unknown): Promise<void>;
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
  continueWith<Known extends A = A>(request: Continuation<Known>): Outcome<"continued">;
  /** Return this to start up to 10,000 children, exactly once. The task holds no slot while it waits for them. */
  fork<Known extends A = A>(
    children: readonly Continuation<Known>[],
    options?: ForkOptions<Continuation<Known>>,
  ): Outcome<"forked">;
  /** In the join of a fork: how each child ended, in order. It reads a page at a time, and waits out an outage. */
  children<Result = unknown>(): AsyncIterable<ChildOutcome & { result?: Result }>;
  /** Return this to fail the task for good, as REJECTED. */
  reject(message: string): Outcome<"rejected">;
}
