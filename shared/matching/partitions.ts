import type { Context } from "../context.ts";
import { inParallel } from "../parallel.ts";
import { compareText, groupBy, rotated, upTo } from "../protocol/collections.ts";
import type { Worker } from "../workers/worker.rules.ts";
import { type Address, startableLanes } from "./address.rules.ts";
import { avoidance, capacityOf, obstacleToAll, restraintsOf } from "./admission.rules.ts";
import { alternativesTo } from "./avoidance.ts";
import { plainOrder } from "./backlog.rules.ts";
import { inLane, type Pointer, readPointers } from "./backlog.store.ts";
import type { QueueSettings } from "./queue.rules.ts";

/** Partitions compared at a time. Reading every one for every report would make each as hot as the whole queue. */
const COMPARED = 8;

/**
 * The heads of some partitions that have any, one each, best first. Empty only where every partition but those in
 * `passed` is empty.
 */
export async function peek(ctx: Context, queue: QueueSettings, addresses: Address[], passed: ReadonlySet<number>) {
  const all = upTo(Math.max(...addresses.map(({ partitions }) => partitions))).filter((at) => !passed.has(at));
  const order = rotated(all, Math.floor(ctx.random() * all.length));
  while (order.length > 0) {
    const lanes = order
      .splice(0, COMPARED)
      .flatMap((partition) =>
        addresses
          .filter(({ partitions }) => partition < partitions)
          .flatMap((address) => startableLanes(address, queue).map((lane) => ({ address, partition, lane }))),
      );
    const heads = await inParallel(lanes, ({ address, partition, lane }) =>
      readPointers(ctx.table, address, partition, { ...inLane(lane), limit: 1 }),
    );
    const best = heads.flat().sort((a, b) => compareText(plainOrder(a.place), plainOrder(b.place)));
    if (best.length > 0) return groupBy(best, (pointer) => String(pointer.partition)).map(([head]) => head);
  }
  return [];
}

/**
 * Of the partitions whose heads have the best priority, one slot takes the oldest, and a worker with many takes any of
 * the oldest few, so that matchers spread over the gates. Fairness puts young tasks at the head, so where there are keys
 * the partitions take turns instead.
 */
export function choosePartition(
  ctx: Context,
  addresses: Address[],
  heads: Pointer[],
  slots: number,
): number | undefined {
  const rivals = heads.filter(({ place }) => place.priority === heads[0]?.place.priority);
  const partitions = rivals.map(({ partition }) => partition);
  const keyed = addresses.some(({ lanes }) => lanes.includes("keyed"));
  const choices = keyed ? partitions.sort((a, b) => a - b) : partitions.slice(0, slots);
  return choices[ctx.memory.nextTurn("partitions", ctx.random) % Math.max(1, choices.length)];
}

/**
 * For workers that have emptied a partition and still have room: the next one in turn that has a head. If they went to
 * the best head, a trickle of urgent tasks would keep drawing them back, with slots idle beside the tasks of other partitions.
 */
export function partitionAfter(emptied: number, heads: Pointer[]): number {
  const partitions = heads.map(({ partition }) => partition);
  const later = partitions.filter((partition) => partition > emptied);
  return Math.min(...(later.length > 0 ? later : partitions));
}

/** Only retries differ in which workers they suit. Of any other backlog, the first pointer stands for all. */
const RETRIES_LOOKED_AT = 64;

async function partitionWithTaskFor(
  ctx: Context,
  queue: QueueSettings,
  address: Address,
  workers: readonly Worker[],
  passed: ReadonlySet<number>,
): Promise<number | undefined> {
  const limit = address.hasRetries ? RETRIES_LOOKED_AT : 1;
  const lanes = upTo(address.partitions)
    .filter((partition) => !passed.has(partition))
    .flatMap((partition) => startableLanes(address, queue).map((lane) => ({ partition, lane })));
  const pages = await inParallel(lanes, ({ partition, lane }) =>
    readPointers(ctx.table, address, partition, { ...inLane(lane), limit }),
  );
  const pointers = pages.flat();
  const alternatives = await alternativesTo(
    ctx,
    address,
    workers,
    pointers.map(({ avoid = [] }) => avoid),
  );
  const pool = workers.map((worker) => capacityOf(worker, ctx.now()));
  const isAdmitted = ({ place: { lane, priority }, avoid }: Pointer) =>
    !obstacleToAll({ ...address, lane, priority, ...avoidance(avoid, alternatives) }, restraintsOf(queue), pool);
  return pointers.find(isAdmitted)?.partition;
}

/**
 * For workers that a pass has left with room beside waiting tasks: another partition with a task that one of them could
 * take. If they went wherever there are heads, they would circle for as long as the queue is busy, and never reach their next.
 */
export async function partitionForRefused(
  ctx: Context,
  queue: QueueSettings,
  addresses: readonly Address[],
  workers: readonly Worker[],
  passed: ReadonlySet<number>,
): Promise<number | undefined> {
  const found = await inParallel(addresses, (address) => partitionWithTaskFor(ctx, queue, address, workers, passed));
  return found.find((partition) => partition !== undefined);
}
