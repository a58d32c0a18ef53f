// Reads the heads of a backlog's lanes, and sorts the tasks that are really parked there from the pointers that are not.

import type { Context } from "../context.ts";
import { inParallel } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import { upTo } from "../protocol/collections.ts";
import { SECOND } from "../protocol/limits.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { isIn, type Task, type TaskIn } from "../tasks/task.rules.ts";
import { type Found, fenceTask, findTasks } from "../tasks/task.store.ts";
import type { Address } from "./address.rules.ts";
import type { Lane } from "./backlog.rules.ts";
import { afterPointer, inLane, type Pointer, placeKey, readPointers, removePointersOf } from "./backlog.store.ts";
import type { Head } from "./plan.rules.ts";

/** A parker that has not written its task by then is taken for dead. */
export const PARKING_MS = 30 * SECOND;
/** For this long, a task that is on its way holds back the rest of its batch, which keeps a batch in order. */
const BATCH_ORDER_MS = 2 * SECOND;
/** Where pointers turn out to be of no use, this many times as many are looked at next, up to a page. */
const LOOK_AHEAD_FACTOR = 8;
const LARGEST_PAGE = 1000;
/** A scan stops once it has this many pointers to clear away, so that the next one starts further on. */
const MOST_DEAD = 2000;
/** Clearing goes in steps of this many, between which the time left is checked. */
export const CLEARED_AT_ONCE = 128;

export type Parked = Found & { task: TaskIn<"parked"> };

export function holdsPlace(task: Task | undefined, pointer: Pointer): task is TaskIn<"parked"> {
  return isIn(task, "parked") && task.status.pointer.place === placeKey(pointer.place);
}

/** A pointer, and what its task says of it. */
export type Inspected =
  | { state: "parked"; pointer: Pointer; found: Parked }
  /** Its parker has yet to write the task. */
  | { state: "coming"; pointer: Pointer; found: Found }
  /** Its parker has had long enough. The pointer can go once the task is fenced. */
  | { state: "abandoned"; pointer: Pointer; found: Found }
  /** Its task has moved on. */
  | { state: "stale"; pointer: Pointer; found: Found };

export async function inspect(ctx: Context, pointers: readonly Pointer[]): Promise<Inspected[]> {
  const refs = pointers.map(({ address, id }) => ({ namespace: address.namespace, id }));
  const founds = await findTasks(ctx.table, refs);
  return founds.map((found, index): Inspected => {
    const pointer = pointers[index] as Pointer;
    if (holdsPlace(found.task, pointer)) return { state: "parked", pointer, found: { ...found, task: found.task } };
    if (found.stored?.rev !== pointer.from) return { state: "stale", pointer, found };
    return { state: ctx.now() - pointer.since > PARKING_MS ? "abandoned" : "coming", pointer, found };
  });
}

const isDead = ({ state }: Inspected) => state === "stale" || state === "abandoned";

/** Removes the pointers that no task can come to rely on, for as long as there is time, and at least some. */
export async function removeDead(ctx: Context, inspected: readonly Inspected[]): Promise<void> {
  for (const batch of batches(inspected.filter(isDead), CLEARED_AT_ONCE)) {
    const safe = await inParallel(batch, async ({ state, found }) => state === "stale" || fenceTask(ctx.table, found));
    const removable = batch.filter((_, index) => safe[index]);
    await removePointersOf(ctx.table, removable);
    if (!ctx.hasTime()) return;
  }
}

/** The first pointers of one lane of one partition of an address. */
export interface LaneHead extends Head<Pointer> {
  address: AddressRef;
  partition: number;
  lane: Lane;
  /** The last pointer that was read, whether or not it is still among `pointers`. */
  last?: Pointer;
}

export function unreadHead(address: AddressRef, partition: number, lane: Lane): LaneHead {
  return { address, partition, lane, pointers: [], more: true };
}

/** The head with up to `limit` more pointers. */
export async function readOn(ctx: Context, head: LaneHead, limit: number): Promise<LaneHead> {
  const span = { ...inLane(head.lane), ...(head.last && afterPointer(head.last)), limit };
  const page = await readPointers(ctx.table, head.address, head.partition, span);
  return {
    ...head,
    pointers: [...head.pointers, ...page],
    last: page.at(-1) ?? head.last,
    more: page.length === limit,
  };
}

export interface Scan {
  /** The heads without the pointers that were passed over. */
  heads: LaneHead[];
  /** The tasks that can start. If the scan is complete, every pointer that was chosen last is among them. */
  startable: Map<Pointer, Parked>;
  passedOver: Inspected[];
  /** False where it stopped for want of time, or with much to clear away. */
  complete: boolean;
}

/** Whether a pointer has to wait for an earlier one of its batch, whose task is about to be written. */
function waitsForBatch(passedOver: readonly Inspected[], now: number): (pointer: Pointer) => boolean {
  const firstComing = new Map<string, number>();
  for (const { state, pointer } of passedOver) {
    const { batch, index } = pointer.place.arrival;
    const isRecent = state === "coming" && now - pointer.since < BATCH_ORDER_MS;
    if (isRecent) firstComing.set(batch, Math.min(index, firstComing.get(batch) ?? index));
  }
  return ({ place: { arrival } }) => arrival.index > (firstComing.get(arrival.batch) ?? Number.POSITIVE_INFINITY);
}

/** Drops pointers from a head, and reads on until it has `wanted` again or the lane ends. */
async function refill(ctx: Context, head: LaneHead, drop: (pointer: Pointer) => boolean, wanted: number) {
  let current = head;
  for (let limit = wanted; ; limit = Math.min(LARGEST_PAGE, limit * LOOK_AHEAD_FACTOR)) {
    current = { ...current, pointers: current.pointers.filter((pointer) => !drop(pointer)) };
    if (!current.more || current.pointers.length >= head.pointers.length) return current;
    current = await readOn(ctx, current, limit);
  }
}

/**
 * Has `choose` pick pointers from the heads until all that it picks are of tasks that can start. Usually only the picked
 * tasks are read. A run of useless pointers is crossed in growing strides, so that it costs few calls in series.
 */
export async function scanHeads(
  ctx: Context,
  firstHeads: readonly LaneHead[],
  choose: (heads: readonly LaneHead[]) => Pointer[],
  canStart: (found: Parked) => boolean = () => true,
): Promise<Scan> {
  let heads = [...firstHeads];
  let ahead: Pointer[] = [];
  const startable = new Map<Pointer, Parked>();
  const passedOver: Inspected[] = [];
  for (;;) {
    const chosen = choose(heads).filter((pointer) => !startable.has(pointer));
    if (chosen.length === 0) return { heads, startable, passedOver, complete: true };
    const toClear = passedOver.filter(({ state }) => state !== "coming").length;
    if (toClear >= MOST_DEAD || (passedOver.length > 0 && !ctx.hasTime(6))) {
      return { heads, startable, passedOver, complete: false };
    }

    const useless = new Set<Pointer>();
    for (const inspected of await inspect(ctx, [...new Set([...chosen, ...ahead])])) {
      if (inspected.state === "parked" && canStart(inspected.found)) {
        startable.set(inspected.pointer, inspected.found);
      } else {
        useless.add(inspected.pointer);
        passedOver.push(inspected);
      }
    }
    const waits = waitsForBatch(passedOver, ctx.now());
    const drop = (pointer: Pointer) => useless.has(pointer) || waits(pointer);
    const stride = Math.min(LARGEST_PAGE, useless.size * LOOK_AHEAD_FACTOR);
    const struck = heads.map((head) => head.pointers.some(drop));
    heads = await inParallel(heads, async (head, index) => (struck[index] ? refill(ctx, head, drop, stride) : head));
    const unknown = (head: LaneHead) => head.pointers.filter((pointer) => !startable.has(pointer)).slice(0, stride);
    ahead = heads.filter((_, index) => struck[index]).flatMap(unknown);
  }
}

const firstPointer = (heads: readonly LaneHead[]) => heads.flatMap(({ pointers }) => pointers).slice(0, 1);

/** Whether any task is really parked at an address. Where that could not be found out in one scan, the answer is yes. */
export async function hasWaiting(ctx: Context, address: Address): Promise<boolean> {
  const unread = upTo(address.partitions).flatMap((partition) =>
    address.lanes.map((lane) => unreadHead(address, partition, lane)),
  );
  const heads = await inParallel(unread, (head) => readOn(ctx, head, 1));
  const scan = await scanHeads(ctx, heads, firstPointer);
  await removeDead(ctx, scan.passedOver);
  return firstPointer(scan.heads).length > 0;
}
