import { crc32 } from "node:zlib";
import { inParallel } from "../parallel.ts";
import { upTo } from "../protocol/collections.ts";
import { SECOND } from "../protocol/limits.ts";
import { joinKey, type Key } from "./keys.ts";
import { type Item, keyOf, numeric, type Requests, text } from "./requests.ts";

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

/** The items due by `until`: the earliest `limit` of each shard. */
export async function listDue(requests: Requests, range: Range, until: number, limit: number): Promise<Due[]> {
  const shards = await inParallel(upTo(SHARDS), (shard) =>
    requests.query(
      {
        IndexName: "due",
        KeyConditionExpression: "dk = :shard AND dt <= :until",
        ExpressionAttributeValues: { ":shard": text(joinKey(range, shard)), ":until": numeric(until) },
      },
      limit,
    ),
  );
  return shards.flat().map((item) => ({ key: keyOf(item), at: Number(item.dt?.N) }));
}
