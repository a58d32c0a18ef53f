import * as z from "zod";
import { duration, time } from "./fields.ts";
import { DAY } from "./limits.ts";

/** How long a queue's minutes are kept. */
export const HISTORY_MS = 7 * DAY;

/** A minute names this many activities at most, the busiest first. The others are in its totals alone. */
export const ACTIVITIES_A_MINUTE = 50;

/** Where a history begins: at a time, or so long ago. */
export const historyStart = z.union(
  [time.transform((at) => ({ at })), duration().transform((agoMs) => ({ agoMs }))],
  'must be a duration ago such as "2h", or an ISO 8601 time with a zone such as "2027-01-31T09:00:00Z"',
);
export type HistoryStart = z.output<typeof historyStart>;

export interface ActivityCounts {
  /** Runs that were handed to a worker. */
  started: number;
  /** Tasks that completed. */
  completed: number;
  /** Tasks that failed for good. */
  failed: number;
  /** Runs that failed or lost their worker, and whose task will run again. */
  retried: number;
}

/** Each is within a fifth of the true value, or is 0 for a time under 10 ms. */
export interface Percentiles {
  p50: number;
  p95: number;
}

/** One minute of a queue's past. */
export interface QueueMinute extends ActivityCounts {
  /** When the minute began. */
  at: string;
  /** How many tasks were parked at one moment of the minute. Null where the control plane did not look. */
  backlog: number | null;
  /** How long the runs that started had waited. Null where none started. */
  waitMs: Percentiles | null;
  /** How long the runs that ended had taken. Null where none ended. */
  runMs: Percentiles | null;
  byActivity: Record<string, ActivityCounts>;
  /** Whether the counts may be too low: the minute is not over, or some of it may have gone unrecorded. */
  incomplete: boolean;
}
