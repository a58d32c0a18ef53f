import { MINUTE } from "../../protocol/limits.ts";
import type { Draft } from "../../tasks/task.rules.ts";
import { hasEnded } from "../../tasks/task.rules.ts";

/** Long enough for a caller to fetch the answer. */
const RETENTION_MS = MINUTE;

/** A call or query that has ended is kept only until its caller has had time to fetch the answer. */
export function followCall(task: Draft): Draft {
  if (!task.request || !hasEnded(task)) return task;
  const expiresAt = Math.max(task.status.at, task.request.deadline) + RETENTION_MS;
  return { ...task, status: { ...task.status, expiresAt } };
}
