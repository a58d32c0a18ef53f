import { crc32 } from "node:zlib";
import { inParallel } from "../parallel.ts";
import { present, upTo } from "../protocol/collections.ts";
import { SECOND } from "../protocol/limits.ts";
import type { Item } from "./expression.ts";
import { expr, numeric, text } from "./expression.ts";
import { joinKey, type Key } from "./keys.ts";
import { keyOf, type Requests } from "./requests.ts";

const SHARDS = 8;

/** SQS's longest delay. */
export const TIMER_REACH_MS = 900 * SECOND;

/** A `near` item was given a timer message when its time was set. A `far` one gets it from the sweep. */
export type Range = "near" | "far";

export interface Due {
  key: Key;
  at: number;
}

export const rangeOf = (at: number, now: number): Range => (at - now <= TIMER_REACH_MS ? "near" : "far");

export function dueAttributes({ key, at }: Due, range: Range): Item {
  return { dk: text(joinKey(range, crc32(key.pk + key.sk) % SHARDS)), dt: numeric(at) };
}

/** How many items a listing takes from each shard. */
const MOST_PER_SHARD = 25_000;

/** The items due after `after` and by `until`. Where there are too many, all those due by `reached` are among them. */
export async function listDue(requests: Requests, range: Range, after: number, until: number) {
  if (until <= after) return { items: [], reached: until };
  const shards = await inParallel(upTo(SHARDS), async (shard): Promise<Due[]> => {
    const keys = [expr`dk = ${joinKey(range, shard)}`, expr`dt BETWEEN ${after} AND ${until}`];
    const items = await requests.query({ index: "due", keys, limit: MOST_PER_SHARD });
    return items.map((item) => ({ key: keyOf(item), at: Number(item.dt?.N) }));
  });
  const cutShortAt = shards.map((shard) => shard[MOST_PER_SHARD - 1]?.at).filter(present);
  return {
    items: shards.flat().filter(({ at }) => at > after),
    reached: Math.min(until, ...cutShortAt.map((at) => at - 1)),
  };
}
