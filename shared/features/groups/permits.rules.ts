// A write is billed on its whole item, so a group's item has the records of only a few permits. The others are filed on
// pages, which never change, and the item says no more of them than which places on those pages are still held.
import * as z from "zod";
import type { Random } from "../../protocol/clock.ts";
import { randomId } from "../../protocol/ids.ts";

export const permitSchema = z.object({
  taskId: z.string(),
  grantedAt: z.number(),
  /** A permit is granted before its task is written. This is the revision that the task had then; none for a new task. */
  from: z.string().optional(),
  /** It was granted under a rate limit, from which its task has yet to take a start time. */
  unstarted: z.literal(true).optional(),
  /** Its task has moved on, but the handler may not have stopped. The permit lasts for as long as this slot does. */
  slot: z.object({ worker: z.string(), token: z.string() }).optional(),
});
export type Permit = z.output<typeof permitSchema>;

/** A run of numbered pages. A group that has been idle begins a new one, so that no place is ever used twice. */
export interface Book {
  id: string;
  nextPage: number;
}

/** The permits of a group that are held. */
export interface Holdings {
  /** Those whose records are in the group's item, by permit id. */
  permits: ReadonlyMap<string, Permit>;
  /** The places of those whose records are on pages. */
  filed: ReadonlySet<number>;
  book?: Book;
}

export interface HeldPermit extends Permit {
  id: string;
  /** Set where it is filed. */
  place?: number;
}

/** The most permits that one page holds, or one write changes. It keeps an expression well within DynamoDB's limits. */
export const PERMITS_PER_WRITE = 64;

export const placeOn = (page: number, index: number): number => page * PERMITS_PER_WRITE + index;

/** The pages that these places are on, in order. */
export function pagesOf(places: Iterable<number>): number[] {
  const pages = new Set([...places].map((place) => Math.floor(place / PERMITS_PER_WRITE)));
  return [...pages].sort((a, b) => a - b);
}

const RANDOM_LENGTH = 8;

/** An id ends with the first page that its permit could be filed on, so that finding it seldom takes more than one read. */
export const newPermitId = ({ book }: Holdings, random: Random): string =>
  randomId(random, RANDOM_LENGTH) + (book?.nextPage ?? 0).toString(36);

export const firstPageFor = (permitId: string): number => Number.parseInt(permitId.slice(RANDOM_LENGTH), 36);

export const countHeld = ({ permits, filed }: Holdings): number => permits.size + filed.size;

export const unfiledIn = ({ permits }: Holdings): HeldPermit[] =>
  [...permits].map(([id, permit]) => ({ ...permit, id }));

/** A record that is still to change, or that ties its permit to a slot, stays in the group's item. */
export const fileableIn = (holdings: Holdings): HeldPermit[] =>
  unfiledIn(holdings).filter(({ unstarted, slot }) => !unstarted && !slot);

export function withoutPermits<Group extends Holdings>(group: Group, freed: readonly HeldPermit[]): Group {
  if (freed.length === 0) return group;
  const permits = new Map(group.permits);
  const filed = new Set(group.filed);
  for (const { id, place } of freed) {
    if (place === undefined) permits.delete(id);
    else filed.delete(place);
  }
  return { ...group, permits, filed };
}
