// The workers of a pool that have the same activities, labels and resources are of one kind. Whatever would otherwise
// read a whole pool reads its kinds, which are few.

import * as z from "zod";
import { SECOND } from "../protocol/limits.ts";
import { meets, type Requirement } from "../protocol/offers.ts";
import { digest } from "../table/digest.rules.ts";
import { hasOffer, offerFields, offerOf } from "../tasks/requirement.rules.ts";
import type { Profile } from "./worker.rules.ts";

export const kindSchema = z.object({
  id: z.string(),
  namespace: z.string(),
  queue: z.string(),
  activities: z.array(z.string()),
  ...offerFields,
  /** How many of its workers were live at its last roll call. It is unset until the first. */
  live: z.number().optional(),
  /** When its next roll call is due, at which the leases of all its workers are checked together. */
  checkAt: z.number(),
  emptySince: z.number().optional(),
});
export type Kind = z.output<typeof kindSchema>;
export type KindRef = Pick<Kind, "id" | "namespace" | "queue" | "activities" | "labels" | "resources">;

/** A worker has a kind in each of its pools. */
export function kindOf(worker: Profile, queue: string): KindRef {
  const { namespace, activities } = worker;
  const offer = offerOf(worker);
  const id = digest([namespace, queue, activities.toSorted(), ...(hasOffer(offer) ? [offer] : [])]);
  return { id, namespace, queue, activities, ...offer };
}

/** The kinds that have an activity, and meet its requirement. */
export const offering = (kinds: readonly Kind[], need: { activity: string } & Requirement): Kind[] =>
  kinds.filter((kind) => kind.activities.includes(need.activity) && meets(kind, need));

/** A kind with more live workers than this is counted again only at its usual time. */
const SMALL_KIND = 32;
const RECOUNT_MS = 2 * SECOND;

/** The kind once a worker has joined it, or undefined where it can stay as it is. */
export function joinKind(kind: Kind | undefined, ref: KindRef, now: number): Kind | undefined {
  const checkAt = now + RECOUNT_MS;
  if (!kind) return { ...ref, checkAt };
  const countCanWait = kind.checkAt <= checkAt || (kind.live ?? 0) > SMALL_KIND;
  if (kind.emptySince === undefined && countCanWait) return undefined;
  return { ...kind, emptySince: undefined, checkAt };
}
