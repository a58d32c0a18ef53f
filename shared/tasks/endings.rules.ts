import type { Random } from "../protocol/clock.ts";
import type { Config } from "../protocol/config.ts";
import type { ErrorCode, ErrorData } from "../protocol/errors.ts";
import { quote } from "../protocol/text.ts";
import { OUTLASTS_FUNCTION_MS } from "../wiring.ts";
import type { Payload } from "./fields.rules.ts";
import { type Draft, type Ended, hasEnded, type Task } from "./task.rules.ts";

/** What a rule may depend on, beside its subject. */
export interface RuleContext {
  now: number;
  config: Config;
  random: Random;
}

type Ending =
  | { state: "completed"; result?: Payload; continuedAs?: string }
  | { state: "failed"; error: ErrorData }
  | { state: "cancelled" };

export function errorData(code: ErrorCode, message: string, details: Record<string, unknown> = {}): ErrorData {
  return { code, message, retryable: false, details };
}

/** The error that a task ended with. */
export function errorOf({ id, status }: Task): ErrorData | undefined {
  if (status.state === "cancelled") return errorData("CANCELLED", `Task ${quote(id)} was cancelled.`);
  return status.state === "failed" ? status.error : undefined;
}

function expiryOf({ options }: Draft, state: Ending["state"], { now, config }: RuleContext): number {
  return now + (options.retention ?? (state === "failed" ? config.failedRetention : config.retention));
}

export function end(task: Draft, ending: Ending, rules: RuleContext): Ended {
  const status = { ...ending, at: rules.now, expiresAt: expiryOf(task, ending.state, rules) };
  return { ...task, lastError: undefined, status };
}

export function fail(task: Draft, error: ErrorData, rules: RuleContext): Task {
  return end(task, { state: "failed", error }, rules);
}

export function cancel(task: Task, rules: RuleContext): Task | undefined {
  return hasEnded(task) ? undefined : end(task, { state: "cancelled" }, rules);
}

/** Keeps a task that has ended until `release`, whatever the retention. */
export function keep(task: Ended): Ended {
  return { ...task, status: { ...task.status, expiresAt: undefined } };
}

/** Starts the retention of a task that was being kept. Undefined for any other. */
export function release(task: Task, rules: RuleContext): Task | undefined {
  if (!hasEnded(task) || task.status.expiresAt !== undefined) return undefined;
  return { ...task, status: { ...task.status, expiresAt: expiryOf(task, task.status.state, rules) } };
}

/** An audit never meets a task that is being written, and a task that ends within this time needs only one audit. */
const AUDIT_MARGIN_MS = 15 * OUTLASTS_FUNCTION_MS;

/** When to see whether a task is still there: just after the earliest time at which its retention can end. */
export function auditTimeFor(task: Draft, { now, config }: RuleContext): number {
  const ifEndedNow = now + (task.options.retention ?? Math.min(config.retention, config.failedRetention));
  // A failed task is kept longer than others, but a retry may yet complete it.
  const expiresAt = hasEnded(task) ? (task.status.expiresAt ?? ifEndedNow) : ifEndedNow;
  return Math.max(now, Math.min(expiresAt, ifEndedNow)) + AUDIT_MARGIN_MS;
}

interface RetryChanges {
  input?: Payload;
  /** Forgets the stored progress and steps, and the answers that its waits have had. */
  fresh?: boolean;
}

/** Runs a failed or cancelled task again, with a full set of attempts. */
export function revive(task: Task, requestId: string, { input = task.input, fresh }: RetryChanges = {}): Draft {
  const resumes = task.stepsSince === undefined && !task.waited ? task.resumes : undefined;
  const forgotten = fresh ? { progress: undefined, stepsSince: undefined, waited: undefined, resumes } : {};
  const failedOn = task.failedOn?.map(({ worker, at }) => ({ worker, at }));
  const attempts = { attempt: 1, losses: 0, retryUntil: undefined, failedOn };
  return { ...task, ...attempts, ...forgotten, input, retriedBy: requestId, status: { state: "ready" } };
}
