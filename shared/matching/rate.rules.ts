import * as z from "zod";
import { SECOND } from "../protocol/limits.ts";
import type { RateLimit } from "../protocol/queues.ts";
import type { Profile, Worker } from "../workers/worker.rules.ts";

/** A queue's token bucket, kept as the generic cell rate algorithm keeps it: one time. */
export const bucketSchema = z.object({
  /** When the bucket will be full again. */
  fullAt: z.number(),
  /** The rate that `fullAt` was reckoned at. */
  perSecond: z.number(),
  /** Start times that were taken and not used. */
  spare: z.array(z.number()),
  /** When a message is expected that will match the queue again. */
  wakeAt: z.number().optional(),
});
export type Bucket = z.output<typeof bucketSchema>;

export const FULL_BUCKET: Bucket = { fullAt: 0, perSecond: 0, spare: [] };

/** Start times leave this long for the delivery, so that a late arrival does not crowd the next start. */
export const LEAD_MS = 40;
/** A worker is given work as it registers, before it has begun to poll. */
const NEW_WORKER_LEAD_MS = 500;
/** SQS delays are whole seconds, so start times are reserved a little more than one ahead. */
export const HORIZON_MS = 1200;

/** How long start times must leave for the delivery to this worker. One that has not reported yet is new. */
export function leadFor(worker: Profile | Worker): number {
  return "seenAt" in worker && worker.seenAt === worker.registeredAt ? NEW_WORKER_LEAD_MS : LEAD_MS;
}

function reckon(bucket: Bucket, { perSecond, burst }: RateLimit, now: number) {
  const interval = SECOND / perSecond;
  const changed = bucket.perSecond !== perSecond;
  return {
    interval,
    tolerance: (burst - 1) * interval,
    // A debt run up at a slower rate must not hold back a faster one.
    fullAt: changed ? Math.min(bucket.fullAt, now + HORIZON_MS + burst * interval) : bucket.fullAt,
    spare: changed ? [] : bucket.spare.filter((time) => time >= now),
  };
}

/** Takes up to `wanted` start times within the horizon. No T seconds ever hold more than rate × T + burst of them. */
export function takeStarts(
  bucket: Bucket,
  limit: RateLimit,
  wanted: number,
  now: number,
  leadMs = LEAD_MS,
  horizonMs = HORIZON_MS,
) {
  if (limit.perSecond === 0) return { bucket, starts: [] };
  let { interval, tolerance, fullAt, spare } = reckon(bucket, limit, now);
  const starts = spare.splice(0, wanted);
  while (starts.length < wanted) {
    const start = Math.max(now + leadMs, fullAt - tolerance);
    if (start > now + horizonMs) break;
    starts.push(start);
    fullAt = Math.max(fullAt, start) + interval;
  }
  return { bucket: { ...bucket, fullAt, perSecond: limit.perSecond, spare }, starts };
}

export function returnStarts(bucket: Bucket, starts: number[]): Bucket {
  return { ...bucket, spare: [...bucket.spare, ...starts].sort((a, b) => a - b) };
}

/** The earliest start time that is still to be had. */
export function nextStart(bucket: Bucket, limit: RateLimit, now: number): number {
  if (limit.perSecond === 0) return Number.POSITIVE_INFINITY;
  const { tolerance, fullAt, spare } = reckon(bucket, limit, now);
  return spare[0] ?? Math.max(now, fullAt - tolerance);
}

/** A wake-up this late is taken for lost. */
const WAKE_GRACE_MS = 3 * SECOND;

/**
 * When a message should come for the next start time: after the whole seconds that bring it within the horizon. Undefined
 * where one is expected by then, or where a check that comes every `checkMs` is soon enough.
 */
export function wakeUpFor(bucket: Bucket, limit: RateLimit, now: number, checkMs: number): number | undefined {
  const seconds = Math.max(1, Math.ceil((nextStart(bucket, limit, now) - now - HORIZON_MS) / SECOND));
  const wakeAt = Math.round(now) + seconds * SECOND;
  const isExpected = bucket.wakeAt !== undefined && bucket.wakeAt > now - WAKE_GRACE_MS && bucket.wakeAt <= wakeAt;
  return isExpected || wakeAt - now > checkMs ? undefined : wakeAt;
}
