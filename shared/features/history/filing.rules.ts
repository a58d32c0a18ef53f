// Which minutes a sweep files, and which it has come too late for.

import * as z from "zod";
import { SECOND } from "../../protocol/limits.ts";
import { minuteOf, TALLY_MINUTES } from "../../workers/tallies.rules.ts";

/** How far the sweeps have got. Each is the number of a minute. */
export const progressSchema = z.object({
  /** The first that has a history. */
  first: z.number(),
  /** The last whose tallies have been filed, and the last whose backlogs have. */
  filed: z.number(),
  sampled: z.number(),
});
export type Progress = z.output<typeof progressSchema>;

/** The minutes from one to another, both included. It is empty where `to` is the earlier. */
export const minutesSchema = z.object({ from: z.number(), to: z.number() });
export type Minutes = z.output<typeof minutesSchema>;

/** The minutes whose tallies were gone before a sweep came, and those in which none looked at the backlogs. */
export const gapSchema = z.object({ uncounted: minutesSchema, unsampled: minutesSchema });
export type Gap = z.output<typeof gapSchema>;

export const includes = ({ from, to }: Minutes, minute: number): boolean => from <= minute && minute <= to;

export const eachOf = ({ from, to }: Minutes): number[] =>
  Array.from({ length: Math.max(0, to - from + 1) }, (_, index) => from + index);

/** A minute is filed only this long after its end, so that its last reports have landed whatever their clocks say. */
const SETTLING_MS = 5 * SECOND;

/** The progress before the first sweep. */
export function noProgress(now: number): Progress {
  const first = minuteOf(now) - 1;
  return { first, filed: first - 1, sampled: first - 1 };
}

/** The minutes that would go unrecorded if the next sweep came now. */
export function gapAt({ filed, sampled }: Progress, now: number): Gap {
  return {
    uncounted: { from: filed + 1, to: minuteOf(now) - TALLY_MINUTES - 1 },
    // A sweep that slips over the end of its minute still stands for that minute.
    unsampled: { from: sampled + 1, to: minuteOf(now) - 2 },
  };
}

/** What a sweep does that read the workers between two times. */
export function planFiling(stored: Progress, beganAt: number, now: number) {
  // A sweep whose clock was ahead has filed minutes that were not over, so those are filed again.
  const present = minuteOf(now);
  const progress = stored.filed < present ? stored : { ...stored, filed: present - 2, sampled: present - 1 };
  const gap = gapAt(progress, now);
  const filing = { from: progress.filed + 1, to: minuteOf(beganAt - SETTLING_MS) - 1 };
  const sampling = { from: Math.max(progress.sampled, gap.unsampled.to) + 1, to: minuteOf(now) };
  const hasGap = [gap.uncounted, gap.unsampled].some(({ from, to }) => from <= to);
  const next = {
    first: progress.first,
    filed: Math.max(progress.filed, filing.to),
    sampled: Math.max(progress.sampled, sampling.to),
  };
  return { filing, sampling, gap: hasGap ? gap : undefined, next };
}
