import { inParallel } from "../../parallel.ts";
import { compareText, groupBy, rotated, upTo } from "../../protocol/collections.ts";
import { type Address, startableLanes } from "../../rules/address.ts";
import { plainOrder } from "../../rules/backlog.ts";
import type { QueueSettings } from "../../rules/queue.ts";
import { inLane, type Pointer, readPointers } from "../../store/backlog.ts";
import type { Context } from "../context.ts";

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
