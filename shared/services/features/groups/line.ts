// Settling a group frees the permits that are done with, and grants what is free to the head of its line.
import { batches } from "../../../protocol/batches.ts";
import { randomId } from "../../../protocol/ids.ts";
import { SECOND } from "../../../protocol/limits.ts";
import {
  canBeRemoved,
  emptyGroup,
  type Group,
  type GroupRef,
  grant,
  limitsOf,
  lineOf,
  obstacleIn,
  roomIn,
  withLimitsOf,
  withPermit,
  withWakeUp,
} from "../../../rules/groups.ts";
import type { Draft } from "../../../rules/task.ts";
import { placeKey } from "../../../store/backlog.ts";
import {
  freePermits,
  groupContended,
  groupKey,
  PERMITS_PER_WRITE,
  readGroup,
  type StoredGroup,
  saveGroup,
} from "../../../store/groups.ts";
import type { Context } from "../../context.ts";
import {
  type LaneHead,
  type Parked,
  readOn,
  removeDead,
  type Scan,
  scanHeads,
  unreadHead,
} from "../../placement/lanes.ts";
import { changeTasks } from "../../placement/transitions.ts";
import type { Effect, EffectOf } from "../../writes/effect.ts";
import { BUSY_ITEM_ATTEMPTS } from "../../writes/outbox.ts";
import { isTurnOver, unusedPermits } from "./permits.ts";

type Request = EffectOf<"settleGroup">;

/** When to look again at a line whose head is still being written, in case its writer has died. */
const LOOK_AGAIN_MS = 35 * SECOND;
/** One write grants this many permits at the most, and frees as many. */
const MOST_AT_ONCE = PERMITS_PER_WRITE / 2;

/** What has to be done for a group, from all the requests about it. */
interface Occasion {
  ref: GroupRef;
  /** The tasks whose permits may be unused. */
  doubtful: readonly string[] | "all";
  /** Tasks that have just joined the line, which may have been closed before they were written. */
  joined: readonly Draft[];
  /** A timer has come, which may be that of the group's check or of its rate limit. */
  woken: boolean;
}

/** Reads the first `count` tasks of the line that have not been granted a permit already. */
async function readLine(ctx: Context, group: Group, count: number): Promise<Scan> {
  const unstarted = [...group.permits.values()].filter(({ slot }) => !slot);
  // A task keeps its pointer for a moment after the grant, until it has been placed.
  const granted = new Set(unstarted.map(({ taskId, from }) => `${taskId} ${from}`));
  const isWaiting = ({ task, stored }: Parked) => !granted.has(`${task.id} ${stored?.rev}`);
  const head = await readOn(ctx, unreadHead(lineOf(group), 0, "plain"), count + 1);
  const firstFew = (heads: readonly LaneHead[]) => heads.flatMap(({ pointers }) => pointers).slice(0, count);
  return scanHeads(ctx, [head], firstFew, isWaiting);
}

interface Settlement {
  group: Group;
  grants: { found: Parked; permitId: string }[];
  scan?: Scan;
  /** There may be more to do at once. */
  again: boolean;
}

/** The group without the permits and the turn that are done with. */
async function withoutUnused(ctx: Context, current: Group, { doubtful }: Occasion) {
  const unused = await unusedPermits(ctx, current, doubtful);
  const freed = unused.slice(0, MOST_AT_ONCE);
  let group = current;
  if (freed.length > 0)
    group = { ...group, permits: new Map([...group.permits].filter(([id]) => !freed.includes(id))) };
  const { turn } = group;
  if (turn !== undefined && group.permits.size === 0 && (await isTurnOver(ctx, group, turn))) {
    group = { ...group, turn: undefined };
  }
  return { group, again: unused.length > freed.length };
}

/** Grants permits to the head of the line, and closes the line if it is empty. */
function grantToHead(ctx: Context, current: Group, scan: Scan): Settlement {
  const now = Math.floor(ctx.now());
  const [head] = scan.heads;
  const coming = scan.passedOver
    .filter(({ state }) => state === "coming")
    .map(({ pointer }) => placeKey(pointer.place));
  let group = current;
  const grants: Settlement["grants"] = [];
  for (const pointer of head?.pointers ?? []) {
    const found = scan.startable.get(pointer);
    const wouldOvertake = limitsOf(group).ordered && coming.some((place) => place < placeKey(pointer.place));
    if (!found || grants.length === MOST_AT_ONCE || wouldOvertake || obstacleIn(group, found.task, now)) break;
    const permitId = randomId(ctx.random, 8);
    group = grant(group, found.task, permitId, { taskId: found.task.id, grantedAt: now, from: found.stored?.rev });
    grants.push({ found, permitId });
  }
  // The line stays open for tasks that are still being written or placed, since those may yet need it.
  const hasUnsettled = scan.passedOver.some(({ state }) => state === "coming" || state === "parked");
  const isEmpty = head?.pointers.length === 0 && !head.more && !hasUnsettled;
  // A task may be joining at this moment. Its writer looks at the group afterwards, and so does the group's next check.
  if (isEmpty) group = { ...group, openedAt: undefined, closedAt: now };
  return { group, grants, scan, again: !scan.complete || (grants.length > 0 && roomIn(group, now) > 0) };
}

async function hasPointers(ctx: Context, ref: GroupRef): Promise<boolean> {
  return (await readOn(ctx, unreadHead(lineOf(ref), 0, "plain"), 1)).pointers.length > 0;
}

async function decide(ctx: Context, current: Group, occasion: Occasion): Promise<Settlement> {
  const cleared = await withoutUnused(ctx, current, occasion);
  let { group } = cleared;
  const isChecked = occasion.doubtful === "all";
  const mayHaveTasks = occasion.joined.length > 0 || (isChecked && group.closedAt !== undefined);
  if (group.openedAt === undefined && mayHaveTasks && (await hasPointers(ctx, group))) {
    group = { ...withLimitsOf(group, occasion.joined), openedAt: ctx.now(), closedAt: undefined };
  }
  if (isChecked) group = { ...group, checkAt: undefined };
  const { bucket } = group;
  if (occasion.woken && bucket?.wakeAt !== undefined && bucket.wakeAt <= ctx.now()) {
    group = { ...group, bucket: { ...bucket, wakeAt: undefined } };
  }

  const room = Math.min(MOST_AT_ONCE, roomIn(group, ctx.now()));
  const looksAtLine = group.openedAt !== undefined && (room > 0 || isChecked);
  const settlement = looksAtLine
    ? grantToHead(ctx, group, await readLine(ctx, group, Math.max(1, room)))
    : { group, grants: [], again: false };
  return { ...settlement, group: withWakeUp(settlement.group, ctx.now()), again: settlement.again || cleared.again };
}

/** Places the tasks that have been granted permits. One that has changed since it was read does not take its permit. */
async function placeGranted(ctx: Context, { group, grants }: Settlement): Promise<Effect[]> {
  const founds = grants.map(({ found }) => found);
  const { results, effects } = await changeTasks(ctx, founds, ({ stored }, index) => {
    const granted = grants[index];
    const isUnchanged = granted && stored?.rev === granted.found.stored?.rev;
    return isUnchanged ? withPermit(granted.found.task, group, granted.permitId) : undefined;
  });
  const doubtful = results.filter(({ changed }) => !changed).map(({ found }) => found.ref.id);
  const { namespace, key } = group;
  return doubtful.length > 0 ? [...effects, { type: "settleGroup", group: { namespace, key }, doubtful }] : effects;
}

/** Does what follows a settlement's write. */
async function carryOut(ctx: Context, settlement: Settlement, { ref, doubtful }: Occasion): Promise<Effect[]> {
  const { scan } = settlement;
  const effects = await placeGranted(ctx, settlement);
  if (scan) await removeDead(ctx, scan.passedOver);
  if (scan?.passedOver.some(({ state }) => state === "coming"))
    ctx.wakeups.due(groupKey(ref), ctx.now() + LOOK_AGAIN_MS);
  const again: Effect = { type: "settleGroup", group: ref, ...(doubtful === "all" ? { check: true } : { doubtful }) };
  return settlement.again ? [...effects, again] : effects;
}

async function freeOrRead(ctx: Context, ref: GroupRef, freed: readonly string[], freer: string) {
  let stored: StoredGroup | undefined;
  for (const some of batches(freed, PERMITS_PER_WRITE)) stored = await freePermits(ctx.table, ref, some, freer);
  return freed.length > 0 ? stored : readGroup(ctx.table, ref);
}

/** Settles one group, for all the requests about it. */
export async function settleGroup(ctx: Context, requests: [Request, ...Request[]]): Promise<Effect[]> {
  const ref = requests[0].group;
  const freed = [...new Set(requests.flatMap((request) => request.freed ?? []))];
  const woken = requests.some((request) => request.woken);
  const joined = requests.flatMap((request) => request.joined ?? []);
  const named = requests.flatMap((request) => request.doubtful ?? []);
  const me = randomId(ctx.random, 8);

  let stored = await freeOrRead(ctx, ref, freed, me);
  for (let attempt = 1; attempt <= BUSY_ITEM_ATTEMPTS; attempt++) {
    const current = stored?.group ?? emptyGroup(ref);
    const isCheckDue = woken && (current.checkAt ?? Number.POSITIVE_INFINITY) <= ctx.now();
    const isFullCheck = isCheckDue || requests.some((request) => request.check);
    const occasion: Occasion = { ref, doubtful: isFullCheck ? "all" : named, joined, woken };
    const settlement = await decide(ctx, current, occasion);
    const needsWrite = settlement.group !== current || (stored !== undefined && canBeRemoved(current, ctx.now()));
    if (!needsWrite || (await saveGroup(ctx.table, stored, settlement.group, ctx.random)) !== "lost") {
      return carryOut(ctx, settlement, occasion);
    }

    await ctx.table.backOff(attempt);
    const lastFreer = stored?.lastFreer;
    stored = await readGroup(ctx.table, ref);
    // The refusal may be that of a resend, whose grants are then there to be used.
    const granted = settlement.grants.filter(({ permitId }) => stored?.group.permits.has(permitId));
    if (granted.length > 0) return carryOut(ctx, { ...settlement, grants: granted, again: true }, occasion);
    // Whoever has freed a permit since has seen all that this request brought, and grants for both.
    const onlyFreed = !isFullCheck && !woken && named.length === 0 && stored?.group.openedAt !== undefined;
    if (onlyFreed && stored?.lastFreer !== lastFreer) return [];
  }
  throw groupContended(ref);
}
