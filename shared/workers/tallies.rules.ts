// A worker's item has a tally for each of the last few minutes: counters that its reports add to.

import { MINUTE } from "../protocol/limits.ts";

/** A tally is kept for its own minute and for this many more. */
export const TALLY_MINUTES = 2;

/** The number of the minute that a time is in, counted from the epoch. */
export const minuteOf = (time: number): number => Math.floor(time / MINUTE);

export interface Tally {
  minute: number;
  counters: Record<string, number>;
}

/** What a report adds to one counter. */
export interface Increment {
  minute: number;
  counter: string;
  by: number;
}
