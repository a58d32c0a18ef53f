import { together } from "../../parallel.ts";
import { rotated } from "../../protocol/collections.ts";
import { SECOND } from "../../protocol/limits.ts";
import type { Census } from "../../protocol/queues.ts";
import { type AddressRef, classify, type Observation, takeCensus } from "../../rules/census.ts";
import { type QueueRef, type QueueSettings, queueId } from "../../rules/queue.ts";
import { LEAD_MS, nextStart } from "../../rules/rate.ts";
import type { Miss } from "../../rules/waiting.ts";
import type { Profile, Worker } from "../../rules/worker.ts";
import { lastDeparture, leavePools, readMembers } from "../../store/pools.ts";
import { BUCKET, bucketKey } from "../../store/queues.ts";
import { readWorkers } from "../../store/workers.ts";
import type { Context } from "../context.ts";

const CACHE_MS = SECOND;
const MOST_CACHED = 1000;

/** A pool's members as of a moment ago. It is a hint: a miss is believed only after `readPool`. */
export async function cachedPool(ctx: Context, queue: QueueRef) {
  const { pools } = ctx.memory;
  let pool = pools.get(queueId(queue));
  if (!pool || Math.abs(ctx.now() - pool.readAt) >= CACHE_MS) {
    const turn = pool?.turn ?? Math.floor(ctx.random() * 2 ** 30);
    pool = { readAt: ctx.now(), members: await readMembers(ctx.table, queue), turn };
    if (pools.size >= MOST_CACHED) pools.clear();
    pools.set(queueId(queue), pool);
  }
  const cached = pool;
  return {
    /** The fitting members, starting from where this container left off, which then moves on by `turns`. */
    rotate(fits: (member: Profile) => boolean, turns: number): Profile[] {
      const members = rotated(cached.members.filter(fits), cached.turn);
      cached.turn += turns;
      return members;
    },
  };
}

/** Every worker registered for a queue, live or not. A read that fails throws: it is never an empty pool. */
export async function readPool(ctx: Context, queue: QueueRef): Promise<Worker[]> {
  const members = await readMembers(ctx.table, queue);
  const cached = ctx.memory.pools.get(queueId(queue));
  if (cached) cached.members = members;
  const workers = await readWorkers(
    ctx.table,
    members.map(({ id }) => id),
  );
  // A worker's item is written before its memberships and deleted after them, so these are a stalled writer's.
  const ids = new Set(workers.map(({ id }) => id));
  for (const stray of members.filter(({ id }) => !ids.has(id))) {
    ctx.later(`remove the memberships of worker ${stray.id}`, () => leavePools(ctx.table, stray));
  }
  return workers;
}

export async function observe(ctx: Context, queue: QueueSettings): Promise<Observation> {
  const { rateLimit } = queue;
  const [workers, bucket] = await together(readPool(ctx, queue), rateLimit && ctx.table.get(BUCKET, bucketKey(queue)));
  const now = ctx.now();
  const throttled = rateLimit && bucket ? nextStart(bucket.doc, rateLimit, now) > now + LEAD_MS : false;
  return { workers, throttled, now };
}

export async function censusOf(ctx: Context, address: AddressRef, { workers, now }: Observation): Promise<Census> {
  const census = takeCensus(address, workers, now);
  return census.compatibleWorkers > 0
    ? census
    : takeCensus(address, workers, now, await lastDeparture(ctx.table, address));
}

/** Why an address's tasks wait at this moment. Those that are about to be matched are being served, if slowly. */
export async function missOf(
  ctx: Context,
  queue: QueueSettings,
  address: AddressRef,
  seen?: Observation,
): Promise<Miss> {
  const observation = seen ?? (await observe(ctx, queue));
  const reason = classify(address, queue, observation) ?? (queue.rateLimit ? "RATE_LIMITED" : "POLLERS_AT_CAPACITY");
  return { reason, census: await censusOf(ctx, address, observation) };
}
