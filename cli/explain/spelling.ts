import { distance } from "fastest-levenshtein";
import { nearest, quote } from "../../shared/protocol/text.ts";

/** A sentence on the candidate that is within `edits` of the wanted name, ignoring case; none if there is none. */
export function misspelling(
  wanted: string,
  candidates: string[],
  edits = Math.min(2, Math.floor(wanted.length / 3)),
): string[] {
  const closest = nearest(wanted, candidates);
  if (closest === undefined || closest === wanted) return [];
  const apart = distance(wanted.toLowerCase(), closest.toLowerCase());
  if (apart > edits) return [];
  const how = apart === 0 ? "differ only in case" : "are nearly the same";
  return [`${quote(wanted)} and ${quote(closest)} ${how}, and names must match exactly: one may be a typo.`];
}

/** Puts the nearest candidate in front, where a shortened list will still show it. */
export function likeliestFirst(wanted: string, candidates: string[]): string[] {
  const closest = nearest(wanted, candidates);
  return closest === undefined ? [] : [...new Set([closest, ...candidates])];
}
