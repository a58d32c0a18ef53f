// A tagged task has an entry for each tag. Entries are written before their task, so that no crash can leave a task
// out of a listing, and each has a time at which it is checked against its task, so that no crash can leave one behind.

import * as z from "zod";
import type { TextMap } from "../../protocol/metadata.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import { type Draft, hasEnded } from "../../tasks/task.rules.ts";
import { OUTLASTS_FUNCTION_MS } from "../../wiring.ts";

export const tagEntrySchema = z.object({ auditAt: z.number() });
export type TagEntry = z.output<typeof tagEntrySchema>;

/** An audit never meets a task that is being created, and a task that ends within this time needs only one audit. */
const MARGIN_MS = 15 * OUTLASTS_FUNCTION_MS;

export function hasTags({ options }: Draft, wanted: TextMap): boolean {
  return Object.entries(wanted).every(([name, value]) => options.tags?.[name] === value);
}

/** When to see whether a task is still there: just after the earliest time at which its retention can end. */
export function tagAuditTime(task: Draft, { now, config }: RuleContext): number {
  const ifEndedNow = now + Math.min(config.retention, config.failedRetention);
  // A failed task is kept longer than others, but a retry may yet complete it.
  const expiresAt = hasEnded(task) ? (task.status.expiresAt ?? ifEndedNow) : ifEndedNow;
  return Math.max(now, Math.min(expiresAt, ifEndedNow)) + MARGIN_MS;
}
