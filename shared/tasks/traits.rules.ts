import type { Draft } from "./task.rules.ts";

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

export function traitsOf({ request, createdAt }: Pick<Draft, "request" | "createdAt">): Traits {
  if (!request) return ORDINARY;
  const { kind, deadline } = request;
  const call = { noun: kind, deadline, runsOnce: true, urgent: true, unrestrained: false, onRecord: false };
  if (kind === "call") return call;
  const giveUpAt = Math.max(deadline - GIVE_UP_MARGIN_MS, Math.ceil((createdAt + deadline) / 2));
  return { ...call, giveUpAt, unrestrained: true };
}
