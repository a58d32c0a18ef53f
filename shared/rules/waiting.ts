import { describeDuration } from "../protocol/duration.ts";
import type { ErrorData } from "../protocol/errors.ts";
import { MINUTE } from "../protocol/limits.ts";
import type { Census, Reason } from "../protocol/queues.ts";
import { addressOf, describeAddress, describeReason } from "./census.ts";
import { errorData } from "./endings.ts";
import { type Control, pausedFor } from "./queue.ts";
import type { Draft, TaskIn } from "./task.ts";

type Parked = TaskIn<"parked">;

/** Which limit ended a wait. `timeout` is a caller's, for a call or query. */
export type WaitClock = "availabilityTimeout" | "scheduleToStartTimeout" | "timeout";

const QUERY_WARNING_MS = 400;

/** From when a parked query fails early if no compatible worker was seen lately. */
export function queryWarningAt({ request, createdAt }: Draft): number | undefined {
  if (request?.kind !== "query") return undefined;
  return Math.max(request.deadline - QUERY_WARNING_MS, Math.ceil((createdAt + request.deadline) / 2));
}

/** When a task that parks now first needs one of its own clocks read. */
export function firstCheck(task: Draft, now: number): number | undefined {
  const limit = task.options.scheduleToStartTimeout;
  return task.request ? (queryWarningAt(task) ?? task.request.deadline) : limit && now + limit;
}

/** How long the task has been parked, not counting pauses. */
export function stayOf({ status }: Parked, control: Control, now: number): number {
  return now - status.since - Math.max(0, pausedFor(control, now) - status.pausedMs);
}

/** The task's own clock that has run out, if one has. */
export function overdueClock(task: Parked, control: Control, now: number): WaitClock | undefined {
  if (task.request) return now >= task.request.deadline ? "timeout" : undefined;
  const limit = task.options.scheduleToStartTimeout;
  return limit !== undefined && stayOf(task, control, now) >= limit ? "scheduleToStartTimeout" : undefined;
}

/** When to read the clocks of a task that is not overdue again. A long pause is looked at less and less often. */
export function laterCheck(task: Parked, control: Control, now: number): number {
  if (task.request) return task.request.deadline;
  const left = (task.options.scheduleToStartTimeout ?? 0) - stayOf(task, control, now);
  return Math.ceil(now + Math.max(left, Math.min(10 * MINUTE, (now - (control.pausedSince ?? now)) / 4)));
}

export interface Miss {
  reason: Reason;
  census: Census;
}

export function unavailable(task: Draft, { reason, census }: Miss, clock: WaitClock, waitedMs: number): ErrorData {
  const message =
    `No worker took ${describeAddress(addressOf(task))} within its ${clock} ` +
    `(it waited ${describeDuration(waitedMs)}): ${describeReason(reason, census)}`;
  return { ...errorData("WORKER_UNAVAILABLE", message, { reason, clock, waitedMs, census }), retryable: true };
}

/** The error of a query that nobody has been there to answer, or undefined where somebody has. */
export function noRecentPoller(task: Parked, { reason, census }: Miss, windowMs: number, now: number) {
  if (census.compatibleWorkers > 0 || (census.lastCompatiblePollerAgeMs ?? windowMs) < windowMs) return undefined;
  const message = `Nobody is there to answer ${describeAddress(addressOf(task))}: ${describeReason(reason, census)}`;
  const details = { reason, waitedMs: now - task.status.since, census };
  return { ...errorData("NO_RECENT_POLLER", message, details), retryable: true };
}

export const NOT_ACCEPTING: ErrorData = errorData(
  "NOT_ACCEPTING",
  "The deployment is draining and accepts no new tasks. Submit again once an operator has undrained it.",
);
