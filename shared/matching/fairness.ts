import type { Context } from "../context.ts";
import { inParallel, together } from "../parallel.ts";
import { groupBy, sumOf } from "../protocol/collections.ts";
import { addressId } from "../tasks/address.rules.ts";
import { type Draft, isReturning } from "../tasks/task.rules.ts";
import { strideOf } from "./backlog.rules.ts";
import { advanceStamp, inLane, type Pointer, readPointers } from "./backlog.store.ts";
import { readVirtualTime } from "./gates.store.ts";

/** A task that is about to park, and its pointer. */
interface Entry {
  task: Draft;
  pointer: Pointer;
}

type Stamped = [Pointer, number];

/** The lowest stamp that a newcomer can get in one priority of one partition of an address. */
async function readFloor(ctx: Context, { address, partition, place: { priority } }: Pointer): Promise<number> {
  const [time, [head]] = await together(
    readVirtualTime(ctx.table, { ...address, partition }),
    readPointers(ctx.table, address, partition, { ...inLane("keyed", priority), limit: 1 }),
  );
  // An address that is served more slowly than the rest of its queue lags the virtual time; a new key joins its front.
  return Math.min(time[priority]?.keyed ?? 0, head?.place.stamp ?? Number.POSITIVE_INFINITY);
}

/** Stamps the tasks of one key, each one stride past the one before. */
async function stampKey(ctx: Context, entries: [Entry, ...Entry[]], floor: number): Promise<Stamped[]> {
  const { address, partition, place } = entries[0].pointer;
  const share = {
    address,
    partition,
    priority: place.priority,
    fairnessKey: entries[0].task.options.fairnessKey ?? "",
  };
  const distance = sumOf(entries, ({ task }) => strideOf(task));
  let stamp = await advanceStamp(ctx.table, share, floor, distance);
  const stamped: Stamped[] = [];
  for (const { task, pointer } of entries) {
    stamp += strideOf(task);
    stamped.push([pointer, stamp]);
  }
  return stamped;
}

/** The fairness stamp of each pointer in the keyed lane. Tasks without a key cost nothing here. */
export async function fairnessStamps(ctx: Context, entries: readonly Entry[]): Promise<Map<Pointer, number>> {
  const bands = groupBy(
    entries.filter(({ pointer }) => pointer.place.lane === "keyed"),
    ({ pointer }) => `${addressId(pointer.address)}${pointer.partition}:${pointer.place.priority}`,
  );
  const stamped = await inParallel(bands, async (band) => {
    const floor = await readFloor(ctx, band[0].pointer);
    // A task that a worker has handed back has had its turn, and goes to the front.
    const returning = band.filter(({ task }) => isReturning(task)).map(({ pointer }): Stamped => [pointer, floor]);
    const newcomers = band.filter(({ task }) => !isReturning(task));
    const keys = groupBy(newcomers, ({ task }) => task.options.fairnessKey ?? "");
    const byKey = await inParallel(keys, (ofKey) => stampKey(ctx, ofKey, floor));
    return [...returning, ...byKey.flat()];
  });
  return new Map(stamped.flat());
}
