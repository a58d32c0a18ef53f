import { inParallel, together } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { randomId } from "../../protocol/ids.ts";
import { isOpenFor } from "../../rules/address.ts";
import { laneOf, priorityOf, SAMPLE_EVERY } from "../../rules/backlog.ts";
import { addressId, addressOf } from "../../rules/census.ts";
import { pausedFor } from "../../rules/queue.ts";
import { firstCheck } from "../../rules/waiting.ts";
import { placeKey, putRows, type Row, rowKey } from "../../store/backlog.ts";
import { addressIn, type QueueView } from "../../store/queues.ts";
import { saveOrConfirm } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { holdsPlace } from "../matching/fronts.ts";
import { seekWorkers } from "../matching/match.ts";
import type { Change } from "../tasks/transitions.ts";
import { openAddress } from "./addresses.ts";
import { assignTags } from "./fairness.ts";
import { reviewLater } from "./review.ts";

export interface Parking {
  change: Change;
  row: Row;
  returning: boolean;
}

function newParkings(ctx: Context, view: QueueView, changes: Change[]): Parking[] {
  const now = ctx.now();
  const { memory, random } = ctx;
  memory.lastArrival = Math.max(Math.floor(now), memory.lastArrival + 1);
  const batch = randomId(random, 8);
  return changes.map((change, index) => {
    const { next, found } = change;
    const returning = next.status.state === "ready" && next.status.returning === true;
    const arrival = { time: Math.floor(returning ? next.createdAt : memory.lastArrival), batch, index };
    const row = {
      id: next.id,
      since: now,
      from: found.stored?.rev,
      rank: random() * SAMPLE_EVERY < 1 ? random() : undefined,
      address: addressOf(next),
      partition: next.partition % view.config.partitions,
      place: { lane: laneOf(next), priority: priorityOf(next), tag: 0, arrival },
    };
    return { change, row, returning };
  });
}

/** Writes the task as parked. False where it has changed, and nothing relies on the pointer. */
async function record(ctx: Context, view: QueueView, { change, row }: Parking): Promise<boolean> {
  const { since, partition } = row;
  const pointer = { partition, place: placeKey(row.place) };
  const clocks = { pausedMs: pausedFor(view.control, since), checkAt: firstCheck(change.next, since) };
  const task = { ...change.next, status: { state: "parked", since, pointer, ...clocks } as const };
  change.written = await saveOrConfirm(ctx.table, change.found, task, (current) => holdsPlace(current, row));
  return change.written !== undefined;
}

/** Makes sure that each address is open, and sees to a pass wherever nobody else is bound to run one. */
async function openAddresses(ctx: Context, view: QueueView, parkings: Parking[]): Promise<void> {
  await inParallel(
    groupBy(parkings, ({ row }) => addressId(row.address)),
    async (group) => {
      const { address } = group[0].row;
      const lanes = [...new Set(group.map(({ row }) => row.place.lane))];
      const { opened, lanes: all } = await openAddress(ctx, address, lanes, view.config.partitions);
      // Suspects can wait beside free slots, and queries pass what holds the rest, so "open" proves nothing for them.
      if (opened || lanes.includes("query") || all.includes("suspect")) seekWorkers(ctx, view);
      if (opened) reviewLater(ctx, view, address);
    },
  );
}

/** Puts ready tasks of one queue in their backlogs. What leads to a task is written before the task. */
export async function park(ctx: Context, view: QueueView, changes: Change[]): Promise<void> {
  if (changes.length === 0) return;
  const parkings = newParkings(ctx, view, changes);
  // Only an address's checks find the pointer of a parker that dies, so one that would miss it comes first.
  const uncovered = parkings.filter(({ row }) => {
    const known = addressIn(view, row.address)?.doc;
    return !known || !isOpenFor(known, [row.place.lane], row.partition + 1);
  });
  await together(openAddresses(ctx, view, uncovered), assignTags(ctx, parkings));
  await putRows(
    ctx.table,
    parkings.map(({ row }) => row),
  );
  await openAddresses(ctx, view, parkings);
  const recorded = await inParallel(parkings, (parking) => record(ctx, view, parking));
  await ctx.attempt("finish parking", async () => {
    await ctx.table.removeAll(parkings.filter((_, index) => !recorded[index]).map(({ row }) => rowKey(row)));
    // A pass that came too early to find the tasks has marked their addresses idle.
    await openAddresses(
      ctx,
      view,
      parkings.filter((_, index) => recorded[index]),
    );
  });
}
