import { type Diagnosis, describeAddress, describeReason } from "../diagnosis/reasons.rules.ts";
import { describeDuration } from "../protocol/duration.ts";
import type { ErrorData } from "../protocol/errors.ts";
import { MINUTE } from "../protocol/limits.ts";
import { addressOf } from "../tasks/address.rules.ts";
import { errorData } from "../tasks/endings.rules.ts";
import type { Draft, TaskIn } from "../tasks/task.rules.ts";
import { traitsOf } from "../tasks/traits.rules.ts";
import { type Control, pausedFor, type QueueSettings } from "./queue.rules.ts";

type Parked = TaskIn<"parked">;

/** Which limit ended a wait. `timeout` is a caller's, for a call or query. */
export type WaitClock = "availabilityTimeout" | "scheduleToStartTimeout" | "timeout";

/** When a task that parks now first needs one of its own clocks read. */
export function firstCheck(task: Draft, now: number): number | undefined {
  const limit = task.options.scheduleToStartTimeout;
  const { giveUpAt, deadline } = traitsOf(task);
  return giveUpAt ?? deadline ?? (limit && now + limit);
}

/** The clocks of a task that stays parked. On another queue its stay begins again, as if it had been paused until now. */
export function parkedClocks(task: Parked, queue: string, now: number, pausedMs: number) {
  const { since, checkAt } = task.status;
  return { since, checkAt, pausedMs: queue === task.queue ? task.status.pausedMs : pausedMs - (now - since) };
}

/** How long the task has been parked, not counting pauses. */
function stayOf({ status }: Parked, control: Control, now: number): number {
  return now - status.since - Math.max(0, pausedFor(control, now) - status.pausedMs);
}

/** The task's own clock that has run out, if one has. */
export function overdueClock(task: Parked, control: Control, now: number): WaitClock | undefined {
  const { deadline } = traitsOf(task);
  if (deadline !== undefined) return now >= deadline ? "timeout" : undefined;
  const limit = task.options.scheduleToStartTimeout;
  return limit !== undefined && stayOf(task, control, now) >= limit ? "scheduleToStartTimeout" : undefined;
}

/** When to read the clocks of a task that is not overdue again. A long pause is looked at less and less often. */
export function laterCheck(task: Parked, control: Control, now: number): number {
  const { deadline } = traitsOf(task);
  if (deadline !== undefined) return deadline;
  const left = (task.options.scheduleToStartTimeout ?? 0) - stayOf(task, control, now);
  return Math.ceil(now + Math.max(left, Math.min(10 * MINUTE, (now - (control.pausedSince ?? now)) / 4)));
}

export function unavailable(task: Draft, diagnosis: Diagnosis, clock: WaitClock, waitedMs: number): ErrorData {
  const message =
    `No worker took ${describeAddress(addressOf(task))} within its ${clock} ` +
    `(it waited ${describeDuration(waitedMs)}): ${describeReason(diagnosis)}`;
  return { ...errorData("WORKER_UNAVAILABLE", message, { ...diagnosis, clock, waitedMs }), retryable: true };
}

const mayGiveUp = (task: Parked, now: number) => now >= (traitsOf(task).giveUpAt ?? Number.POSITIVE_INFINITY);

/** Whether one of the task's own clocks may end its wait now, so that `waitError` has to be asked. */
export function mayEndWait(task: Parked, control: Control, now: number): boolean {
  return mayGiveUp(task, now) || overdueClock(task, control, now) !== undefined;
}

/** The error with which one of the task's own clocks ends its wait, if one does. */
export function waitError(task: Parked, queue: QueueSettings, diagnosis: Diagnosis, now: number) {
  const { compatibleWorkers, lastCompatiblePollerAgeMs: age } = diagnosis.census;
  const seenLately = compatibleWorkers > 0 || (age !== null && age < queue.config.recentPollerWindow);
  const parkedMs = now - task.status.since;
  if (mayGiveUp(task, now) && !seenLately) {
    const message = `Nobody is there to answer ${describeAddress(addressOf(task))}: ${describeReason(diagnosis)}`;
    return { ...errorData("NO_RECENT_POLLER", message, { ...diagnosis, waitedMs: parkedMs }), retryable: true };
  }
  const clock = overdueClock(task, queue.control, now);
  if (!clock) return undefined;
  return unavailable(task, diagnosis, clock, clock === "timeout" ? parkedMs : stayOf(task, queue.control, now));
}

export const NOT_ACCEPTING: ErrorData = errorData(
  "NOT_ACCEPTING",
  "The deployment is draining and accepts no new tasks. Submit again once an operator has undrained it.",
);
