import * as z from "zod";
import type { Event } from "../../diagnosis/events.rules.ts";
import { isoTime } from "../../protocol/clock.ts";
import { nextOccurrence } from "../../protocol/cron/occurrences.ts";
import { timetableOf } from "../../protocol/cron/timetable.ts";
import type { ErrorData } from "../../protocol/errors.ts";
import { SECOND } from "../../protocol/limits.ts";
import { SCHEDULE_LIMITS, type ScheduleDefinition } from "../../protocol/schedules.ts";
import { digest } from "../../table/digest.rules.ts";
import { outboxSchema, owe } from "../../table/outbox.rules.ts";
import { type Payload, storedError, storedJobOptions, storedPayload } from "../../tasks/fields.rules.ts";
import { type Selection, type Skip, skipSchema } from "./occurrences.rules.ts";

const DEFAULT_REDRIVE_MS = 30 * SECOND;
/** How long whoever reached an occurrence has to start it before a timer does. */
const START_GRACE_MS = 10 * SECOND;

const run = z.object({
  taskId: z.string(),
  time: z.number(),
  startedAt: z.number(),
  manual: z.boolean(),
  /** The furthest known task of its chain, until the chain is seen to have ended. */
  unfinished: z.string().optional(),
});
export type Run = z.output<typeof run>;

export const scheduleSchema = z.object({
  namespace: z.string(),
  name: z.string(),
  cron: z.string(),
  timeZone: z.string(),
  queue: z.string(),
  activity: z.string(),
  input: storedPayload.optional(),
  options: storedJobOptions,
  enabled: z.boolean(),
  overlap: z.enum(["allow", "skip"]),
  catchUpMs: z.number().optional(),
  redriveMs: z.number(),
  declared: z.boolean(),
  paused: z.boolean(),
  reached: z.number(),
  waiting: z.array(z.number()),
  error: storedError.optional(),
  runs: z.array(run),
  skips: z.array(skipSchema),
  outbox: outboxSchema.optional(),
  wakeAt: z.number().optional(),
});
export type Schedule = z.output<typeof scheduleSchema>;

export interface ScheduleRef {
  namespace: string;
  name: string;
}

export const isActive = ({ enabled, paused }: Schedule): boolean => enabled && !paused;

/** Gives a schedule a definition. New times count from now; whatever waits is started under the new definition. */
export function define(
  current: Schedule | undefined,
  definition: ScheduleDefinition,
  { namespace, input, declared }: { namespace: string; input: Payload | undefined; declared: boolean },
  now: number,
): Schedule {
  const { name, cron, timeZone, queue, activity, enabled, overlap, catchUp, redriveInterval } = definition;
  const history = current ?? { paused: false, reached: now, waiting: [], runs: [], skips: [] };
  const sameTimes = current?.enabled && current.cron === cron && current.timeZone === timeZone;
  const schedule: Schedule = {
    ...history,
    ...{ namespace, name, cron, timeZone, queue, activity, input, enabled, overlap, declared },
    options: storedJobOptions.parse(definition),
    catchUpMs: catchUp,
    redriveMs: redriveInterval ?? DEFAULT_REDRIVE_MS,
    reached: sameTimes ? history.reached : Math.max(history.reached, now),
    error: undefined,
  };
  return armed(schedule, now);
}

/** The times that pass during a pause are neither started nor recorded. */
export function pausedIf(schedule: Schedule, paused: boolean, now: number): Schedule {
  if (schedule.paused === paused) return schedule;
  return armed({ ...schedule, paused, reached: paused ? schedule.reached : Math.max(schedule.reached, now) }, now);
}

/** Records what became of the occurrences that were reached, and owes an event for each skip. */
export function recordSelection(schedule: Schedule, { reached, waiting, skips }: Selection, now: number): Schedule {
  const recorded = {
    ...schedule,
    reached,
    waiting,
    skips: [...schedule.skips, ...skips].slice(-SCHEDULE_LIMITS.history),
  };
  const events = skips.map((skip) => ({ type: "publishEvent" as const, event: skipEvent(schedule, skip, now) }));
  return armed(owe(recorded, events, now), now + Math.min(schedule.redriveMs, START_GRACE_MS));
}

/** Records the runs that have their tasks, and why anything else still waits. */
export function recordStarts(
  schedule: Schedule,
  { runs, error }: { runs: Run[]; error?: ErrorData },
  now: number,
): Schedule {
  const started = runs.filter(({ time }) => schedule.waiting.includes(time));
  const waiting = schedule.waiting.filter((time) => !started.some((each) => each.time === time));
  const recorded = {
    ...withRuns(schedule, started),
    waiting,
    error: waiting.length > 0 ? error : undefined,
  };
  return armed(recorded, now + schedule.redriveMs);
}

export function withRuns(schedule: Schedule, runs: Run[]): Schedule {
  const fresh = runs.filter(({ taskId }) => !schedule.runs.some((known) => known.taskId === taskId));
  if (fresh.length === 0) return schedule;
  const all = [...schedule.runs, ...fresh];
  // Manual runs must not push the run that the overlap policy is waiting for out of sight.
  const watched = schedule.overlap === "skip" ? all.findLast((each) => !each.manual && each.unfinished) : undefined;
  return {
    ...schedule,
    runs: all.filter((each, at) => each === watched || at >= all.length - SCHEDULE_LIMITS.history),
  };
}

/** Sets the next wake-up: the next occurrence or, if that is sooner and an occurrence waits for its task, `retryAt`. */
function armed(schedule: Schedule, retryAt: number): Schedule {
  const active = isActive(schedule);
  const owes = active && schedule.waiting.length > 0;
  const next = active ? nextOccurrence(timetableOf(schedule), schedule.reached) : undefined;
  return { ...schedule, wakeAt: owes ? Math.min(retryAt, next ?? retryAt) : next };
}

function skipEvent({ namespace, name, queue }: Schedule, { reason, from, to }: Skip, now: number): Event {
  const type = "ScheduleSkipped";
  const detail = { namespace, schedule: name, queue, reason, from: isoTime(from), to: isoTime(to) };
  return { id: digest([type, detail]), namespace, type, time: now, detail };
}
