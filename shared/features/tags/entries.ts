import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import type { Handler } from "../../effects/handler.ts";
import { inParallel } from "../../parallel.ts";
import { keyId } from "../../table/keys.ts";
import type { Stored } from "../../table/table.ts";
import { auditTimeFor } from "../../tasks/endings.rules.ts";
import type { Draft } from "../../tasks/task.rules.ts";
import type { Found } from "../../tasks/task.store.ts";
import { findTask, removeIfExpired, storedTask } from "../../tasks/task.store.ts";
import { traitsOf } from "../../tasks/traits.rules.ts";
import type { TagEntry } from "./tags.rules.ts";
import { TAG_ENTRY, taggedTask, tagKeys } from "./tags.store.ts";

const tagIdsOf = (task: Draft | undefined) => (task ? tagKeys(task).map(keyId) : []);

/**
 * Removes a tag's entry if its task has gone or never came, and otherwise sets the time of its next audit. A task past its
 * retention goes first, since its item may hold small payloads, and a delete by tag could no longer find it.
 */
export async function auditTagEntry(ctx: Context, entry: Stored<TagEntry>): Promise<Effect[]> {
  const found = await findTask(ctx.table, taggedTask(entry.key));
  const { task } = found;
  if (task && tagIdsOf(task).includes(keyId(entry.key))) {
    await ctx.table.put(TAG_ENTRY, entry.key, { auditAt: auditTimeFor(task, ctx.forRules()) }, entry);
  } else {
    await removeIfExpired(ctx.table, found);
    await ctx.table.remove(entry);
  }
  return [];
}

/** Writes the entries that a task does not have yet. Only its creation and a debounced submit bring any. */
export async function storeTagEntries(ctx: Context, found: Found, draft: Draft): Promise<void> {
  const stored = tagIdsOf(found.task);
  const keys = traitsOf(draft).onRecord ? tagKeys(draft).filter((key) => !stored.includes(keyId(key))) : [];
  if (keys.length === 0) return;
  const doc = { auditAt: auditTimeFor(draft, ctx.forRules()) };
  await ctx.table.putAll(
    TAG_ENTRY,
    keys.map((key) => ({ key, doc })),
  );
}

/** Removes the entries that were written for a task which another submit of its id has created first. */
export interface DiscardTags {
  type: "discardTags";
  draft: Draft;
}

/** Such entries have another time of creation in their keys, so deleting the task would not find them. */
export function discardingTags(found: Found, draft: Draft): Effect[] {
  return !found.task && draft.options.tags ? [{ type: "discardTags", draft }] : [];
}

export const DISCARD_TAGS: Handler<"discardTags"> = {
  stage: "reviews",
  does: "remove tags that no task has",
  calls: 2,
  async run(ctx, effects) {
    await inParallel(effects, async ({ draft }) => {
      const winner = storedTask(await findTask(ctx.table, draft));
      const inUse = tagIdsOf(winner);
      if (winner) await ctx.table.removeAll(tagKeys(draft).filter((key) => !inUse.includes(keyId(key))));
    });
    return [];
  },
};
