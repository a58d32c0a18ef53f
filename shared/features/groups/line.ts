// Advancing a group's line frees the permits that are spent, and grants what is free to the head of the line. Whoever
// frees a permit does that, and so does whoever puts a task in the line, so that the two cannot miss each other.

import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import type { Handler } from "../../effects/handler.ts";
import { AT_ONCE } from "../../effects/wakeups.ts";
import { removeDead } from "../../matching/lanes.ts";
import { changeTasks } from "../../matching/transitions.ts";
import { batches } from "../../protocol/batches.ts";
import { present } from "../../protocol/collections.ts";
import type { Lost } from "../../table/table.ts";
import { LOST } from "../../table/table.ts";
import type { Waker } from "../../table/timers.ts";
import type { Draft } from "../../tasks/task.rules.ts";
import type { Group, GroupRef } from "./group.rules.ts";
import {
  canBeRemoved,
  groupId,
  hasHadLine,
  hasRoomForLine,
  withLimitsOf,
  withOpenLine,
  withWakeUp,
} from "./group.rules.ts";
import type { StoredGroup } from "./group.store.ts";
import { groupKey, groupRefOf, readGroup } from "./group.store.ts";
import type { Grants } from "./head.ts";
import { grantToHead, hasPointers } from "./head.ts";
import type { AdvanceLine } from "./permits.rules.ts";
import {
  advancing,
  isSamePermit,
  PERMITS_PER_WRITE,
  permitIdFor,
  withoutPermits,
  withPermit,
} from "./permits.rules.ts";
import { findSpent, isTurnOver } from "./permits.ts";
import { changeGroup, nameOfGroup, saveGroup } from "./writes.ts";

/** Why a line is being advanced, from all the requests about it. */
interface Occasion {
  joined: readonly Draft[];
  timers: readonly number[];
  isCheck: boolean;
}

/** The group without what has had its time: its turn, its check, and the wake-up of its rate limit. */
async function withoutLapsed(ctx: Context, current: Group, { timers }: Occasion): Promise<Group> {
  const { turn, checkAt, bucket, permits } = current;
  const hasCome = (time?: number) => time !== undefined && timers.some((at) => at === time || time <= ctx.now());
  let group = current;
  if (turn !== undefined && permits.size === 0 && (await isTurnOver(ctx, group, turn)))
    group = { ...group, turn: undefined };
  if (hasCome(checkAt)) group = { ...group, checkAt: undefined };
  if (bucket && hasCome(bucket.wakeAt)) group = { ...group, bucket: { ...bucket, wakeAt: undefined } };
  return group;
}

/** Decides on the one write that opens or closes the line and makes the grants. */
async function decide(ctx: Context, current: Group, occasion: Occasion): Promise<Grants> {
  const { joined, isCheck } = occasion;
  let group = await withoutLapsed(ctx, current, occasion);
  // The line may have been closed while a task was joining it.
  const mayHaveTasks = joined.length > 0 || (isCheck && hasHadLine(group));
  if (group.openedAt === undefined && mayHaveTasks && (await hasPointers(ctx, group))) {
    group = withOpenLine(withLimitsOf(group, joined), ctx.now());
  }

  const isWorthReading = hasRoomForLine(group, ctx.now()) || (isCheck && group.openedAt !== undefined);
  const grants = isWorthReading ? await grantToHead(ctx, group) : { group, granted: [] };
  return { ...grants, group: withWakeUp(grants.group, ctx.now()) };
}

/** Writes the tasks with their permits. One that has changed since it was read does not take its permit. */
async function admit(ctx: Context, { group, granted }: Grants): Promise<Effect[]> {
  const { results, effects } = await changeTasks(ctx, granted, (found, index) => {
    const isUnchanged = found.stored?.rev === granted[index]?.stored?.rev;
    return isUnchanged && found.task ? withPermit(found.task, group, permitIdFor(found)) : undefined;
  });
  const doubtful = results.filter(({ changed }) => !changed).map(({ found }) => found.ref.id);
  return doubtful.length > 0 ? [...effects, advancing(group, { doubtful })] : effects;
}

/**
 * A refusal may be that of a resend, whose grants are then there to be used. Gives the group as it is, if so. Another writer
 * may have made one of the same grants in the same millisecond, so every change to the permits must be there.
 */
async function findApplied(ctx: Context, before: Group, { group, granted }: Grants): Promise<StoredGroup | Lost> {
  if (granted.length === 0) return LOST;
  const stored = await readGroup(ctx.table, group);
  const { permits } = stored.group;
  const hasGrants = granted.map(permitIdFor).every((id) => isSamePermit(permits.get(id), group.permits.get(id)));
  const hasFreed = [...before.permits.keys()].every((id) => group.permits.has(id) || !permits.has(id));
  return hasGrants && hasFreed ? stored : LOST;
}

/**
 * Looks at the line after a write. A task that joined it just before may have found no room, or have found the line
 * open, and left it at that.
 */
async function lookAgain(ctx: Context, before: Group, after: Group): Promise<Effect[]> {
  const hasClosed = before.openedAt !== undefined && after.openedAt === undefined;
  if (hasClosed && (await hasPointers(ctx, after))) return [advancing(after, { timer: AT_ONCE })];
  return hasRoomForLine(after, ctx.now()) ? [advancing(after)] : [];
}

/** Frees `spent` and advances the line, by one write. */
async function tryAdvancing(ctx: Context, stored: StoredGroup, spent: Group["permits"], occasion: Occasion) {
  const grants = await decide(ctx, withoutPermits(stored.group, spent), occasion);
  const needsWrite =
    grants.group !== stored.group || (stored.rev !== undefined && canBeRemoved(stored.group, ctx.now()));
  const written = needsWrite ? await saveGroup(ctx, stored, grants.group) : stored;
  const saved = written === LOST ? await findApplied(ctx, stored.group, grants) : written;
  if (saved === LOST) return LOST;

  const effects = await admit(ctx, grants);
  await removeDead(ctx, grants.scan?.passedOver ?? []);
  if (grants.scan?.complete === false) return [...effects, advancing(saved.group, { timer: AT_ONCE })];
  return needsWrite ? [...effects, ...(await lookAgain(ctx, stored.group, saved.group))] : effects;
}

/** Frees permits by writes of their own, which no grant makes lose, and gives the group as it then is. */
async function free(ctx: Context, ref: GroupRef, spent: Group["permits"]): Promise<StoredGroup> {
  let stored: StoredGroup | undefined;
  for (const some of batches([...spent], PERMITS_PER_WRITE)) {
    stored = await changeGroup(ctx, ref, (group) => ({ group: withoutPermits(group, new Map(some)) }));
  }
  return stored ?? readGroup(ctx.table, ref);
}

async function advanceLine(ctx: Context, requests: [AdvanceLine, ...AdvanceLine[]]): Promise<Effect[]> {
  const ref = requests[0].group;
  const first = await readGroup(ctx.table, ref);
  const timers = requests.map(({ timer }) => timer).filter(present);
  const isCheck = timers.some((at) => at !== first.group.bucket?.wakeAt);
  const occasion = { joined: requests.flatMap(({ joined }) => joined ?? []), timers, isCheck };
  const spent = await findSpent(ctx, first.group, requests, isCheck);

  // One write usually does it all. After a loss the freeing goes first, so that whoever wins next can grant those too.
  return ctx.table.untilHeld(nameOfGroup(ref), async (losses) => {
    if (losses === 0 && spent.size <= PERMITS_PER_WRITE) return tryAdvancing(ctx, first, spent, occasion);
    const stored = await free(ctx, ref, spent);
    spent.clear();
    return tryAdvancing(ctx, stored, spent, occasion);
  });
}

export const ADVANCE_LINE: Handler<"advanceLine"> = {
  stage: "permits",
  does: "advance a group's line",
  keyOf: ({ group }) => groupId(group),
  run: advanceLine,
  defer: (ctx, { group }) => ctx.wakeups.recheck(groupKey(group)),
};

/** A group has several timers, and advancing its line does no harm, so that is done whichever has come. */
export const wakeGroups: Waker = async (_, timers) =>
  timers.map(({ key, at }) => advancing(groupRefOf(key), { timer: at }));
