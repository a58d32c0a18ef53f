// The stored fields that a task shares with what makes tasks: schedules, sequences and effects.

import * as z from "zod";
import { formOf } from "../protocol/packing.ts";
import { requirementFields } from "./requirement.rules.ts";

const optionalNumber = z.number().optional();
const storedTags = z.record(z.string(), z.string()).optional();

/** The limits of a group. */
export const storedLimits = z.object({
  concurrency: optionalNumber,
  rateLimit: z.object({ perSecond: z.number(), burst: optionalNumber }).optional(),
});

/** Task options as they are stored. */
export const storedOptions = z.object({
  node: z.string().optional(),
  ...requirementFields,
  priority: optionalNumber,
  fairnessKey: z.string().optional(),
  fairnessWeight: optionalNumber,
  timeout: optionalNumber,
  progressTimeout: optionalNumber,
  scheduleToStartTimeout: optionalNumber,
  retry: z
    .object({
      maxAttempts: optionalNumber,
      initialDelay: optionalNumber,
      maxDelay: optionalNumber,
      factor: optionalNumber,
      for: optionalNumber,
    })
    .optional(),
  maxWorkerLosses: optionalNumber,
  group: z.object({ key: z.string(), ordered: z.boolean().optional(), ...storedLimits.shape }).optional(),
  tags: storedTags,
  affinity: z.object({ key: z.string(), wait: optionalNumber }).optional(),
  retention: optionalNumber,
});

/** The options of a schedule or a sequence, each of whose tasks begins a job. */
export const storedJobOptions = storedOptions.extend({
  cleanup: z.object({ activity: z.string(), input: z.unknown().optional(), queue: z.string().optional() }).optional(),
});

/** Where a payload is packed, `form` says how. One that is kept elsewhere has its `size` in bytes. */
const packing = { form: z.enum(["text", "bytes", "object", "children"]).optional(), size: optionalNumber };

/** The JSON text of a plain payload or of a packed one's form, in place or in an item of its own. */
export const storedPayload = z.union([
  z.object({ json: z.string(), ...packing }),
  z.object({ ref: z.string(), bytes: z.number(), ...packing }),
]);
export type Payload = z.output<typeof storedPayload>;

/** A payload as a decision holds it, from one as it travels. If it needs an item of its own, the write moves it there. */
export function inline(wire: unknown): Payload | undefined {
  if (wire === undefined) return undefined;
  const form = formOf(wire);
  const json = JSON.stringify(form ?? wire);
  if (!form) return { json };
  if ("json" in form) return { json, form: form.bytes ? "bytes" : "text" };
  return { json, form: "object" in form ? "object" : "children", size: form.size };
}

/** Whether plain JSON cannot carry a payload, even inexactly. */
export const mustBePacked = (payload: Payload | undefined): boolean =>
  payload?.form !== undefined && payload.form !== "text";

export const storedError = z.object({
  code: z.string(),
  message: z.string(),
  retryable: z.boolean(),
  details: z.record(z.string(), z.unknown()),
});

/** What made a task. Every task of a chain has the origin of the first. */
const origin = z.discriminatedUnion("type", [
  z.object({ type: z.literal("schedule"), name: z.string(), time: z.number() }),
  z.object({ type: z.literal("sequence"), name: z.string(), incarnation: z.string(), index: z.number() }),
]);

const resumes = z.object({
  /** Resumes that no suspend has taken yet, oldest first. */
  pending: z.array(z.object({ key: z.string().optional(), value: storedPayload.optional() })),
  /** Digests of the keys and requests already heard. */
  heard: z.array(z.string()),
  /** The key of the resume that last woke the task, if that had no value. */
  emptyKey: z.string().optional(),
});

export const childCounts = z.object({
  total: z.number(),
  completed: z.number(),
  failed: z.number(),
  cancelled: z.number(),
});

/** Where a child stands in its fork. Each retry of the job begins a new `round`. */
export const storedSeat = z.object({
  fork: z.string(),
  bank: z.number(),
  number: z.number(),
  position: z.number(),
  round: z.number(),
});

/** A client that is to be told of a job's end or, with `changes`, of every change. */
const waiter = z.object({ listener: z.string(), ticket: z.string(), changes: z.literal(true).optional() });
export type Waiter = z.output<typeof waiter>;

/** How much of a chain's stream is stored, and the run and the request that stored the last page. */
const stream = z.object({ id: z.string(), pages: z.number(), bytes: z.number(), token: z.string(), batch: z.number() });
export type Stream = z.output<typeof stream>;

/** What a task is given when it is created. */
export const firstFields = z.object({
  namespace: z.string(),
  id: z.string(),
  queue: z.string(),
  activity: z.string(),
  /** A digest of the queue, the activity and the first input. A repeat of the id must match it. */
  digest: z.string(),
  options: storedOptions,
  input: storedPayload.optional(),
  headers: storedPayload.optional(),
  /** The tags of its job's first task, where its own differ from those. */
  jobTags: storedTags,
  /** The defaults of a queue that a move has cleared, for it and for what it starts there. */
  cleared: z.object({ queue: z.string(), names: z.array(z.string()) }).optional(),
  /** Some of its steps, or of the results that it joins, can be read only by a worker that knows packed payloads. */
  readsPacked: z.literal(true).optional(),
  resumes: resumes.optional(),
  /** The ids of the last `runNow` and retry. A chain passes them on, so that a repeat does nothing to the next task. */
  ranNowBy: z.string().optional(),
  retriedBy: z.string().optional(),
  origin: origin.optional(),
  /** `standIn` says that another submit created the task, under the id of the one that had claimed the key. */
  unique: z.object({ key: z.string(), standIn: z.literal(true).optional() }).optional(),
  /** Every task of a debounced chain has it, so that whichever ends the chain lets the next one start. */
  debounce: z
    .object({
      key: z.string(),
      window: z.number(),
      maxWait: optionalNumber,
      /** When it runs if nothing more is submitted, and the task whose end it must also wait for. */
      dueAt: optionalNumber,
      after: z.string().optional(),
      /** Digests of the ids of the latest submits that it has taken in. */
      heard: z.array(z.string()).optional(),
    })
    .optional(),
  /** Set on a task that `continueWith` made: the id of the chain's first task, and how many came before this one. */
  chain: z.object({ root: z.string(), link: z.number() }).optional(),
  /** The task that made it, by `continueWith` or `fork`. */
  parent: z.string().optional(),
  /** Set below a fork: the first task of the whole job, how many forks lie between, and its index in the last of them. */
  root: z.string().optional(),
  depth: optionalNumber,
  childIndex: optionalNumber,
  /** A child has it, and passes it along its chain, until its fork releases it. */
  seat: storedSeat.optional(),
  /** Set on a join: the fork whose children it reads. */
  joins: z.object({ id: z.string(), counts: childCounts }).optional(),
  /** The jobs whose turns it runs under, in the ordered groups of the tasks that it descends from by forks. */
  turns: z.array(z.object({ key: z.string(), job: z.string() })).optional(),
  /** Only a job's first task has the payloads: the cleanup's input, and its own `first` one if a run has replaced that. */
  cleanup: z
    .object({
      activity: z.string(),
      queue: z.string().optional(),
      input: storedPayload.optional(),
      first: z.object({ input: storedPayload.optional() }).optional(),
    })
    .optional(),
  /** Set on a cleanup, which passes it along its chain: the task with which its job ended, and how. */
  cleansUp: z.object({ after: z.string(), state: z.enum(["failed", "cancelled"]), error: storedError }).optional(),
  waiters: z.array(waiter).optional(),
  stream: stream.optional(),
  /** A run has been left unfinished since the stream's last chunk. */
  restarted: z.literal(true).optional(),
  /** Set for a `call` or `query`. `traitsOf` says what follows from it. */
  request: z.object({ kind: z.enum(["call", "query"]), deadline: z.number() }).optional(),
});

/** A task to create. Its queue's defaults are added to its options, and `createdAt` is the present by default. */
export const newTaskSchema = firstFields.extend({ runAt: optionalNumber, createdAt: optionalNumber });
export type NewTask = z.output<typeof newTaskSchema>;
