// Reads the head of a group's line, and grants permits to it.

import type { Context } from "../../context.ts";
import type { Pointer } from "../../matching/backlog.store.ts";
import { parsePlace, placeKey } from "../../matching/backlog.store.ts";
import type { LaneHead, Parked, Scan } from "../../matching/lanes.ts";
import { PARKING_MS, readOn, scanHeads, unreadHead } from "../../matching/lanes.ts";
import { lineOf } from "../../tasks/address.rules.ts";
import { jobOf } from "../../tasks/jobs.rules.ts";
import type { Group, GroupRef } from "./group.rules.ts";
import { limitsOf, obstacleIn, roomIn, TURN_PRIORITY } from "./group.rules.ts";
import { groupKey } from "./group.store.ts";
import { grant, PERMITS_PER_WRITE, permitIdFor } from "./permits.rules.ts";

export interface Grants {
  group: Group;
  /** The tasks that have been given permits, as they were read. */
  granted: Parked[];
  scan?: Scan;
}

const readHead = (ctx: Context, ref: GroupRef, count: number) =>
  readOn(ctx, unreadHead(lineOf(ref), 0, "plain"), count);

export async function hasPointers(ctx: Context, ref: GroupRef): Promise<boolean> {
  return (await readHead(ctx, ref, 1)).pointers.length > 0;
}

/** Tasks that are still being written, or that have a permit and are still to leave, may yet need the line. */
function isEmpty({ heads, passedOver }: Scan): boolean {
  const isExhausted = heads.every(({ pointers, more }) => pointers.length === 0 && !more);
  return isExhausted && !passedOver.some(({ state }) => state === "coming" || state === "parked");
}

/** In an ordered group, nobody passes a task that is still being written. Its writer may have died, so a timer is set. */
function mustWait(ctx: Context, group: Group, { passedOver }: Scan, { place }: Pointer): boolean {
  if (!limitsOf(group).ordered) return false;
  const ahead = passedOver.find(
    ({ state, pointer }) => state === "coming" && placeKey(pointer.place) < placeKey(place),
  );
  if (ahead) ctx.wakeups.remind(groupKey(group), Math.ceil(ahead.pointer.since + PARKING_MS + 1));
  return ahead !== undefined;
}

/** A task that went to the front for a turn which then passed to another job must not hide that job's tasks. */
function hasLostItsTurn({ turn }: Group, { task }: Parked): boolean {
  const isAtFront = parsePlace(task.status.pointer.place).priority === TURN_PRIORITY;
  return isAtFront && turn !== undefined && turn !== jobOf(task);
}

/** Grants permits to the head of the line, as far as the group allows, or closes the line if it is empty. */
export async function grantToHead(ctx: Context, current: Group): Promise<Grants> {
  const count = Math.max(1, Math.min(PERMITS_PER_WRITE, roomIn(current, ctx.now())));
  const firstFew = (heads: readonly LaneHead[]) => heads.flatMap(({ pointers }) => pointers).slice(0, count);
  const mayBeNext = (found: Parked) => !current.permits.has(permitIdFor(found)) && !hasLostItsTurn(current, found);
  const scan = await scanHeads(ctx, [await readHead(ctx, current, count + 1)], firstFew, mayBeNext);
  const now = Math.floor(ctx.now());
  if (isEmpty(scan)) return { group: { ...current, openedAt: undefined, closedAt: now }, granted: [], scan };

  let group = current;
  const granted: Parked[] = [];
  for (const pointer of firstFew(scan.heads)) {
    const found = scan.startable.get(pointer);
    if (!found || obstacleIn(group, found.task, now) || mustWait(ctx, group, scan, pointer)) break;
    group = grant(group, permitIdFor(found), found.task, now);
    granted.push(found);
  }
  return { group, granted, scan };
}
