// Reads the head of a group's line, and grants permits to it.

import type { Context } from "../../context.ts";
import { type Pointer, placeKey } from "../../matching/backlog.store.ts";
import { type LaneHead, type Parked, readOn, type Scan, scanHeads, unreadHead } from "../../matching/lanes.ts";
import { SECOND } from "../../protocol/limits.ts";
import { type Group, type GroupRef, grant, limitsOf, lineOf, obstacleIn } from "./group.rules.ts";
import { newPermitId } from "./permits.rules.ts";
import { readLatestPermits } from "./permits.store.ts";

/** For this long after its grant, a task's pointer is passed over without reading the task. */
const PLACING_MS = SECOND / 4;

export interface Grant {
  found: Parked;
  permitId: string;
}

const readHead = (ctx: Context, ref: GroupRef, count: number) =>
  readOn(ctx, unreadHead(lineOf(ref), 0, "plain"), count);

export async function hasPointers(ctx: Context, ref: GroupRef): Promise<boolean> {
  return (await readHead(ctx, ref, 1)).pointers.length > 0;
}

/** Reads the first `count` tasks of the line that have no permit. One that has keeps its pointer until it is placed. */
async function readLine(ctx: Context, group: Group, count: number) {
  const granted = (await readLatestPermits(ctx.table, group)).filter(({ slot }) => !slot);
  const fresh = granted.filter(({ grantedAt }) => ctx.now() - grantedAt < PLACING_MS);
  const isLeaving = ({ id, since }: Pointer) =>
    fresh.some(({ taskId, grantedAt }) => taskId === id && since < grantedAt);
  const isWaiting = ({ task, stored }: Parked) =>
    !granted.some(({ taskId, from }) => taskId === task.id && from === stored?.rev);

  const head = await readHead(ctx, group, fresh.length + count + 1);
  const pointers = head.pointers.filter((pointer) => !isLeaving(pointer));
  const firstFew = (heads: readonly LaneHead[]) => heads.flatMap((lane) => lane.pointers).slice(0, count);
  const scan = await scanHeads(ctx, [{ ...head, pointers }], firstFew, isWaiting);

  // Tasks that are still being written or placed may yet need the line.
  const hasUnsettled = scan.passedOver.some(({ state }) => state === "coming" || state === "parked");
  const isExhausted = scan.heads.every((lane) => lane.pointers.length === 0 && !lane.more);
  return { scan, isEmpty: isExhausted && !hasUnsettled && !head.pointers.some(isLeaving) };
}

/** Grants up to `count` permits to the head of the line, as far as the group allows. */
export async function grantToHead(
  ctx: Context,
  current: Group,
  count: number,
): Promise<{ group: Group; grants: Grant[]; scan: Scan; isEmpty: boolean }> {
  const { scan, isEmpty } = await readLine(ctx, current, count);
  const now = Math.floor(ctx.now());
  const coming = scan.passedOver
    .filter(({ state }) => state === "coming")
    .map(({ pointer }) => placeKey(pointer.place));
  let group = current;
  const grants: Grant[] = [];
  for (const pointer of scan.heads.flatMap(({ pointers }) => pointers).slice(0, count)) {
    const found = scan.startable.get(pointer);
    const wouldOvertake = limitsOf(group).ordered && coming.some((place) => place < placeKey(pointer.place));
    if (!found || wouldOvertake || obstacleIn(group, found.task, now)) break;
    const permitId = newPermitId(group, ctx.random);
    group = grant(group, found.task, permitId, { taskId: found.task.id, grantedAt: now, from: found.stored?.rev });
    grants.push({ found, permitId });
  }
  return { group, grants, scan, isEmpty };
}
