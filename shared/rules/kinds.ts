// Workers with the same queues and activities are of one kind. Whatever would otherwise read a whole pool reads its
// kinds, which are few.
import * as z from "zod";
import { SECOND } from "../protocol/limits.ts";
import { digest } from "./digest.ts";
import type { Profile } from "./worker.ts";

export const kindSchema = z.object({
  id: z.string(),
  namespace: z.string(),
  queues: z.array(z.string()),
  activities: z.array(z.string()),
  /** How many of its workers were live at its last roll call. It is unset until the first. */
  live: z.number().optional(),
});
export type Kind = z.output<typeof kindSchema>;

export function kindOf({ namespace, queues, activities }: Profile): Kind {
  return { id: digest([namespace, queues, activities.toSorted()]), namespace, queues, activities };
}

/** The item that times a kind's roll calls, at which the leases of all its workers are checked together. */
export const rosterSchema = kindSchema.extend({ checkAt: z.number(), emptySince: z.number().optional() });
export type Roster = z.output<typeof rosterSchema>;

/** A kind with more live workers than this is counted again only at its usual time. */
const SMALL_KIND = 32;
const RECOUNT_MS = 2 * SECOND;

/** An empty roster stays for longer than any function runs, so that no registration that saw it is still under way. */
export const ROSTER_LINGER_MS = 60 * SECOND;

/** The roster once a worker has joined it, or undefined where it can stay as it is. */
export function joinRoster(roster: Roster | undefined, kind: Kind, now: number): Roster | undefined {
  const checkAt = now + RECOUNT_MS;
  if (!roster) return { ...kind, checkAt };
  const countIsDue = roster.checkAt <= checkAt || (roster.live ?? 0) > SMALL_KIND;
  if (roster.emptySince === undefined && countIsDue) return undefined;
  return { ...roster, live: undefined, emptySince: undefined, checkAt };
}
