import type { Context } from "../context.ts";
import type { Address } from "../matching/address.rules.ts";
import { estimateSize, type Lane, type Place } from "../matching/backlog.rules.ts";
import { afterBand, type Pointer, readPointers, readSample } from "../matching/backlog.store.ts";
import { inParallel } from "../parallel.ts";
import { groupBy, leastBy, sumOf, upTo } from "../protocol/collections.ts";
import type { AddressRef } from "../tasks/address.rules.ts";

export interface BacklogSize {
  size: number;
  estimated: boolean;
  oldest: Pointer;
  /** The lane whose reason stands for the address: that of ordinary tasks, if it has any. */
  lane: Lane;
  byPriority: { priority: number; size: number; oldest: Pointer }[];
}

/** Few enough pointers for one read unit. */
const GLANCE = 16;
const LANES_BY_RANK: Lane[] = ["plain", "keyed", "suspect", "query"];

const oldestOf = (pointers: [Pointer, ...Pointer[]]): Pointer => leastBy(pointers, ({ since }) => since) ?? pointers[0];

/** Sums up the pointers that were read. With `estimate`, they are not all, and the sample's places stand for the rest. */
function summarise(pointers: [Pointer, ...Pointer[]], estimate?: { total: number; places: Place[] }): BacklogSize {
  const { total = 0, places = [] } = estimate ?? {};
  const byPriority = groupBy(pointers, ({ place }) => String(place.priority)).map((seen) => {
    const { priority } = seen[0].place;
    const share = places.filter((place) => place.priority === priority).length / Math.max(1, places.length);
    return { priority, size: Math.max(seen.length, Math.round(total * share)), oldest: oldestOf(seen) };
  });
  return {
    size: sumOf(byPriority, ({ size }) => size),
    estimated: estimate !== undefined,
    oldest: oldestOf(pointers),
    lane: LANES_BY_RANK.find((lane) => pointers.some(({ place }) => place.lane === lane)) ?? "plain",
    byPriority,
  };
}

/**
 * Measures a backlog at a cost that does not depend on its size: it counts up to `exact` pointers, and beyond that reads
 * the head of each priority and `sample` entries of the sample. Undefined where it is empty.
 */
export async function measureBacklog(
  ctx: Context,
  address: AddressRef & Pick<Address, "partitions">,
  { exact, sample }: { exact: number; sample: number },
) {
  const pointers: Pointer[] = [];
  let estimated = false;
  for (const partition of upTo(address.partitions)) {
    const limit = Math.max(0, exact - pointers.length) + 1;
    const page = await readPointers(ctx.table, address, partition, { limit });
    pointers.push(...page);
    if (page.length < limit) continue;
    estimated = true;
    for (let last = page.at(-1); last; ) {
      [last] = await readPointers(ctx.table, address, partition, { ...afterBand(last), limit: 1 });
      if (last) pointers.push(last);
    }
  }
  const [first, ...others] = pointers;
  if (!first) return undefined;

  if (!estimated) return summarise([first, ...others]);
  const sampled = await readSample(ctx.table, address, sample);
  const ranks = sampled.map(({ rank }) => rank);
  return summarise([first, ...others], {
    total: estimateSize(ranks, sample),
    places: sampled.map(({ place }) => place),
  });
}

/** Gives a backlog's first pointer, and its size too if it is very small. Undefined where it is empty. */
export async function glanceAtBacklog(ctx: Context, address: Address) {
  const readFirstFew = (partition: number) => readPointers(ctx.table, address, partition, { limit: GLANCE });
  const pages = await inParallel(upTo(address.partitions), readFirstFew);
  const [first, ...others] = pages.flat();
  const isWhole = pages.every((page) => page.length < GLANCE);
  return first && { first, whole: isWhole ? summarise([first, ...others]) : undefined };
}
