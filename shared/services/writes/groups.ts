import { emptyGroup, type Group, type GroupRef } from "../../rules/groups.ts";
import { groupContended, readGroup, saveGroup } from "../../store/groups.ts";
import type { Context } from "../context.ts";
import { BUSY_ITEM_ATTEMPTS } from "./outbox.ts";

/**
 * Reads a group, decides and writes, until the write holds. `decide` gives the next group, or the same one to leave it
 * alone, beside whatever else its caller needs to know. It may be shown the result of its own earlier decision.
 */
export async function changeGroup<Decision extends { group: Group }>(
  ctx: Context,
  ref: GroupRef,
  decide: (group: Group, attempt: number) => Decision,
): Promise<Decision> {
  for (let attempt = 0; attempt < BUSY_ITEM_ATTEMPTS; attempt++) {
    await ctx.table.backOff(attempt);
    const stored = await readGroup(ctx.table, ref);
    const current = stored?.group ?? emptyGroup(ref);
    const decision = decide(current, attempt);
    if (decision.group === current) return decision;
    if ((await saveGroup(ctx.table, stored, decision.group, ctx.random)) !== "lost") return decision;
  }
  throw groupContended(ref);
}
