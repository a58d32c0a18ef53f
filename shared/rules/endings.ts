import type { Random } from "../protocol/clock.ts";
import { type Config, queueConfig } from "../protocol/config.ts";
import type { ErrorCode, ErrorData } from "../protocol/errors.ts";
import { MINUTE, SECOND } from "../protocol/limits.ts";
import { type Child, type Draft, hasEnded, type Payload, type Task } from "./task.ts";

/** What a decision may depend on, beside its subject. */
export interface Terms {
  now: number;
  config: Config;
  random: Random;
}

/** How long the writer has to pay a debt before a timer does. */
const DEBT_GRACE_MS = 10 * SECOND;
/** Long enough for a caller to fetch the answer. */
const REQUEST_RETENTION_MS = MINUTE;

type Ending =
  | { state: "completed"; result?: Payload; continuedAs?: string }
  | { state: "failed"; error: ErrorData }
  | { state: "cancelled" };

export function errorData(code: ErrorCode, message: string, details: Record<string, unknown> = {}): ErrorData {
  return { code, message, retryable: false, details };
}

function expiryOf(task: Draft, state: Ending["state"], { now, config }: Terms): number {
  if (task.request) return Math.max(now, task.request.deadline) + REQUEST_RETENTION_MS;
  return now + (state === "failed" ? config.failedRetention : config.retention);
}

/** Ends a task, and records in the same write whatever its end owes. */
export function end(task: Draft, ending: Ending, terms: Terms, child?: Child): Task {
  const { now, config } = terms;
  const inSequence = task.origin?.type === "sequence";
  const blocks = inSequence && ending.state !== "completed";
  // Callers hold the id of a chain's first task, so that one lasts as long as the chain.
  const kept = blocks || (child && !task.chain);
  const { taskEvents } = queueConfig(config, task.namespace, task.queue);
  const event = (taskEvents && !task.request && ending.state !== "cancelled") || undefined;
  const sequence = (inSequence && !child) || undefined;
  return {
    ...task,
    lastError: undefined,
    status: { ...ending, at: now, expiresAt: kept ? undefined : expiryOf(task, ending.state, terms) },
    owed: child || event || sequence || task.chain ? { dueAt: now + DEBT_GRACE_MS, child, event, sequence } : undefined,
  };
}

export function fail(task: Draft, error: ErrorData, terms: Terms): Task {
  return end(task, { state: "failed", error }, terms);
}

export function cancel(task: Task, terms: Terms): Task | undefined {
  return hasEnded(task) ? undefined : end(task, { state: "cancelled" }, terms);
}

/** Starts the retention of a task that was kept because it blocked a sequence. */
export function letExpire(task: Task, terms: Terms): Task | undefined {
  if (!hasEnded(task) || task.status.expiresAt !== undefined) return undefined;
  const status = { ...task.status, expiresAt: expiryOf(task, task.status.state, terms) };
  return { ...task, status, owed: task.owed ?? (task.chain && { dueAt: terms.now + DEBT_GRACE_MS }) };
}

/** Points the first task of a chain at where `link` has brought it, and has it expire when the chain's end does. */
export function trackChain(root: Task, link: Task): Task | undefined {
  if (root.status.state !== "completed" || !link.chain) return undefined;
  const next = link.status.state === "completed" ? link.status.continuedAs : undefined;
  const latest = next ? { id: next, link: link.chain.link + 1 } : { id: link.id, link: link.chain.link };
  const expiresAt = !next && hasEnded(link) ? link.status.expiresAt : undefined;
  const known = root.status.latest?.link ?? 0;
  // News of a continuation that comes after the chain has ended must not take its expiry away.
  const stale = known > latest.link || (known === latest.link && (next || expiresAt === root.status.expiresAt));
  return stale ? undefined : { ...root, status: { ...root.status, latest, expiresAt } };
}

/** Runs a failed or cancelled task again, with a full set of attempts. */
export function revive(task: Task, requestId: string): Draft {
  return { ...task, attempt: 1, losses: 0, retriedBy: requestId, status: { state: "ready" } };
}
