import { formatDuration } from "../protocol/duration.ts";
import type { ErrorData } from "../protocol/errors.ts";
import { LIMITS, MINUTE } from "../protocol/limits.ts";
import type { Options } from "../protocol/tasks.ts";
import { quote } from "../protocol/text.ts";
import { errorData, fail, type RuleContext } from "./endings.rules.ts";
import { recordFailure } from "./runs.rules.ts";
import { avoidedBy, DEFAULT_OPTIONS, type Draft, isIn, MOST_AVOIDED, type Task, type TaskIn } from "./task.rules.ts";
import { traitsOf } from "./traits.rules.ts";

type Running = TaskIn<"running">;
export type AttemptClock = "timeout" | "progressTimeout";

/** The wait after a failed attempt: exponential and capped, less up to a fifth of jitter. */
export function retryDelay(retry: Options["retry"], attempt: number, jitter: number): number {
  const { initialDelay, maxDelay, factor } = { ...DEFAULT_OPTIONS.retry, ...retry };
  if (initialDelay === 0) return 0;
  // A long initial delay is meant, and is not cut down by the default cap.
  const cap = retry?.maxDelay ?? Math.max(maxDelay, initialDelay);
  return Math.ceil(Math.min(cap, initialDelay * factor ** (attempt - 1)) * (1 - jitter / 5));
}

export function readyAt(time: number, now: number): Draft["status"] {
  return time > now ? { state: "delayed", until: time } : { state: "ready" };
}

/** Infinite where only `retry.for` limits the attempts. */
export function maxAttemptsOf(task: Draft): number {
  const { retry } = task.options;
  const unlessGiven = retry?.for === undefined ? DEFAULT_OPTIONS.retry.maxAttempts : Number.POSITIVE_INFINITY;
  return traitsOf(task).runsOnce ? 1 : (retry?.maxAttempts ?? unlessGiven);
}

/** Such a task is never run again after a failure, whoever was to blame for that. */
export const hasOneAttempt = (task: Draft): boolean => maxAttemptsOf(task) === 1;

/** When to try a failed attempt again, or undefined if its retry options allow no more. */
function nextAttemptAt(task: Running, afterMs: number | undefined, { now, random }: RuleContext): number | undefined {
  const { attempt, options, retryUntil = Number.POSITIVE_INFINITY } = task;
  const { retry } = options;
  if (attempt >= maxAttemptsOf(task) || now >= retryUntil) return undefined;
  // A backoff is cut short to fit a last attempt in, but a wait that the handler asked for is never shortened.
  if (afterMs === undefined) return Math.min(retryUntil, now + retryDelay(retry, attempt, random()));
  return now + afterMs <= retryUntil ? now + afterMs : undefined;
}

/** Notes the worker of a failed run, so that the next run can go to another. */
function blameWorker(task: Running, charged?: true): Running {
  const failure = { worker: task.status.worker, at: task.status.since, charged };
  return { ...task, failedOn: [...(task.failedOn ?? []), failure].slice(-MOST_AVOIDED) };
}

/** Uses up an attempt, unless the run was free: the task is retried after `afterMs` or a backoff, or has failed. */
export function failAttempt(task: Running, error: ErrorData, rules: RuleContext, afterMs?: number): Draft {
  if (task.status.free && !hasOneAttempt(task)) {
    const excused = blameWorker(recordFailure(task, error, rules.now));
    return { ...excused, lastError: error, status: readyAt(rules.now + (afterMs ?? 0), rules.now) };
  }
  const forMs = task.options.retry?.for;
  const retryUntil = task.retryUntil ?? (forMs && task.status.since + forMs);
  const failed = { ...blameWorker(recordFailure(task, error, rules.now), true), retryUntil };
  const retryAt = nextAttemptAt(failed, afterMs, rules);
  if (retryAt === undefined) {
    return fail(failed, { ...error, details: { ...error.details, attempts: task.attempt } }, rules);
  }
  return { ...failed, attempt: task.attempt + 1, lastError: error, status: readyAt(retryAt, rules.now) };
}

export function attemptTimeout(task: Draft): number {
  return task.options.timeout ?? DEFAULT_OPTIONS.timeout;
}

/** How long the running attempt may take in all, with any extension. */
function allowedMs(task: Running): number {
  const { since, extendedTo } = task.status;
  return extendedTo === undefined ? attemptTimeout(task) : extendedTo - since;
}

/** Lets the attempt run until `time`. It is never shortened, so requests may be repeated or come in any order. */
export function extendAttempt(task: Running, time: number): Running {
  const isLater = time > task.status.since + allowedMs(task);
  return isLater ? { ...task, status: { ...task.status, extendedTo: time } } : task;
}

export function timeOut(task: Running, clock: AttemptClock, rules: RuleContext): Draft {
  const limitMs = (clock === "progressTimeout" && task.options.progressTimeout) || allowedMs(task);
  const timeout = task.status.extendedTo === undefined ? "timeout" : "extended timeout";
  const what = clock === "timeout" ? `did not finish within its ${timeout}` : "was silent for its progressTimeout";
  const message = `Activity ${quote(task.activity)} ${what} of ${formatDuration(limitMs)}.`;
  return failAttempt(task, errorData("TIMED_OUT", message, { clock, limitMs }), rules);
}

/** The first limit that the control plane enforces on a running attempt. */
export function attemptLimit(task: Running): { clock: AttemptClock; at: number } {
  const { pickupBy, since, progressAt = since } = task.status;
  const finishBy = traitsOf(task).deadline ?? pickupBy + allowedMs(task);
  // A progress report gets the same slack as the delivery did.
  const speakBy = progressAt + (pickupBy - since) + (task.options.progressTimeout ?? Number.POSITIVE_INFINITY);
  return speakBy < finishBy ? { clock: "progressTimeout", at: speakBy } : { clock: "timeout", at: finishBy };
}

/** Times a running attempt out if it was past its limit at that time. */
export function afterAttemptLimit(task: Task | undefined, rules: RuleContext, time = rules.now): Draft | undefined {
  if (!isIn(task, "running")) return undefined;
  const { clock, at } = attemptLimit(task);
  return at <= time ? timeOut(task, clock, rules) : undefined;
}

/** Back to the front of the backlog, at no cost to the task. */
export function handBack(task: Running): Draft {
  return { ...task, status: { state: "ready", returning: true } };
}

/** The task's worker has stopped, and its handler may have begun. */
export function interrupt(task: Running, rules: RuleContext): Draft {
  const { runsOnce, noun } = traitsOf(task);
  if (!runsOnce) return handBack(task);
  const { worker } = task.status;
  const message = `Worker ${worker} stopped before it answered. A ${noun} is not retried.`;
  return fail(task, errorData("WORKER_LOST", message, { worker }), rules);
}

/** The task's worker has died. That uses no attempt, but is counted. */
export function loseWorker(task: Running, rules: RuleContext): Draft {
  const losses = task.losses + 1;
  const { runsOnce, noun } = traitsOf(task);
  const limit = runsOnce ? 1 : (task.options.maxWorkerLosses ?? DEFAULT_OPTIONS.maxWorkerLosses);
  const { worker } = task.status;
  const lost = errorData("WORKER_LOST", `Worker ${worker} stopped heartbeating while it ran the task.`);
  const remembered = { ...recordFailure(task, lost, rules.now), losses };
  if (losses < limit) return handBack(remembered);
  const advice = runsOnce
    ? `A ${noun} is not retried.`
    : `That makes ${losses}, its maxWorkerLosses; check whether the handler crashes its process.`;
  return fail(remembered, errorData("WORKER_LOST", `${lost.message} ${advice}`, { worker, losses }), rules);
}

/** A task that waits for another is delayed without an end in sight, and that one's end wakes it. */
export const untilWoken = (now: number): number => now + LIMITS.longestWaitMs;

/** How long a retry would rather wait than go back to a worker that it has failed on. */
export const AVOIDANCE_MS = { usually: MINUTE, lastAttempt: 15 * MINUTE };

/** When a retry that has been parked since then becomes an ordinary task. */
export function avoidanceEnd(task: Draft, since: number): number {
  const { attempt, retryUntil = Number.POSITIVE_INFINITY } = task;
  const isLast = attempt >= maxAttemptsOf(task) || since + AVOIDANCE_MS.usually >= retryUntil;
  return since + (isLast ? AVOIDANCE_MS.lastAttempt : AVOIDANCE_MS.usually);
}

/** The workers that a task's next run should not be on, at present. */
export function stillAvoidedBy(task: Draft, now: number): string[] | undefined {
  const hasLapsed = task.status.state === "parked" && now >= avoidanceEnd(task, task.status.since);
  return hasLapsed ? undefined : avoidedBy(task);
}
