import * as z from "zod";
import { textMap } from "./answers.ts";
import { duration, fields, flag, integer, list, name, payload, taskId } from "./fields.ts";
import { continuation, forkFields, jobEnding, mapInputs } from "./jobs.ts";
import type { Path } from "./json.ts";
import { LIMITS } from "./limits.ts";
import { packedFlag } from "./packing.ts";
import { quarantine } from "./queues.ts";
import { labels, resources } from "./requirements.ts";
import { WIRE_VERSION } from "./versions.ts";

const ID_RULE = "must be 12 to 32 letters and digits";
const randomName = z.string(ID_RULE).regex(/^[0-9a-zA-Z]{12,32}$/, ID_RULE);

/** Made by the worker, afresh for every registration, and never used again. */
export const workerId = randomName;
/** Names one assignment. */
export const token = randomName;

const distinct = (max: number) =>
  list(name, 1, max).refine((names) => new Set(names).size === names.length, "must not name anything twice");

export const workerProfile = {
  /** In priority order. */
  queues: distinct(LIMITS.queuesPerWorker),
  activities: distinct(LIMITS.activitiesPerWorker),
  node: name.optional(),
  concurrency: integer(1, LIMITS.concurrency),
  labels: labels.optional(),
  resources: resources.optional(),
  /** How many affinity keys it keeps warm; default 1. */
  warmKeys: integer(1, LIMITS.warmKeys).optional(),
};

/** The rule that a profile's fields keep together, as the arguments of `refine`. */
export const fitsOneItem: [
  (profile: { concurrency: number; resources?: object }) => boolean,
  { path: string[]; message: string },
] = [
  ({ concurrency, resources = {} }) =>
    concurrency <= LIMITS.concurrencyWithResources || Object.keys(resources).length === 0,
  { path: ["concurrency"], message: `must be at most ${LIMITS.concurrencyWithResources} for a worker with resources` },
];

export const registration = fields({
  worker: workerId,
  ...workerProfile,
  /** Carries an operator's cordon over from an expired registration. */
  cordoned: flag.optional(),
  /** Names the ECS service that the worker is part of. Its workers rest in turn while any tells of a `surplus`. */
  fleet: name.optional(),
  /** The payloads of its assignments may be packed. */
  payloads: packedFlag,
}).refine(...fitsOneItem);

export const registered = z.object({
  inboxUrl: z.string(),
  leaseMs: z.number(),
  /** The control plane's clock. Every time in this protocol is on it, in milliseconds since the epoch. */
  now: z.number(),
});
export type Registered = z.output<typeof registered>;

const thrown = { message: z.string(), name: z.string().optional(), stack: z.string().optional() };

/** How a run ended. */
export const runOutcome = z.discriminatedUnion(
  "type",
  [
    fields({ type: z.literal("completed"), result: payload }),
    fields({ type: z.literal("threw"), ...thrown }),
    // A failed attempt that the handler has chosen. `after` takes the place of the backoff.
    fields({ type: z.literal("retried"), ...thrown, after: duration().optional() }),
    fields({ type: z.literal("timedOut"), clock: z.enum(["timeout", "progressTimeout"]) }),
    fields({ type: z.literal("rejected"), message: z.string() }),
    // With `step`, the run that follows the sleep is told that it has `waited`.
    fields({ type: z.literal("slept"), duration: duration(), input: payload, step: name.optional() }),
    // `step` does the same here. Only a resume with that very key then wakes the task, and its timeout wakes it too.
    fields({
      type: z.literal("suspended"),
      key: name.optional(),
      input: payload,
      timeout: duration(1).optional(),
      step: name.optional(),
    }),
    fields({ type: z.literal("continued"), request: continuation }),
    fields({ type: z.literal("forked"), ...forkFields }),
    // The handler's answer cannot be used, and another attempt would give the same: the task fails at once.
    fields({
      type: z.literal("unusable"),
      code: z.enum(["PAYLOAD_TOO_LARGE", "PAYLOAD_LOST", "INVALID_REQUEST", "INVALID_INPUT", "ACTIVITY_FAILED"]),
      message: z.string(),
    }),
    // `started` says that the handler had begun, in which case a call or query is not run again.
    fields({ type: z.literal("handedBack"), started: flag.optional() }),
  ],
  "must be a known outcome",
);
export type RunOutcome = z.output<typeof runOutcome>;

/** The outcome with each of its payloads replaced. */
export function mapPayloads(outcome: RunOutcome, replace: (payload: unknown, place: Path) => unknown): RunOutcome {
  switch (outcome.type) {
    case "completed":
      return { ...outcome, result: replace(outcome.result, ["result"]) };
    case "slept":
    case "suspended":
      return { ...outcome, input: replace(outcome.input, ["input"]) };
    case "continued":
      return { ...outcome, request: { ...outcome.request, input: replace(outcome.request.input, ["input"]) } };
    case "forked":
      return mapInputs(outcome, replace);
    default:
      return outcome;
  }
}

const tokens = list(token, 0, 4 * LIMITS.concurrency);

export const heartbeat = fields({
  /** Every token that the worker holds: waiting to start, running, hung, or finished and not yet acknowledged. */
  holding: tokens,
  /**
   * Those of the tokens with an outcome, a progress report or an extension that the control plane has not yet stored. It
   * does not time their runs out meanwhile.
   */
  unsent: tokens.optional(),
  /** When the list was taken. From then on the worker drops any delivery whose `pickupBy` is earlier. */
  asOf: z.number(),
  /** The nonce of the last probe that came through the inbox. */
  probe: randomName.optional(),
  /** The worker wants nothing new. It cannot be undone. */
  stopping: flag.optional(),
  /** ECS has refused to protect the worker, because its service has more protected tasks than it wants. */
  surplus: flag.optional(),
  /** SQS says that the inbox does not exist. */
  inboxMissing: flag.optional(),
  /** Polls that came back empty since the last heartbeat. */
  emptyPolls: integer(0, 1_000_000).optional(),
});
export type Heartbeat = z.output<typeof heartbeat>;

export const report = fields({
  worker: workerId,
  outcomes: list(
    fields({
      token,
      taskId,
      /** A `runOutcome`. Each is checked apart, so that a bad one fails its own task alone. */
      outcome: z.unknown(),
      /** The handler ignores its signal: record the outcome, but keep the slot until it is `released`. */
      stillRunning: flag.optional(),
    }),
    0,
    LIMITS.batchItems,
  ).default([]),
  /** Slots kept by `stillRunning` that are free again. */
  released: tokens.default([]),
  heartbeat: heartbeat.optional(),
});
export type Report = z.output<typeof report>;

const abort = z.object({ token, reason: z.enum(["CANCELLED", "TIMED_OUT", "WORKER_LOST"]) });
/** The assignment is over. The worker aborts its handler and reports any outcome, which frees the slot. */
export type Abort = z.output<typeof abort>;

export const reportAnswer = z.object({
  /** `expired`: abort every handler of this registration, and register afresh. */
  status: z.enum(["registered", "expired"]),
  now: z.number(),
  leaseMs: z.number(),
  /** An expired worker is told too, so that it can register afresh with the same cordon. */
  cordoned: z.boolean(),
  /** The activities that it is set aside for. It is left out where there are none. */
  quarantined: z.array(quarantine).optional(),
  /** Tokens whose outcomes were stale. Do not send them again. */
  refused: z.array(token),
  /** Tokens whose outcomes could not be stored this time. Send them again. */
  again: z.array(token),
  abort: z.array(abort),
});
export type ReportAnswer = z.output<typeof reportAnswer>;

export const progressReport = fields({
  worker: workerId,
  token,
  taskId,
  details: payload,
  /** The attempt may run this long from now, if that is longer than it had left. */
  extendBy: duration(1).optional(),
});

/** A join asks for the outcomes of its fork's children, from the one with the index `from`. */
export const childrenRequest = fields({
  worker: workerId.optional(),
  token,
  taskId,
  from: integer(0, LIMITS.forkChildren),
});

export const assignment = z.object({
  token,
  taskId: z.string(),
  namespace: z.string(),
  queue: z.string(),
  activity: z.string(),
  input: payload,
  headers: textMap.optional(),
  tags: textMap.optional(),
  /** The task's affinity key. */
  affinity: z.string().optional(),
  /** For a task with `needs`: the numbers of the units that are its own, by resource. */
  resources: z.record(z.string(), z.array(z.number())).optional(),
  /** The first task of its job. It is left out where that is this one. */
  root: z.string().optional(),
  attempt: z.number(),
  /** It is left out where only `retry.for` limits the attempts. */
  maxAttempts: z.number().optional(),
  run: z.number(),
  /** When the task became ready to run. */
  readyAt: z.number(),
  /** A delivery that arrives later is dropped: the control plane takes it back. */
  pickupBy: z.number(),
  /** The start time that a rate limit reserved. */
  notBefore: z.number().optional(),
  /** A caller's deadline: the handler never starts after it, and times out at it. */
  deadline: z.number().optional(),
  timeoutMs: z.number(),
  progressTimeoutMs: z.number().optional(),
  lastProgress: payload,
  resumeValue: payload,
  /** Set where an earlier run has stored steps. */
  hasSteps: z.boolean().optional(),
  /** The `step` of the last sleep or suspend, once that is over. Unless it timed out, its answer is the `resumeValue`. */
  waited: z.object({ step: z.string(), timedOut: z.boolean().optional() }).optional(),
  /** Set for a cleanup: how its job ended. */
  ended: jobEnding.optional(),
  /** Set for a join: how many children its fork had. */
  children: z.number().optional(),
  sequence: z.string().optional(),
  index: z.number().optional(),
  scheduledTime: z.string().optional(),
});
export type Assignment = z.output<typeof assignment>;

const v = z.literal(WIRE_VERSION);

/** What arrives in an inbox. Workers ignore fields and types that they do not know. */
export const inboxMessage = z.discriminatedUnion("type", [
  z.object({ v, type: z.literal("assign"), assignments: z.array(assignment) }),
  z.object({ v, type: z.literal("abort"), ...abort.shape }),
  // Answer at once with a heartbeat that carries the nonce.
  z.object({ v, type: z.literal("probe"), nonce: randomName }),
]);
export type InboxMessage = z.output<typeof inboxMessage>;
