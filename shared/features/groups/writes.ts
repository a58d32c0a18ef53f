import type { Context } from "../../context.ts";
import { BUSY_ITEM_ATTEMPTS } from "../../table/outbox.ts";
import { fileIfDue } from "./filing.ts";
import { emptyGroup, type Group, type GroupRef } from "./group.rules.ts";
import { groupContended, readGroup, type StoredGroup, saveGroup } from "./group.store.ts";
import { removePages } from "./permits.store.ts";

/** Saves a group as `saveGroup` does, and keeps its pages in step. */
export async function writeGroup(ctx: Context, previous: StoredGroup | undefined, next: Group) {
  const saved = await saveGroup(ctx.table, previous, next, ctx.random);
  if (saved === "lost") return saved;
  const before = previous?.group ?? emptyGroup(next);
  // A filer that died may have left the next page of a book that is now closed.
  if (before.book && !next.book) await removePages(ctx.table, next, before.book, [before.book.nextPage]);
  if (saved) await fileIfDue(ctx, before, next, saved);
  return saved;
}

/**
 * Reads a group, decides and writes, until the write holds. `decide` gives the next group, or the same one to leave it
 * alone, beside whatever else its caller needs to know. It may be shown the result of its own earlier decision.
 */
export async function changeGroup<Decision extends { group: Group }>(
  ctx: Context,
  ref: GroupRef,
  decide: (group: Group, attempt: number) => Decision | Promise<Decision>,
): Promise<Decision> {
  for (let attempt = 0; attempt < BUSY_ITEM_ATTEMPTS; attempt++) {
    await ctx.table.backOff(attempt);
    const stored = await readGroup(ctx.table, ref);
    const current = stored?.group ?? emptyGroup(ref);
    const decision = await decide(current, attempt);
    if (decision.group === current) return decision;
    if ((await writeGroup(ctx, stored, decision.group)) !== "lost") return decision;
  }
  throw groupContended(ref);
}
