import * as z from "zod";
import { latestOccurrences, nextOccurrence, type Timetable } from "../../protocol/cron/occurrences.ts";
import { SCHEDULE_LIMITS } from "../../protocol/schedules.ts";

/** A stretch of occurrences that make no task; both ends are inclusive. */
export const skipSchema = z.object({
  reason: z.enum(["MISSED", "OVERLAP", "OVERFLOW"]),
  from: z.number(),
  to: z.number(),
});
export type Skip = z.output<typeof skipSchema>;

/** How far a schedule has come. */
export interface Progress {
  /** Every occurrence up to here has been started, skipped or put in `waiting`. */
  reached: number;
  /** Occurrences that are owed a task, oldest first. */
  waiting: number[];
}

export interface OccurrencePolicy {
  catchUpMs?: number;
  overlap: "allow" | "skip";
}

export interface Selection extends Progress {
  skips: Skip[];
  /** What no longer fitted in `waiting`. */
  dropped: number[];
}

/** Decides the fate of every occurrence since the schedule was last looked at. */
export function selectOccurrences(
  timetable: Timetable,
  { reached, waiting }: Progress,
  policy: OccurrencePolicy,
  { now, runUnfinished }: { now: number; runUnfinished: boolean },
): Selection {
  const first = nextOccurrence(timetable, reached);
  if (first === undefined || first > now) return { reached, waiting, skips: [], dropped: [] };

  const catchUpFrom = Math.max(reached, now - (policy.catchUpMs ?? 0) - 1);
  const toCatchUp = latestOccurrences(timetable, catchUpFrom, now, SCHEDULE_LIMITS.catchUp);
  const due = toCatchUp.length > 0 ? toCatchUp : latestOccurrences(timetable, reached, now, 1);
  const lastMissed = latestOccurrences(timetable, reached, Math.min(...due) - 1, 1);

  // An occurrence that waits for its task is an unfinished run too.
  const room = policy.overlap === "allow" ? due.length : runUnfinished || waiting.length > 0 ? 0 : 1;
  const overlapping = due.slice(0, due.length - room);
  const owed = [...waiting, ...due.slice(overlapping.length)];
  const dropped = owed.slice(0, -SCHEDULE_LIMITS.waiting);
  return {
    reached: Math.max(...due),
    waiting: owed.slice(dropped.length),
    skips: [
      ...stretch("OVERFLOW", dropped),
      ...stretch("MISSED", lastMissed.length > 0 ? [first, ...lastMissed] : []),
      ...stretch("OVERLAP", overlapping),
    ],
    dropped,
  };
}

function stretch(reason: Skip["reason"], times: number[]): Skip[] {
  return times.length === 0 ? [] : [{ reason, from: Math.min(...times), to: Math.max(...times) }];
}

/** `sched:{name}:{yyyyMMddTHHmmssZ}`, so that however often an occurrence is reached, it makes one task. */
export function occurrenceTaskId(name: string, time: number): string {
  return `sched:${name}:${new Date(time).toISOString().replace(/[-:]|\.\d+/g, "")}`;
}

export const manualTaskId = (name: string, requestId: string): string => `sched:${name}:manual-${requestId}`;
