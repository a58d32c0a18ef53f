import { type TagEntry, tagAuditTime } from "../../../rules/tags.ts";
import { keyId } from "../../../store/keys.ts";
import type { Stored } from "../../../store/table.ts";
import { TAG_ENTRY, taggedTask, tagKeys } from "../../../store/tags.ts";
import { findTask } from "../../../store/tasks.ts";
import type { Context } from "../../context.ts";
import type { Effect } from "../../writes/effect.ts";

/** Removes a tag's entry if its task has gone or never came, and otherwise sets the time of its next audit. */
export async function auditTagEntry(ctx: Context, entry: Stored<TagEntry>): Promise<Effect[]> {
  const { task } = await findTask(ctx.table, taggedTask(entry.key));
  const isInUse = task && tagKeys(task).map(keyId).includes(keyId(entry.key));
  if (isInUse) await ctx.table.put(TAG_ENTRY, entry.key, { auditAt: tagAuditTime(task, ctx.forRules()) }, entry);
  else await ctx.table.remove(entry);
  return [];
}
