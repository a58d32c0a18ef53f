// A task records who waits for it, and passes them along its chain. News is only a short cut: a waiter also polls.

import type { Waiter } from "../../tasks/fields.rules.ts";
import { type Draft, hasEnded, type Task } from "../../tasks/task.rules.ts";

/** Clients that have died are never taken off a task, so the earliest make way. One that lives subscribes again. */
const MOST_WAITERS = 16;

/** Tells these waiters of a task what has become of it. */
export interface TellWaiters {
  type: "tellWaiters";
  task: Task;
  waiters: Waiter[];
}

const isSameSort = (a: Waiter, b: Waiter) => a.listener === b.listener && a.changes === b.changes;

export function hasWaiter({ waiters = [] }: Task, waiter: Waiter): boolean {
  return waiters.some((other) => isSameSort(other, waiter) && other.ticket === waiter.ticket);
}

/** Undefined where the task has the waiter already, or has nothing more to tell. */
export function withWaiter(task: Task, waiter: Waiter): Task | undefined {
  if (hasEnded(task) || hasWaiter(task, waiter)) return undefined;
  const others = (task.waiters ?? []).filter((other) => !isSameSort(other, waiter));
  return { ...task, waiters: [...others, waiter].slice(-MOST_WAITERS) };
}

/** Those who waited for a task have been told of its end, and do not wait for its retry. */
export const forgetWaiters = (task: Draft): Draft => ({ ...task, waiters: undefined });

/** The news that a write of a task makes. */
export function newsOf(before: Task | undefined, task: Task): TellWaiters[] {
  if (!task.waiters || (before && hasEnded(before))) return [];
  const hasJobEnded = hasEnded(task) && !(task.status.state === "completed" && task.status.continuedAs);
  const waiters = task.waiters.filter(({ changes }) => changes || hasJobEnded);
  return waiters.length > 0 ? [{ type: "tellWaiters", task, waiters }] : [];
}
