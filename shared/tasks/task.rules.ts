import * as z from "zod";
import { isoTime } from "../protocol/clock.ts";
import { DEFAULT_MAX_ATTEMPTS, HOUR, MINUTE, SECOND } from "../protocol/limits.ts";
import type { OptionChanges, Options } from "../protocol/tasks.ts";
import { outboxSchema } from "../table/outbox.rules.ts";
import { childCounts, firstFields, storedError, storedPayload } from "./fields.rules.ts";
import { roundingFields } from "./requirement.rules.ts";

const optionalNumber = z.number().optional();
const payload = storedPayload.optional();

/** Without `expiresAt`, an ended task is kept until something releases it. */
const ended = { at: z.number(), expiresAt: optionalNumber };

const status = z.discriminatedUnion("state", [
  z.object({ state: z.literal("delayed"), until: z.number(), step: z.string().optional() }),
  z.object({
    state: z.literal("parked"),
    since: z.number(),
    pointer: z.object({ partition: z.number(), place: z.string() }),
    /** It waits in the line of its group, and not in the backlog of its address. */
    forGroup: z.literal(true).optional(),
    /** Where its address differs from its own by being rounded. */
    rounded: z.object(roundingFields).optional(),
    /** How long its queue had been paused in all, when it parked. */
    pausedMs: z.number(),
    /** Until then it waits for a worker that is warm for its affinity key, if there is one. */
    warmUntil: optionalNumber,
    /** When one of its own clocks may run out. */
    checkAt: optionalNumber,
  }),
  z.object({
    state: z.literal("running"),
    token: z.string(),
    worker: z.string(),
    node: z.string().optional(),
    since: z.number(),
    /** How long it had been ready by then. */
    waitedMs: optionalNumber,
    /** The latest that the handler can have started. The control plane's timeouts count from here. */
    pickupBy: z.number(),
    progressAt: optionalNumber,
    /** The end of the attempt, where `ctx.extend` has put it beyond its timeout. */
    extendedTo: optionalNumber,
    /** Its worker is on trial, so a failure uses up no attempt. */
    free: z.literal(true).optional(),
  }),
  z.object({
    state: z.literal("suspended"),
    key: z.string().optional(),
    until: optionalNumber,
    step: z.string().optional(),
  }),
  z.object({
    state: z.literal("completed"),
    ...ended,
    result: payload,
    continuedAs: z.string().optional(),
    /** On the first task of a chain: the furthest that the chain is known to have got. */
    latest: z.object({ id: z.string(), link: z.number() }).optional(),
  }),
  z.object({ state: z.literal("failed"), ...ended, error: storedError }),
  z.object({ state: z.literal("cancelled"), ...ended }),
]);
export type Status = z.output<typeof status>;
export type StatusOf<State extends Status["state"]> = Extract<Status, { state: State }>;

/** A run that went wrong. `error` has the start of the message, and `rest` has whatever more there was to say. */
const failedRun = z.object({
  attempt: z.number(),
  run: z.number(),
  worker: z.string(),
  node: z.string().optional(),
  waitedMs: optionalNumber,
  startedAt: z.number(),
  endedAt: z.number(),
  error: z.object({ code: z.string(), message: z.string() }),
  rest: payload,
});
export type FailedRun = z.output<typeof failedRun>;

/**
 * Any other run. Nearly every task has one, so it is a row without names: the run, the attempt, the outcome, how long
 * after the task's creation it started, how long it had waited, how long it took, the worker, and its node if it has one.
 */
const plainRun = z.tuple([
  z.number(),
  z.number(),
  z.enum(["completed", "continued", "forked", "slept", "suspended", "handedBack", "cancelled"]),
  z.number(),
  z.number(),
  z.number(),
  z.string(),
  z.string().optional(),
]);
export type PlainRun = z.output<typeof plainRun>;

export const taskSchema = firstFields.extend({
  createdAt: z.number(),
  partition: z.number(),
  /** The names of the options that came from its queue's defaults, which what it starts does not inherit. */
  defaulted: z.array(z.string()).optional(),
  /** The queue that it was submitted to, where it has been moved to another. */
  movedFrom: z.string().optional(),
  /** The fork that it has made. It is suspended until the children have ended, and then keeps their counts. */
  fork: z.object({ id: z.string(), total: z.number(), round: z.number(), counts: childCounts.optional() }).optional(),
  progress: payload,
  resumeValue: payload,
  attempt: z.number(),
  run: z.number(),
  losses: z.number(),
  /** With `retry.for`, when that runs out. The first failed attempt sets it. */
  retryUntil: optionalNumber,
  /** The workers that it has failed on since a run last went well, with when that run began and whether it cost an attempt. */
  failedOn: z.array(z.object({ worker: z.string(), at: z.number(), charged: z.literal(true).optional() })).optional(),
  /** How the last attempt failed, while the task goes on. */
  lastError: storedError.optional(),
  /** Its latest runs that went wrong, and the latest of the others. Both are oldest first. */
  history: z.array(failedRun).optional(),
  runs: z.array(plainRun).optional(),
  /** The workers of the failed runs that `history` has dropped. They may still quote those errors. */
  droppedOn: z.array(z.string()).optional(),
  /** From when until when it was parked, each time that it ended there. */
  endedWaits: z.array(z.tuple([z.number(), z.number()])).optional(),
  /** The token of the last outcome, so that a repeat is acknowledged. */
  receipt: z.string().optional(),
  /** Its sequence has counted it as done. */
  skipped: z.literal(true).optional(),
  /** The run from which on its steps count. It is unset while it has none. */
  stepsSince: optionalNumber,
  /** The step whose sleep or suspend has ended since the task last began one. */
  waited: z.object({ step: z.string(), timedOut: z.literal(true).optional() }).optional(),
  /** The worker that was running it when it was cancelled. */
  cancelledOn: z.string().optional(),
  /** Set where a job with a cleanup has ended badly with this task. */
  cleanupTask: z.object({ id: z.string(), hasEnded: z.literal(true).optional() }).optional(),
  /** The number of a chain's first link, where its job has begun again. Links with lower numbers are of the old chain. */
  firstLink: optionalNumber,
  status,
  /** The permit of its group that it holds. With `paced`, it must take a start time from the group as it starts. */
  permit: z.object({ id: z.string(), paced: z.literal(true).optional() }).optional(),
  outbox: outboxSchema.optional(),
  /** Its job has been deleted. Until this time, what is left of it keeps a resent submit from creating it again. */
  erasedUntil: optionalNumber,
});
export type Task = z.output<typeof taskSchema>;
export type TaskIn<State extends Status["state"]> = Task & { status: StatusOf<State> };

export type Ended = TaskIn<"completed" | "failed" | "cancelled">;

export interface TaskRef {
  namespace: string;
  id: string;
}

/**
 * A task about to be written. `ready` is never stored: its write makes the task `running` or `parked`.
 * One that is `returning` from a worker keeps its place at the front.
 */
export type Draft = Omit<Task, "status"> & { status: Status | { state: "ready"; returning?: boolean } };

/** A draft as a decision gives it. `handlerHasEnded` says that the worker has reported the end of the task's run. */
export type Decision = Draft & { handlerHasEnded?: boolean };

export const isReturning = ({ status }: Draft): boolean => status.state === "ready" && status.returning === true;

export function isIn<State extends Status["state"]>(task: Task | undefined, state: State): task is TaskIn<State> {
  return task?.status.state === state;
}

export function hasEnded(task: Draft): task is Ended {
  return "at" in task.status;
}

/** Whether a task has ended, and so has any cleanup that its end called for. Until then its job keeps its key and its turn. */
export const isOver = (task: Draft): boolean => hasEnded(task) && (task.cleanupTask?.hasEnded ?? !task.cleanupTask);

export const linkOf = ({ chain, firstLink }: Draft): number => chain?.link ?? firstLink ?? 0;

/** Makes a task ready whose sleep or suspend is over. A sleep has no answer, so it counts as having timed out. */
export function awake(task: Task, by: "time" | "answer"): Draft {
  const timedOut = by === "time" || undefined;
  const step = "step" in task.status ? task.status.step : undefined;
  return { ...task, waited: step === undefined ? task.waited : { step, timedOut }, status: { state: "ready" } };
}

export function runsUnder(task: Task | undefined, token: string): task is TaskIn<"running"> {
  return isIn(task, "running") && task.status.token === token;
}

/** What a worker says of a run counts only under the run's token, and only if the run was handed to that worker. */
export function isHeldBy(task: Task | undefined, worker: string | undefined, token: string): task is TaskIn<"running"> {
  return runsUnder(task, token) && (worker === undefined || task.status.worker === worker);
}

/** Lays `own` over `base`. Only `retry` is merged field by field. */
export function mergeOptions(base: Options, own: OptionChanges<number>): Options {
  const defined = <Fields extends object>(fields: Fields): Fields =>
    Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Fields;
  const retry = base.retry && own.retry ? { retry: { ...base.retry, ...defined(own.retry) } } : {};
  const merged = Object.entries({ ...base, ...defined(own), ...retry });
  return Object.fromEntries(merged.filter(([, value]) => value !== null));
}

export const DEFAULT_OPTIONS = {
  priority: 3,
  fairnessWeight: 1,
  timeout: HOUR,
  maxWorkerLosses: 10,
  retry: { maxAttempts: DEFAULT_MAX_ATTEMPTS, initialDelay: SECOND, maxDelay: 5 * MINUTE, factor: 2 },
} as const;

/** A task that may be killing its workers. Each worker is given one such task at a time. */
export const isSuspect = (task: Draft): boolean => task.losses >= 2;

/** A task remembers this many of its failed runs. */
export const MOST_AVOIDED = 10;

/** The workers that a task has failed on since a run of it last went well. */
export function avoidedBy({ failedOn }: Draft): string[] | undefined {
  return failedOn && [...new Set(failedOn.map(({ worker }) => worker))];
}

/** What a handler, or an operator, is told of where a task came from. */
export function originFields({ origin }: Draft) {
  if (origin?.type === "sequence") return { sequence: origin.name, index: origin.index };
  return origin ? { schedule: origin.name, scheduledTime: isoTime(origin.time) } : {};
}
