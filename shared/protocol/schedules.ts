import type * as z from "zod";
import { standingCleanup } from "./cleanup.ts";
import { refuseBadTiming, timingFields } from "./cron/timetable.ts";
import type { ErrorData } from "./errors.ts";
import { duration, fields, flag, name, oneOf, payload, writtenDuration } from "./fields.ts";
import { HOUR, SECOND } from "./limits.ts";
import { DEFAULT_NAMESPACE, type Done, reads, takes } from "./operation.ts";
import { refuseBadInput } from "./stored-input.ts";
import { cursor, type JobOptions, jobOptionFields, type Page } from "./tasks.ts";
import { token } from "./workers.ts";

export const SCHEDULE_LIMITS = {
  /** Missed occurrences that one `catchUp` replays. */
  catchUp: 100,
  /** Occurrences that wait to be started. */
  waiting: 256,
  /** Runs, and skips, that a description shows. */
  history: 10,
} as const;

function scheduleFields<Span extends z.ZodType<number>>(span: (min?: number, max?: number) => Span) {
  return {
    name,
    ...timingFields,
    queue: name,
    activity: name,
    input: payload,
    enabled: flag.default(true),
    /** With `skip`, an occurrence is skipped while the previous run is unfinished. */
    overlap: oneOf(["allow", "skip"]).default("allow"),
    /** Missed occurrences that are no older than this are replayed. Unset, only the latest one starts. */
    catchUp: span().optional(),
    /** How often an occurrence that could not be started is tried again; default 30 s. */
    redriveInterval: span(SECOND, HOUR).optional(),
    ...jobOptionFields(span),
    cleanup: standingCleanup.optional(),
  };
}

/** A schedule, as the SDK puts it. */
export const scheduleDefinition = fields(scheduleFields(duration)).superRefine(refuseBadTiming);
export type ScheduleDefinition = z.output<typeof scheduleDefinition>;

/** A schedule in the configuration. */
export const declaredSchedule = fields({
  ...scheduleFields(writtenDuration),
  namespace: name.default(DEFAULT_NAMESPACE),
})
  .superRefine(refuseBadTiming)
  .superRefine(refuseBadInput());

export interface ScheduleRun {
  taskId: string;
  scheduledTime: string;
  startedAt: string;
  /** Started by `trigger`. */
  manual: boolean;
}

/** A stretch of occurrences that made no task. */
export interface ScheduleSkip {
  /**
   * `MISSED`: a later occurrence was already due. `OVERLAP`: the previous run was unfinished.
   * `OVERFLOW`: too many were waiting to be started. An open set.
   */
  reason: "MISSED" | "OVERLAP" | "OVERFLOW" | (string & {});
  /** The first and the last of them. */
  from: string;
  to: string;
}

export interface ScheduleDescription {
  name: string;
  namespace: string;
  cron: string;
  timeZone: string;
  queue: string;
  activity: string;
  /** One over 256 KiB is left out, and listings leave out any that is stored apart from its schedule. */
  input?: unknown;
  /** The size in bytes of an input that is left out for being large. */
  large?: { input: number };
  /** Durations are in milliseconds. */
  options: JobOptions<number>;
  /** True where its input has bytes or is over 256 KiB. */
  packedPayloads?: boolean;
  overlap: "allow" | "skip";
  catchUpMs: number | null;
  redriveIntervalMs: number;
  /** Whether it comes from the configuration. */
  declared: boolean;
  /** It fires while it is enabled, which its definition says, and not paused, which an operator says. */
  enabled: boolean;
  paused: boolean;
  /** The next five times; none while it is disabled or paused. */
  next: string[];
  /** The times of occurrences that were reached and have no task yet, oldest first. */
  waiting: string[];
  /** Why they wait, or why the schedule cannot be evaluated. */
  error?: ErrorData;
  /** The last ten of each, oldest first. */
  recentRuns: ScheduleRun[];
  recentSkips: ScheduleSkip[];
}

export const scheduleOperatorApi = {
  /** Creates a schedule or replaces its definition; a pause and the history stay. */
  "schedules.put": takes(scheduleDefinition).gives<ScheduleDescription>(),
  "schedules.list": reads(fields({ cursor })).gives<Page<ScheduleDescription>>(),
  "schedules.describe": reads(fields({ name })).gives<ScheduleDescription>(),
  "schedules.pause": takes(fields({ name, paused: flag })).gives<Done>(),
  /** Starts a run now, whatever the pause and the overlap policy, and gives its task's id. */
  "schedules.trigger": takes(fields({ name, requestId: token })).gives<{ id: string }>(),
  /** Succeeds where there is no such schedule. */
  "schedules.delete": takes(fields({ name })).gives<Done>(),
};
