// A job's first task has its `cleanup`. The task with which the job ends badly names the task that carries it out, and is
// kept until that has ended.

import { MINUTE, SECOND } from "../../protocol/limits.ts";
import { digest } from "../../table/digest.rules.ts";
import { owe } from "../../table/outbox.rules.ts";
import { errorOf, keep, type RuleContext, release, revive } from "../../tasks/endings.rules.ts";
import type { NewTask, Payload } from "../../tasks/fields.rules.ts";
import type { Cause } from "../../tasks/follow-ups.rules.ts";
import { jobOf, rootOf } from "../../tasks/jobs.rules.ts";
import { type Draft, type Ended, hasEnded, isIn, linkOf, type Task } from "../../tasks/task.rules.ts";

/** `taskId` is the task with which the job ended, and `cleanupId` the first task of its cleanup. */
export type OwedToCleanup = { namespace: string; taskId: string; cleanupId: string } & (
  | { type: "startCleanup" }
  | { type: "finishCleanup" }
);

/** A cleanup starts after this long even if a handler of its job is still running. */
const PATIENCE_MS = 5 * MINUTE;
const LOOK_EVERY_MS = { soonest: SECOND / 2, latest: 15 * SECOND };

/** Notes what a cleanup or a retry will need: the job's first input, and the worker of a run that was cancelled. */
export function noteForCleanup(task: Draft, _: RuleContext, { before }: Cause): Draft {
  if (!isIn(before, "running")) return task;
  if (task.status.state === "cancelled") return { ...task, cancelledOn: before.status.worker };
  const losesFirstInput = !task.chain && task.input !== before.input && !task.cleanup?.first;
  return task.cleanup && losesFirstInput
    ? { ...task, cleanup: { ...task.cleanup, first: { input: before.input } } }
    : task;
}

/** The bad end of a job owes its cleanup. */
export function followJobEnd(task: Draft, { now }: RuleContext): Draft {
  if (!task.cleanup || !hasEnded(task) || task.status.state === "completed") return task;
  const { namespace, id, createdAt, run, retriedBy } = task;
  const cleanupId = `cont:${digest([id, createdAt, run, retriedBy ?? ""])}:cleanup`;
  const kept = keep({ ...task, cleanupTask: { id: cleanupId } });
  return owe(kept, [{ type: "startCleanup", namespace, taskId: id, cleanupId }], now);
}

/** The end of a cleanup, however it went, lets its job go. */
export function followCleanupEnd(task: Draft, { now }: RuleContext): Draft {
  const { namespace, id, chain, cleansUp, status } = task;
  if (!cleansUp || (status.state === "completed" && status.continuedAs)) return task;
  return owe(task, [{ type: "finishCleanup", namespace, taskId: cleansUp.after, cleanupId: chain?.root ?? id }], now);
}

/** Whether this is the cleanup that a task is being kept for. */
export function awaits(task: Task | undefined, cleanupId: string): task is Ended {
  return task?.cleanupTask?.id === cleanupId && !task.cleanupTask.hasEnded;
}

/** The cleanup of the job that began with `first` and ended with `last`. Its payloads are given as text. */
export function newCleanup(
  id: string,
  first: Task,
  last: Ended,
  payloads: Pick<NewTask, "input" | "headers">,
): NewTask | undefined {
  const error = errorOf(last);
  if (!first.cleanup || !error) return undefined;
  const { activity, queue = first.queue } = first.cleanup;
  const { group } = last.options;
  return {
    namespace: last.namespace,
    id,
    queue,
    activity,
    ...payloads,
    options: { tags: first.options.tags, retention: first.options.retention },
    digest: digest(last.id),
    createdAt: last.status.at,
    root: rootOf(last),
    parent: last.id,
    // Its queue's defaults may put it in the group whose turn its job still has.
    turns: group?.ordered ? [{ key: group.key, job: jobOf(last) }] : undefined,
    cleansUp: { after: last.id, state: isIn(last, "failed") ? "failed" : "cancelled", error },
  };
}

/** Starts the retention of a job whose cleanup has ended, unless it is kept because it blocks a sequence. */
export function afterCleanup(last: Ended, cleanupId: string, rules: RuleContext): Task {
  const task: Task = { ...last, cleanupTask: { id: cleanupId, hasEnded: true } };
  return task.origin?.type === "sequence" && !task.skipped ? task : (release(task, rules) ?? task);
}

/** When to look again whether the handlers of a cleanup's job have stopped. Undefined where it need not wait for that. */
export function nextLookFor(before: Task | undefined, next: Draft, now: number): number | undefined {
  const isAboutToStart = next.status.state === "ready" && (!before || isIn(before, "delayed"));
  if (!isAboutToStart || !waitsForHandlers(next) || now >= next.createdAt + PATIENCE_MS) return undefined;
  const gapMs = Math.min(LOOK_EVERY_MS.latest, Math.max(LOOK_EVERY_MS.soonest, (now - next.createdAt) / 2));
  return Math.ceil(Math.min(now + gapMs, next.createdAt + PATIENCE_MS));
}

/** Whether a task is a cleanup that has not run, and that nobody has told to run now. */
export const waitsForHandlers = ({ cleansUp, chain, run, ranNowBy }: Draft): boolean =>
  cleansUp !== undefined && !chain && run === 0 && ranNowBy === undefined;

/** The workers on which a handler of a task may have outlived its run. */
export function workersOf({ history = [], cancelledOn }: Task): string[] {
  return [...new Set([...history.map(({ worker }) => worker), ...(cancelledOn ? [cancelledOn] : [])])];
}

/** The first task of a job that has been cleaned up, as if it were new. Its chain is numbered on from the old one. */
export function begunAgain(
  first: Task,
  last: Task,
  requestId: string,
  payloads: { input: Payload | undefined; headers: Payload | undefined },
): Draft {
  const { first: original, ...cleanup } = first.cleanup as NonNullable<Task["cleanup"]>;
  const revived = revive(first, requestId, { fresh: true });
  const forgotten = { resumes: undefined, resumeValue: undefined, cleanupTask: undefined };
  const stream = { stream: last.stream, restarted: last.stream ? (true as const) : undefined };
  const input = payloads.input ?? (original ?? first).input;
  const firstLink = last.chain ? linkOf(last) + 1 : first.firstLink;
  return { ...revived, ...forgotten, ...stream, input, headers: payloads.headers, cleanup, firstLink };
}
