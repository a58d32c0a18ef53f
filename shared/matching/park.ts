import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { MOST_COMPARED } from "../features/requirements/comparison.ts";
import { roundAddress } from "../features/requirements/rounding.rules.ts";
import { inParallel, together } from "../parallel.ts";
import { groupBy, present } from "../protocol/collections.ts";
import { randomId } from "../protocol/ids.ts";
import { sortable } from "../table/keys.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { addressId, addressOf, queueId, requirementId } from "../tasks/address.rules.ts";
import { avoidanceEnd, hasOneAttempt } from "../tasks/attempts.rules.ts";
import type { StatusOf } from "../tasks/task.rules.ts";
import { avoidedBy, type Draft, isIn, isReturning } from "../tasks/task.rules.ts";
import { allWritten, type Change, type Written, writeTask } from "../tasks/writes.ts";
import { newWish } from "../workers/warmth.rules.ts";
import { isOpenFor } from "./address.rules.ts";
import type { Place } from "./backlog.rules.ts";
import { laneOf, priorityOf, SAMPLE_EVERY } from "./backlog.rules.ts";
import { type Pointer, parsePlace, placeKey, putPointers, removePointersOf } from "./backlog.store.ts";
import { fairnessStamps } from "./fairness.ts";
import { holdsPlace } from "./lanes.ts";
import { pausedFor } from "./queue.rules.ts";
import { addressIn, type QueueView } from "./queues.store.ts";
import { type Opening, openAddress } from "./queues.ts";
import { firstCheck, parkedClocks } from "./waiting.rules.ts";

interface Parking {
  change: Change;
  task: Draft;
  pointer: Pointer;
}

/** Begins a pointer for each task, and gives it an arrival behind those that this container has parked before. */
export function arriving(ctx: Context, changes: readonly Change[]) {
  const since = ctx.now();
  const { memory, random } = ctx;
  memory.lastArrival = Math.max(Math.floor(since), memory.lastArrival + 1);
  const batch = randomId(random, BATCH_LENGTH);
  return changes.map((change, index) => {
    const rank = random() * SAMPLE_EVERY < 1 ? random() : undefined;
    const begun = { id: change.next.id, since, from: change.found.stored?.rev, rank };
    return { change, begun, arrival: { time: memory.lastArrival, batch, index } };
  });
}

/** Each task's own address or, once the queue has had more requirements than a pass compares, a rounded one. */
function addressesFor(ctx: Context, view: QueueView, changes: readonly Change[]): AddressRef[] {
  const own = changes.map(({ next }) => addressOf(next));
  const isCrowded = new Set([...view.openRequirements, ...own.map(requirementId).filter(present)]).size > MOST_COMPARED;
  // Kinds that are out of date do no harm, since the address's review then finds it outgrown.
  const kinds = ctx.memory.kinds.get(queueId(view))?.kinds ?? [];
  return own.map((address) => {
    const rounded = roundAddress(address, kinds);
    const id = (rounded && requirementId(rounded)) ?? "";
    // A backlog that comes and goes would otherwise begin with addresses of its own each time.
    const isInUse = view.openRequirements.includes(id) || ctx.memory.requirements.has(id);
    if (!rounded || !(isCrowded || isInUse)) return address;
    ctx.memory.requirements.set(id, rounded);
    return rounded;
  });
}

const BATCH_LENGTH = 8;
const INDEX_DIGITS = 3;

/**
 * A task that goes from one backlog to another sorts as it did. Its place must still be new, so that its old pointer is
 * stale. So its old index joins the name of its old batch, and the new batch ends that name.
 */
function arrivalAfter({ pointer }: StatusOf<"parked">, fresh: Place["arrival"]): Place["arrival"] {
  const { time, batch, index } = parsePlace(pointer.place).arrival;
  const order = (batch + sortable(index, INDEX_DIGITS)).slice(0, BATCH_LENGTH + INDEX_DIGITS);
  return { time, batch: order + fresh.batch, index: 0 };
}

function newParkings(ctx: Context, view: QueueView, changes: Change[]): Parking[] {
  const addresses = addressesFor(ctx, view, changes);
  return arriving(ctx, changes).map(({ change, begun, arrival }, index) => {
    const task = change.next;
    const avoid = avoidedBy(task);
    const { task: before } = change.found;
    const earlier = isIn(before, "parked") && !before.status.forGroup ? before.status : undefined;
    // A retry keeps its age, so that it soon shows whether the worker that it failed on is to blame.
    const time = isReturning(task) || avoid ? Math.floor(task.createdAt) : arrival.time;
    const place = {
      lane: laneOf(task),
      priority: priorityOf(task),
      stamp: 0,
      arrival: earlier ? arrivalAfter(earlier, arrival) : { ...arrival, time },
    };
    const partition = task.partition % view.config.partitions;
    const { since, checkAt } = clocksFor(change, begun.since, 0);
    const avoidUntil = avoid && avoidanceEnd(task, since);
    const wishes = {
      avoid,
      avoidUntil,
      wish: newWish(task, begun.since, checkAt, earlier?.warmUntil),
      once: hasOneAttempt(task) || undefined,
    };
    return {
      change,
      task,
      pointer: { ...begun, ...wishes, address: addresses[index] as AddressRef, partition, place },
    };
  });
}

function withStamp(parking: Parking, stamp = 0): Parking {
  const { pointer } = parking;
  return { ...parking, pointer: { ...pointer, place: { ...pointer.place, stamp } } };
}

function openingsFor(view: QueueView, parkings: readonly Parking[]): Opening[] {
  return groupBy(parkings, ({ pointer }) => addressId(pointer.address)).map((group) => ({
    address: group[0].pointer.address,
    lanes: [...new Set(group.map(({ pointer }) => pointer.place.lane))],
    partitions: view.config.partitions,
    hasRetries: group.some(({ pointer }) => pointer.avoid),
    hasAffinity: group.some(({ pointer }) => pointer.wish),
  }));
}

/** Opens the addresses that the view does not show as open. Only an address's checks find the pointer of a parker that dies. */
async function openFirst(ctx: Context, view: QueueView, openings: readonly Opening[]): Promise<Effect[]> {
  const effects = await inParallel(openings, async (opening) => {
    const stored = addressIn(view, opening.address);
    const covered = stored && isOpenFor(stored.doc, opening);
    // The view was read for the tasks' own addresses, so it says nothing of a rounded one.
    return covered ? [] : openAddress(ctx, opening, opening.address.roundedFor ? {} : { known: { stored } });
  });
  return effects.flat();
}

/** The clocks of a task that parks. One that moves between its group's line and a backlog has been parked all along. */
export function clocksFor({ found: { task: before }, next }: Change, now: number, pausedMs: number) {
  if (!isIn(before, "parked")) return { since: now, pausedMs, checkAt: firstCheck(next, now) };
  return parkedClocks(before, next.queue, now, pausedMs);
}

function writeParked(ctx: Context, view: QueueView, { change, task, pointer }: Parking): Promise<Written> {
  const { since, partition } = pointer;
  const { requires, roundedFor } = pointer.address;
  const clocks = clocksFor(change, since, pausedFor(view.control, since));
  const status = {
    state: "parked",
    pointer: { partition, place: placeKey(pointer.place) },
    rounded: roundedFor && { requires, roundedFor },
    warmUntil: pointer.wish?.until,
    ...clocks,
  } as const;
  return writeTask(ctx, change, { ...task, status }, (current) => holdsPlace(current, pointer));
}

/**
 * Removes the pointers of tasks whose writes lost, and looks at the addresses again: a pass that came too early to find
 * the tasks has marked them idle. The tasks are safe by now, so a failure is left to the addresses' checks.
 */
async function finishParking(ctx: Context, openings: readonly Opening[], lost: readonly Parking[]): Promise<Effect[]> {
  try {
    await removePointersOf(ctx.table, lost);
    return (await inParallel(openings, (opening) => openAddress(ctx, opening))).flat();
  } catch (error) {
    ctx.fault("Could not finish parking; it will be tried again", error);
    return [];
  }
}

/** Puts ready tasks of one queue in their backlogs. The address leads to the pointer, and the pointer to the task, so they are written in that order. */
export async function park(ctx: Context, view: QueueView, changes: Change[]): Promise<Written> {
  if (changes.length === 0) return { saved: [], effects: [] };
  const unstamped = newParkings(ctx, view, changes);
  const openings = openingsFor(view, unstamped);
  const [opened, stamps] = await together(openFirst(ctx, view, openings), fairnessStamps(ctx, unstamped));
  const parkings = unstamped.map((parking) => withStamp(parking, stamps.get(parking.pointer)));

  const pointers = parkings.map(({ pointer }) => pointer);
  await putPointers(ctx.table, pointers);
  const writes = await inParallel(parkings, (parking) => writeParked(ctx, view, parking));

  const lost = parkings.filter((_, index) => writes[index]?.saved.length === 0);
  const reopened = await finishParking(ctx, openings, lost);
  const { saved, effects } = allWritten(writes);
  return { saved, effects: [...effects, ...opened, ...reopened] };
}
