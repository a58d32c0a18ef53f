// The workers of a pool that have the same activities are of one kind. Whatever would otherwise read a whole pool reads
// its kinds, which are few.
import * as z from "zod";
import { SECOND } from "../protocol/limits.ts";
import { digest } from "./digest.ts";
import type { Profile } from "./worker.ts";

export const kindSchema = z.object({
  id: z.string(),
  namespace: z.string(),
  queue: z.string(),
  activities: z.array(z.string()),
  /** How many of its workers were live at its last roll call. It is unset until the first. */
  live: z.number().optional(),
  /** When its next roll call is due, at which the leases of all its workers are checked together. */
  checkAt: z.number(),
  emptySince: z.number().optional(),
});
export type Kind = z.output<typeof kindSchema>;
export type KindRef = Pick<Kind, "id" | "namespace" | "queue" | "activities">;

/** A worker has a kind in each of its pools. */
export function kindOf({ namespace, activities }: Profile, queue: string): KindRef {
  return { id: digest([namespace, queue, activities.toSorted()]), namespace, queue, activities };
}

export const offering = (kinds: readonly Kind[], { activity }: { activity: string }): Kind[] =>
  kinds.filter(({ activities }) => activities.includes(activity));

/** A kind with more live workers than this is counted again only at its usual time. */
const SMALL_KIND = 32;
const RECOUNT_MS = 2 * SECOND;

/** A kind without workers stays for longer than any function runs, so that no registration that saw it is under way. */
export const KIND_LINGER_MS = 60 * SECOND;

/** The kind once a worker has joined it, or undefined where it can stay as it is. */
export function joinKind(kind: Kind | undefined, ref: KindRef, now: number): Kind | undefined {
  const checkAt = now + RECOUNT_MS;
  if (!kind) return { ...ref, checkAt };
  const countCanWait = kind.checkAt <= checkAt || (kind.live ?? 0) > SMALL_KIND;
  if (kind.emptySince === undefined && countCanWait) return undefined;
  return { ...kind, emptySince: undefined, checkAt };
}
