// A unique or debounce key names at most one task that is still to end, which later submits with the key are given.

import * as z from "zod";
import { MINUTE, SECOND } from "../../protocol/limits.ts";
import { digest } from "../../table/digest.rules.ts";
import { owe } from "../../table/outbox.rules.ts";
import { readyAt, untilWoken } from "../../tasks/attempts.rules.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import { mustBePacked, type NewTask } from "../../tasks/fields.rules.ts";
import { type Draft, hasEnded, type Task } from "../../tasks/task.rules.ts";
import { OUTLASTS_FUNCTION_MS } from "../../wiring.ts";

export interface KeyRef {
  namespace: string;
  use: "unique" | "debounce";
  key: string;
}

export function claimOf({
  namespace,
  unique,
  debounce,
}: Pick<NewTask, "namespace" | "unique" | "debounce">): KeyRef | undefined {
  if (unique) return { namespace, use: "unique", key: unique.key };
  return debounce && { namespace, use: "debounce", key: debounce.key };
}

export function hasKey(task: Task, { use, key }: KeyRef): boolean {
  const held = claimOf(task);
  return held?.use === use && held.key === key;
}

/** A claim is written before its task. It is never a lock: whether the key is taken is read from the task. */
export const claimSchema = z.object({
  namespace: z.string(),
  use: z.enum(["unique", "debounce"]),
  key: z.string(),
  taskId: z.string(),
  /** The debounced task that was at work when this one was submitted. */
  after: z.string().optional(),
  /** The submits that the key's earlier task took in, so that a resend of one does not replace a later input. */
  heard: z.array(z.string()).optional(),
  /** It was made for a retry of a task that had ended. */
  isRetry: z.literal(true).optional(),
  claimedAt: z.number(),
  /** When to see whether the claim can be removed. */
  checkAt: z.number(),
});
export type Claim = z.output<typeof claimSchema>;

/** A claim's check only tidies up, so it is far enough ahead to need no message of its own. */
const FIRST_CHECK_MS = 20 * MINUTE;

export function newClaim(
  ref: KeyRef,
  taskId: string,
  earlier: Pick<Claim, "after" | "heard" | "isRetry">,
  now: number,
): Claim {
  return { ...ref, ...earlier, taskId, claimedAt: now, checkAt: now + FIRST_CHECK_MS };
}

export const mayStillBeCreated = ({ claimedAt }: Claim, now: number): boolean => now - claimedAt < OUTLASTS_FUNCTION_MS;

/** A function that begins by then ends within the time for creating the task. */
const FRESH_MS = 5 * SECOND;

/** The claim to write before creating its task for another submit, or undefined if the stored one is recent enough. */
export function renewal(claim: Claim, now: number): Claim | undefined {
  return now - claim.claimedAt < FRESH_MS ? undefined : { ...claim, claimedAt: now, checkAt: now + FIRST_CHECK_MS };
}

export function withLaterCheck(claim: Claim, now: number): Claim {
  return { ...claim, checkAt: Math.ceil(now + Math.max(FIRST_CHECK_MS, now - claim.claimedAt)) };
}

const REQUESTS_REMEMBERED = 20;

/** A submit that comes again with its id and another input is a new one. */
export const requestOf = (submit: NewTask) => digest(`${submit.id} ${submit.digest}`);

const withRequest = (heard: readonly string[], submit: NewTask) =>
  [...heard, requestOf(submit)].slice(-REQUESTS_REMEMBERED);

/** Whether a debounced task has already taken in this submit. */
export const hasHeard = (task: Task | undefined, submit: NewTask): boolean =>
  task?.debounce?.heard?.includes(requestOf(submit)) ?? false;

/** A key names one piece of work, so a submit must not be answered by a task that does another. */
export function differenceFrom(task: Task, submit: NewTask): "queue" | "activity" | undefined {
  if (![task.queue, task.movedFrom].includes(submit.queue)) return "queue";
  return task.activity === submit.activity ? undefined : "activity";
}

/** Whether a task is a submit's answer because it has the submit's key, whatever input it came with. */
export function answersByKey(task: Task, submit: NewTask): boolean {
  const wanted = claimOf(submit);
  if (!wanted || !hasKey(task, wanted) || differenceFrom(task, submit)) return false;
  // The id of a unique task names one input, as any other id does.
  return wanted.use === "debounce" || task.id !== submit.id || task.unique?.standIn === true;
}

/** Whether a debounced task can still be given another input. */
export const isStillWaiting = (task: Task): boolean => task.run === 0 && !hasEnded(task);

/** The task to create for the first submit of a burst. */
export function firstOfBurst(wanted: NewTask, { taskId, after, heard = [] }: Claim, now: number): NewTask {
  const { unique, debounce } = wanted;
  if (unique && taskId !== wanted.id) return { ...wanted, id: taskId, unique: { ...unique, standIn: true } };
  if (!debounce) return wanted;
  const dueAt = now + debounce.window;
  const state = { ...debounce, dueAt, after, heard: withRequest(heard, wanted) };
  return { ...wanted, id: taskId, debounce: state, runAt: after === undefined ? dueAt : untilWoken(now) };
}

/** An input must be found by the tags that it came with, if it is ever to be deleted. */
function withTagsOf({ options: { tags } }: NewTask, task: Task): Task {
  if (tags === undefined) return task;
  return { ...task, options: { ...task.options, tags }, defaulted: task.defaulted?.filter((name) => name !== "tags") };
}

/** Gives a waiting task the input, headers, tags and cleanup of a later submit, and puts it off by that submit's window. */
export function debounced(task: Task, later: NewTask, now: number): Draft | undefined {
  if (!task.debounce || !later.debounce || !isStillWaiting(task) || hasHeard(task, later)) return undefined;
  const { maxWait = Number.POSITIVE_INFINITY, after, heard = [] } = task.debounce;
  const dueAt = Math.min(now + later.debounce.window, task.createdAt + maxWait);
  const debounce = { ...task.debounce, dueAt, heard: withRequest(heard, later) };
  const { input, headers, cleanup } = later;
  const next = { ...withTagsOf(later, task), input, headers, cleanup, debounce };
  const staysParked =
    task.status.state === "parked" && dueAt <= now && mustBePacked(input) === mustBePacked(task.input);
  return after !== undefined || staysParked ? next : { ...next, status: readyAt(dueAt, now) };
}

/** Ends the window of a task that waits for its predecessor, which it must still not overlap. */
export function withoutWindow(task: Task, now: number): Draft | undefined {
  const { debounce } = task;
  return debounce?.after === undefined || task.run > 0 ? undefined : { ...task, debounce: { ...debounce, dueAt: now } };
}

/** Lets a task go on whose predecessor has ended. */
export function afterPredecessor(task: Task, now: number): Draft | undefined {
  if (task.debounce?.after === undefined || task.status.state !== "delayed" || task.run > 0) return undefined;
  const { after: _, ...debounce } = task.debounce;
  return { ...task, debounce, status: readyAt(debounce.dueAt ?? now, now) };
}

/** Lets the task go on that waits for a debounced job to end. */
export interface WakeSuccessor {
  type: "wakeSuccessor";
  namespace: string;
  key: string;
  at: number;
}

function owingWakeUp(task: Draft, key: string, now: number): Draft {
  return owe(task, [{ type: "wakeSuccessor", namespace: task.namespace, key, at: now }], now);
}

/** The end of a debounced job lets the next one for its key start. */
export function followDebounce(task: Draft, { now }: RuleContext): Draft {
  const isContinued = task.status.state === "completed" && task.status.continuedAs !== undefined;
  return task.debounce && !isContinued ? owingWakeUp(task, task.debounce.key, now) : task;
}

/** The predecessor of a new task may have ended meanwhile without seeing it, so the task looks for itself. */
export function followNewSuccessor(task: Draft, { now }: RuleContext): Draft {
  return task.debounce?.after === undefined ? task : owingWakeUp(task, task.debounce.key, now);
}
