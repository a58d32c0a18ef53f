// A worker is warm for the affinity keys that it was given last. Keys are stored as digests, so that none outlives its job.

import * as z from "zod";
import { DAY, MINUTE } from "../protocol/limits.ts";
import { digest } from "../table/digest.rules.ts";
import type { Draft } from "../tasks/task.rules.ts";

/** The latest key comes first. Each has about when the worker was last given it. */
export const warmthSchema = z.array(z.tuple([z.string(), z.number()]));
export type Warmth = z.output<typeof warmthSchema>;

/** A worker that has not been given a key for this long is no longer warm for it. */
export const WARM_FOR_MS = DAY;
/** A key's time is written again only once it is this old, so that a run of one key writes nothing. */
const REFRESH_MS = MINUTE;

/** What a parked task wants: a worker that is warm for `key`, and until `until` no other. */
export const wishSchema = z.object({ key: z.string(), until: z.number() });
export type Wish = z.output<typeof wishSchema>;

const NEVER = Number.POSITIVE_INFINITY;

const keyOf = (key: string) => digest(key).slice(0, 12);

/**
 * The wish of a task that parks now. It waits for at most half the time before one of its own clocks could fail it, and
 * one that is moved waits no longer than it would have.
 */
export function newWish(
  { options: { affinity } }: Draft,
  now: number,
  failsAt = NEVER,
  latest = NEVER,
): Wish | undefined {
  if (!affinity) return undefined;
  const waitMs = Math.min(affinity.wait ?? 0, (failsAt - now) / 2);
  return { key: keyOf(affinity.key), until: Math.min(latest, Math.floor(now + waitMs)) };
}

export function wishOf({ options: { affinity }, status }: Draft): Wish | undefined {
  const until = status.state === "parked" ? status.warmUntil : undefined;
  return affinity && until !== undefined ? { key: keyOf(affinity.key), until } : undefined;
}

export const keysIn = (warmth: Warmth, now: number): string[] =>
  warmth.filter(([, at]) => now - at < WARM_FOR_MS).map(([key]) => key);

/** The keys of a worker that has just been given `key`. */
export function withKey(keys: readonly string[], key: string, warmKeys = 1): string[] {
  return [key, ...keys.filter((other) => other !== key)].slice(0, warmKeys);
}

/** A worker's warmth once it has been given these keys, in order. */
export function afterKeys(warmth: Warmth, given: readonly string[], now: number, warmKeys?: number): Warmth {
  const times = new Map(warmth);
  const keys = given.reduce((soFar, key) => withKey(soFar, key, warmKeys), keysIn(warmth, now));
  return keys.map((key) => {
    const at = times.get(key) ?? 0;
    return [key, given.includes(key) && now - at >= REFRESH_MS ? Math.floor(now) : at];
  });
}
