// Settling a group frees the permits that are done with, and grants what is free to the head of its line.

import type { Context } from "../../context.ts";
import type { Effect, EffectOf } from "../../effects/effect.ts";
import { removeDead, type Scan } from "../../matching/lanes.ts";
import { changeTasks } from "../../matching/transitions.ts";
import { randomId } from "../../protocol/ids.ts";
import { SECOND } from "../../protocol/limits.ts";
import { BUSY_ITEM_ATTEMPTS } from "../../table/outbox.ts";
import type { Draft } from "../../tasks/task.rules.ts";
import {
  canBeRemoved,
  emptyGroup,
  type Group,
  type GroupRef,
  hasOtherSettler,
  hasRoomForLine,
  roomIn,
  withLimitsOf,
  withPermit,
  withWakeUp,
} from "./group.rules.ts";
import { groupContended, groupKey, readGroup, type StoredGroup } from "./group.store.ts";
import { type Grant, grantToHead, hasPointers } from "./head.ts";
import { countHeld, type HeldPermit, PERMITS_PER_WRITE, withoutPermits } from "./permits.rules.ts";
import { findPermits, grantsMade, removeSpentPages } from "./permits.store.ts";
import { free, freeUnused, isTurnOver } from "./permits.ts";
import { writeGroup } from "./writes.ts";

type Request = EffectOf<"settleGroup">;

/** When to look again at a line whose head is still being written, in case its writer has died. */
const LOOK_AGAIN_MS = 35 * SECOND;
/** One write grants this many permits at the most. */
const MOST_AT_ONCE = PERMITS_PER_WRITE / 2;
/** Where no more permits than this are held, two tasks seldom end at the same moment. */
const FEW_PERMITS = 8;

/** What has to be done for a group, from all the requests about it. */
interface Occasion {
  /** Tasks that have just joined the line, which may have been closed before they were written. */
  joined: readonly Draft[];
  /** A timer has come, which may be that of the group's check or of its rate limit. */
  woken: boolean;
  isCheck: boolean;
}

interface Settlement {
  group: Group;
  grants: Grant[];
  scan?: Scan;
  /** Others may have left the line alone until this is written, so it must be looked at again if there is room then. */
  looksAgain: boolean;
}

/** The group without what has had its time: its turn, its check, its book, and the wake-up of its rate limit. */
async function withoutSpent(ctx: Context, current: Group, { woken, isCheck }: Occasion): Promise<Group> {
  let group = current;
  const { turn, bucket } = group;
  const isUnheld = countHeld(group) === 0;
  if (turn !== undefined && isUnheld && (await isTurnOver(ctx, group, turn))) group = { ...group, turn: undefined };
  if (isCheck) group = { ...group, checkAt: undefined };
  if (isCheck && isUnheld && group.book) {
    await removeSpentPages(ctx.table, group);
    group = { ...group, book: undefined };
  }
  if (woken && bucket?.wakeAt !== undefined && bucket.wakeAt <= ctx.now()) {
    group = { ...group, bucket: { ...bucket, wakeAt: undefined } };
  }
  return group;
}

/** Decides on the one write that frees `handedOver`, makes the grants, and opens or closes the line. */
async function decide(
  ctx: Context,
  current: Group,
  handedOver: readonly HeldPermit[],
  occasion: Occasion,
): Promise<Settlement> {
  const { joined, isCheck } = occasion;
  let group = await withoutSpent(ctx, withoutPermits(current, handedOver), occasion);
  if (group.settler) group = { ...group, settler: undefined };
  const mayHaveTasks = joined.length > 0 || (isCheck && group.closedAt !== undefined);
  if (group.openedAt === undefined && mayHaveTasks && (await hasPointers(ctx, group))) {
    group = { ...withLimitsOf(group, joined), openedAt: ctx.now(), closedAt: undefined };
  }

  const isReliedOn = handedOver.length > 0 || current.settler !== undefined;
  const room = Math.min(MOST_AT_ONCE, roomIn(group, ctx.now()));
  if (group.openedAt === undefined || (room === 0 && !isCheck)) {
    return { group: withWakeUp(group, ctx.now()), grants: [], looksAgain: isReliedOn };
  }
  const { group: granted, grants, scan, isEmpty } = await grantToHead(ctx, group, Math.max(1, room));
  // A task may be joining at this moment. Its writer looks at the group afterwards, and so does the group's next check.
  group = isEmpty && !isReliedOn ? { ...granted, openedAt: undefined, closedAt: Math.floor(ctx.now()) } : granted;
  return { group: withWakeUp(group, ctx.now()), grants, scan, looksAgain: isReliedOn || grants.length > 0 };
}

/** Places the tasks that have been granted permits. One that has changed since it was read does not take its permit. */
async function placeGranted(ctx: Context, { group, grants }: Settlement): Promise<Effect[]> {
  const founds = grants.map(({ found }) => found);
  const { results, effects } = await changeTasks(ctx, founds, ({ stored }, index) => {
    const granted = grants[index];
    const isUnchanged = granted && stored?.rev === granted.found.stored?.rev;
    return isUnchanged ? withPermit(granted.found.task, group, granted.permitId, ctx.now()) : undefined;
  });
  const doubtful = results.filter(({ changed }) => !changed).map(({ found }) => found.ref.id);
  const { namespace, key } = group;
  return doubtful.length > 0 ? [...effects, { type: "settleGroup", group: { namespace, key }, doubtful }] : effects;
}

/** Does what follows a settlement's write. `again` says that there may be more to do at once. */
async function carryOut(ctx: Context, settlement: Settlement, { isCheck }: Occasion, again: boolean) {
  const { scan } = settlement;
  const { namespace, key } = settlement.group;
  const ref = { namespace, key };
  const effects = await placeGranted(ctx, settlement);
  if (scan) await removeDead(ctx, scan.passedOver);
  if (scan?.passedOver.some(({ state }) => state === "coming"))
    ctx.wakeups.due(groupKey(ref), ctx.now() + LOOK_AGAIN_MS);
  const isCutShort = scan?.complete === false;
  const next: Effect = { type: "settleGroup", group: ref, check: isCheck && isCutShort };
  return again || isCutShort ? [...effects, next] : effects;
}

/** Settles a group as it was read. Where another writer came first, it gives the group as it is now. */
async function trySettling(
  ctx: Context,
  ref: GroupRef,
  stored: StoredGroup | undefined,
  handedOver: readonly HeldPermit[],
  occasion: Occasion,
): Promise<{ effects: Effect[] } | { lostTo: StoredGroup | undefined }> {
  const current = stored?.group ?? emptyGroup(ref);
  const settlement = await decide(ctx, current, handedOver, occasion);
  const needsWrite = settlement.group !== current || (stored !== undefined && canBeRemoved(current, ctx.now()));
  const saved = needsWrite ? await writeGroup(ctx, stored, settlement.group) : stored;
  if (saved !== "lost") {
    const again = settlement.looksAgain && saved !== undefined && hasRoomForLine(saved.group, ctx.now());
    return { effects: await carryOut(ctx, settlement, occasion, again) };
  }

  const lostTo = await readGroup(ctx.table, ref);
  // The refusal may be that of a resend, whose grants are then there to be used.
  const ids = settlement.grants.map(({ permitId }) => permitId);
  const made = await grantsMade(ctx.table, lostTo?.group ?? emptyGroup(ref), ids);
  const grants = settlement.grants.filter(({ permitId }) => made.has(permitId));
  return grants.length > 0 ? { effects: await carryOut(ctx, { ...settlement, grants }, occasion, true) } : { lostTo };
}

/** Whether freeing these permits leads to a write that can free them too, and that is not likely to lose. */
function canHandOver(group: Group, done: readonly HeldPermit[], now: number): boolean {
  const leadsToWrite = group.openedAt !== undefined || canBeRemoved(withoutPermits(group, done), now);
  return done.length > 0 && leadsToWrite && countHeld(group) <= FEW_PERMITS && !group.settler;
}

/** Settles one group, for all the requests about it. */
export async function settleGroup(ctx: Context, requests: [Request, ...Request[]]): Promise<Effect[]> {
  const ref = requests[0].group;
  const freed = [...new Set(requests.flatMap((request) => request.freed ?? []))];
  const doubtful = requests.flatMap((request) => request.doubtful ?? []);
  const joined = requests.flatMap((request) => request.joined ?? []);
  const woken = requests.some((request) => request.woken);
  const me = randomId(ctx.random, 8);

  let stored = await readGroup(ctx.table, ref);
  const isCheckDue = woken && (stored?.group.checkAt ?? Number.POSITIVE_INFINITY) <= ctx.now();
  const isCheck = isCheckDue || requests.some((request) => request.check);
  const occasion: Occasion = { joined, woken, isCheck };
  if (stored && isCheck) await removeSpentPages(ctx.table, stored.group);
  if (stored && (isCheck || doubtful.length > 0))
    stored = await freeUnused(ctx, stored, isCheck ? "all" : doubtful, me);

  let done = stored ? await findPermits(ctx.table, stored.group, freed) : [];
  if (stored && !isCheck && canHandOver(stored.group, done, ctx.now())) {
    const tried = await trySettling(ctx, ref, stored, done, occasion);
    if ("effects" in tried) return tried.effects;
    stored = tried.lostTo;
    done = stored ? await findPermits(ctx.table, stored.group, freed) : [];
  }
  stored = await free(ctx, stored, done, me);

  for (let attempt = 1; attempt <= BUSY_ITEM_ATTEMPTS; attempt++) {
    if (stored && !isCheck && !woken && hasOtherSettler(stored.group, me, ctx.now())) return [];
    const tried = await trySettling(ctx, ref, stored, [], occasion);
    if ("effects" in tried) return tried.effects;
    await ctx.table.backOff(attempt);
    stored = attempt > 1 ? await readGroup(ctx.table, ref) : tried.lostTo;
  }
  throw groupContended(ref);
}
