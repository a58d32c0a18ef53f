// A `call` or `query` is a task whose caller waits for the answer. All that sets it apart is in this file.
import { MINUTE } from "../protocol/limits.ts";
import { type Draft, hasEnded } from "./task.rules.ts";

/** The ways in which calls and queries differ from other tasks. */
export interface Traits {
  /** What to call it in a message. */
  noun: "task" | "call" | "query";
  /** When its caller stops waiting. It does not start after that, and times out then. */
  deadline?: number;
  /** From when it fails early, while parked, if no compatible worker was seen lately. */
  giveUpAt?: number;
  /** Its first run must answer: it is not retried, and cannot sleep, suspend or continue. */
  runsOnce: boolean;
  /** It goes before tasks of every priority. */
  urgent: boolean;
  /** It passes a pause and a rate limit. */
  unrestrained: boolean;
  /** It appears in listings, events and the count of failed tasks. */
  onRecord: boolean;
}

const ORDINARY: Traits = { noun: "task", runsOnce: false, urgent: false, unrestrained: false, onRecord: true };

/** A query gives up this long before its deadline, so that the reason reaches its caller in time. */
const GIVE_UP_MARGIN_MS = 400;
/** Long enough for a caller to fetch the answer. */
const RETENTION_MS = MINUTE;

export function traitsOf({ request, createdAt }: Pick<Draft, "request" | "createdAt">): Traits {
  if (!request) return ORDINARY;
  const { kind, deadline } = request;
  const call = { noun: kind, deadline, runsOnce: true, urgent: true, unrestrained: false, onRecord: false };
  if (kind === "call") return call;
  const giveUpAt = Math.max(deadline - GIVE_UP_MARGIN_MS, Math.ceil((createdAt + deadline) / 2));
  return { ...call, giveUpAt, unrestrained: true };
}

/** A call or query that has ended is kept only until its caller has had time to fetch the answer. */
export function followCall(task: Draft): Draft {
  if (!task.request || !hasEnded(task)) return task;
  const expiresAt = Math.max(task.status.at, task.request.deadline) + RETENTION_MS;
  return { ...task, status: { ...task.status, expiresAt } };
}
