import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import { keyId } from "../../table/keys.ts";
import type { Stored } from "../../table/table.ts";
import { auditTimeFor } from "../../tasks/endings.rules.ts";
import type { Draft } from "../../tasks/task.rules.ts";
import type { Found } from "../../tasks/task.store.ts";
import { findTask } from "../../tasks/task.store.ts";
import { traitsOf } from "../../tasks/traits.rules.ts";
import type { TagEntry } from "./tags.rules.ts";
import { TAG_ENTRY, taggedTask, tagKeys } from "./tags.store.ts";

/** Removes a tag's entry if its task has gone or never came, and otherwise sets the time of its next audit. */
export async function auditTagEntry(ctx: Context, entry: Stored<TagEntry>): Promise<Effect[]> {
  const { task } = await findTask(ctx.table, taggedTask(entry.key));
  const isInUse = task && tagKeys(task).map(keyId).includes(keyId(entry.key));
  if (isInUse) await ctx.table.put(TAG_ENTRY, entry.key, { auditAt: auditTimeFor(task, ctx.forRules()) }, entry);
  else await ctx.table.remove(entry);
  return [];
}

/** A task's tags never change, so only its creation writes their entries. */
export async function storeTagEntries(ctx: Context, found: Found, draft: Draft): Promise<void> {
  const keys = found.task || !traitsOf(draft).onRecord ? [] : tagKeys(draft);
  if (keys.length === 0) return;
  const doc = { auditAt: auditTimeFor(draft, ctx.forRules()) };
  await ctx.table.putAll(
    TAG_ENTRY,
    keys.map((key) => ({ key, doc })),
  );
}
