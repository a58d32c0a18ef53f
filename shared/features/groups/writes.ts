// Changes a group, and sends the timers that the change calls for.

import type { Context } from "../../context.ts";
import { quote } from "../../protocol/text.ts";
import type { Lost } from "../../table/table.ts";
import { LOST } from "../../table/table.ts";
import type { Group, GroupRef } from "./group.rules.ts";
import { canBeRemoved, hasHadLine, nextGroupCheck } from "./group.rules.ts";
import type { StoredGroup } from "./group.store.ts";
import { groupKey, readGroup, removeGroup, storeGroup } from "./group.store.ts";

/** Stores a group, or removes it once it has nothing to say. Gives it as it then is. */
export function saveGroup(ctx: Context, previous: StoredGroup, next: Group): Promise<StoredGroup | Lost> {
  if (canBeRemoved(next, ctx.now())) return removeGroup(ctx.table, previous);
  const group = { ...next, checkAt: next.checkAt ?? nextGroupCheck(next, ctx.now()) };

  // The timers come first, since a write that fails may have been applied, and a needless timer does no harm.
  const checkTimeOf = (one: Group) => (hasHadLine(one) ? one.checkAt : undefined);
  const wakeAt = group.bucket?.wakeAt;
  if (checkTimeOf(group) !== checkTimeOf(previous.group)) ctx.wakeups.due(groupKey(group), checkTimeOf(group));
  if (wakeAt !== undefined && wakeAt !== previous.group.bucket?.wakeAt) ctx.wakeups.remind(groupKey(group), wakeAt);
  return storeGroup(ctx.table, previous, group);
}

export const nameOfGroup = ({ key }: GroupRef): string => `The group ${quote(key)}`;

/**
 * Replaces a group by the one in `decide`'s answer, which may say more for its caller. The same group leaves it alone.
 * That answer is given back with the group as it then is. `decide` may be shown the result of its own earlier decision.
 */
export function changeGroup<Decision extends { group: Group }>(
  ctx: Context,
  ref: GroupRef,
  decide: (group: Group) => Decision,
): Promise<Decision & StoredGroup> {
  return ctx.table.untilHeld(nameOfGroup(ref), async () => {
    const stored = await readGroup(ctx.table, ref);
    const decision = decide(stored.group);
    if (decision.group === stored.group) return { ...decision, ...stored };
    const saved = await saveGroup(ctx, stored, decision.group);
    return saved === LOST ? LOST : { ...decision, ...saved };
  });
}
