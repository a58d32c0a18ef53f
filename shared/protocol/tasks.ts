import * as z from "zod";
import { errorData } from "./answers.ts";
import { type Cleanup, cleanupOptions } from "./cleanup.ts";
import type { Duration } from "./duration.ts";
import type { ErrorData } from "./errors.ts";
import { duration, fields, integer, name, number, oneOf, payload, taskId, time, writtenDuration } from "./fields.ts";
import { debounceOptions, type GroupOptions, groupOptions, uniqueOptions } from "./groups.ts";
import type { JobEnding } from "./jobs.ts";
import { HOUR, RESERVED_ID_PREFIXES } from "./limits.ts";
import { headers, type TextMap, tags } from "./metadata.ts";
import { packedFlag } from "./packing.ts";
import type { Upcoming } from "./placements.ts";
import type { Census, Reason } from "./queues.ts";
import { type Requires, type Resources, requires, resources } from "./requirements.ts";

/** How a task is placed, ordered, bounded and retried. */
export interface TaskOptions<D extends Duration = Duration> {
  /** Run only on workers of this node. */
  node?: string;
  /** Run only on workers with these labels: equal to a value, one of a list, or within `{ min, max }`. */
  requires?: Requires;
  /** Whole units of a worker's resources that each run has to itself, beside one slot. */
  needs?: Resources;
  /** 1 (first) to 5; default 3. Strict: a lower priority waits for as long as a higher one has work. */
  priority?: number;
  /** Tasks of one priority share the workers between their keys. */
  fairnessKey?: string;
  /** The key's share, from 0.001 to 1000; default 1. */
  fairnessWeight?: number;
  /** The longest that one attempt may take; default 1 hour. */
  timeout?: D;
  /** The longest silence between `ctx.progress` calls. */
  progressTimeout?: D;
  /** The longest stay in the backlog, not counting a pause. */
  scheduleToStartTimeout?: D;
  /**
   * Defaults: 3 attempts, 1 s, 5 min, 2. `for` keeps trying for that long from the start of the first run that failed,
   * and any number of times unless there is a `maxAttempts` too.
   */
  retry?: { maxAttempts?: number; initialDelay?: D; maxDelay?: D; factor?: number; for?: D };
  /** How many workers may die under the task; default 10. */
  maxWorkerLosses?: number;
  /** Up to 8 names with a value each, by which `tasks.list` finds the task. It also has those of its job's first task. */
  tags?: Record<string, string>;
  /** Limits that the task shares with all others of the same key. */
  group?: GroupOptions;
  /** Prefers a worker that has lately run this key, and waits up to `wait` for a busy one; by default, not at all. */
  affinity?: { key: string; wait?: D };
}

/** The options of a job's first task. */
export interface JobOptions<D extends Duration = Duration> extends TaskOptions<D> {
  /** A task to run once if the job fails for good or is cancelled. No continuation or child inherits it. */
  cleanup?: Cleanup;
  /** How long each of the job's tasks is kept after its end, however it ended. At least an hour. */
  retention?: D;
}

/** Task options with every duration in milliseconds. */
export type Options = Omit<JobOptions<number>, "cleanup">;

/** Options to lay over inherited ones, where `null` clears one. */
export type OptionChanges<D extends Duration = Duration> = {
  [Name in keyof TaskOptions]?: TaskOptions<D>[Name] | null;
};

/** The fields of `TaskOptions`, reading durations with `span`. */
export function optionFields<Span extends z.ZodType<number>>(span: (min?: number) => Span) {
  return {
    node: name.optional(),
    requires: requires.optional(),
    needs: resources.optional(),
    priority: integer(1, 5).optional(),
    fairnessKey: name.optional(),
    fairnessWeight: number(0.001, 1000).optional(),
    timeout: span(1).optional(),
    progressTimeout: span(1).optional(),
    scheduleToStartTimeout: span(1).optional(),
    retry: fields({
      maxAttempts: integer(1, 1_000_000).optional(),
      initialDelay: span().optional(),
      maxDelay: span().optional(),
      factor: number(1, 100).optional(),
      for: span(1).optional(),
    }).optional(),
    maxWorkerLosses: integer(1, 1000).optional(),
    tags: tags.optional(),
    group: groupOptions.optional(),
    affinity: fields({ key: name, wait: span().optional() }).optional(),
  };
}

/** The fields of `JobOptions` but for the cleanup, whose limits differ from place to place. */
export function jobOptionFields<Span extends z.ZodType<number>>(span: (min?: number) => Span) {
  return { ...optionFields(span), retention: span(HOUR).optional() };
}

export const options = fields(optionFields(duration));

type Nullable<Shape extends z.ZodRawShape> = { [Name in keyof Shape]: z.ZodNullable<Shape[Name]> };

/** The fields of `OptionChanges`. */
export const optionChangeFields = Object.fromEntries(
  Object.entries(options.shape).map(([option, field]) => [option, field.nullable()]),
) as Nullable<typeof options.shape>;

/** What a move changes. `null` clears an option. */
export type Move = { queue?: string } & Pick<OptionChanges, "node" | "requires" | "needs" | "priority">;

export const moveFields = {
  queue: name.optional(),
  node: optionChangeFields.node,
  requires: optionChangeFields.requires,
  needs: optionChangeFields.needs,
  priority: optionChangeFields.priority,
};

const callerId = taskId.refine(
  (id) => !RESERVED_ID_PREFIXES.some((prefix) => id.startsWith(prefix)),
  `must not start with a prefix that the system uses (${RESERVED_ID_PREFIXES.join(" ")})`,
);

const EXCLUSIVE_FIELDS = [
  ["runAt", "delay"],
  ["debounce", "unique"],
  ["debounce", "delay"],
  ["debounce", "runAt"],
] as const;

function submissionWith<Span extends z.ZodType<number>>(span: (min?: number) => Span) {
  return fields({
    queue: name,
    activity: name,
    input: payload,
    headers: headers.optional(),
    id: callerId.optional(),
    namespace: name.optional(),
    delay: span().optional(),
    runAt: time.optional(),
    unique: uniqueOptions.optional(),
    debounce: debounceOptions(span).optional(),
    cleanup: cleanupOptions.optional(),
    ...jobOptionFields(span),
  }).superRefine((request: Record<string, unknown>, context) => {
    for (const [field, other] of EXCLUSIVE_FIELDS) {
      if (request[field] === undefined || request[other] === undefined) continue;
      context.addIssue({ code: "custom", path: [field], message: `cannot be given together with ${other}` });
    }
  });
}

/** One task, as the SDK submits it. */
export const submission = submissionWith(duration);
/** One task, as a message on the intake queue. */
export const intakeMessage = submissionWith(writtenDuration).safeExtend({ payloads: packedFlag });
export type Submission = z.output<typeof submission>;

export const submitAnswer = z.discriminatedUnion("ok", [
  z.object({ ok: z.literal(true), id: z.string(), created: z.boolean() }),
  z.object({ ok: z.literal(false), error: errorData }),
]);
export type SubmitAnswer = z.output<typeof submitAnswer>;

export const taskState = oneOf(["delayed", "parked", "running", "suspended", "completed", "failed", "cancelled"]);
export type TaskState = z.output<typeof taskState>;

export const taskFilter = fields({
  queue: name.optional(),
  state: taskState.optional(),
  activity: name.optional(),
  fairnessKey: name.optional(),
  errorCode: name.optional(),
  /** The key of their group. */
  group: name.optional(),
  /** The id of their job's first task. Without `order` or `tags`, each task comes before its children and its continuation. */
  root: taskId.optional(),
  /** The id of the task that made them. */
  parent: taskId.optional(),
  /** A task must have every one of them. */
  tags: tags.optional(),
  /** Bounds on the time of submission; both are inclusive. */
  since: time.optional(),
  until: time.optional(),
  /** By the time of submission. Without it and without `tags`, parked tasks come in backlog order and running ones by id. */
  order: oneOf(["newest", "oldest"]).optional(),
});
export type TaskFilter = z.input<typeof taskFilter>;

/** One run that ended in something other than the task's result. */
export interface AttemptDescription {
  attempt: number;
  run: number;
  worker: string;
  startedAt: string;
  endedAt: string;
  error: { code: string; message: string };
}

/** How a run ended. A run that timed out or was rejected has `failed`, and one whose worker died is `lost`. */
export const runEnding = z.enum([
  "completed",
  "continued",
  "forked",
  "slept",
  "suspended",
  "failed",
  "lost",
  "handedBack",
  "cancelled",
]);
export type RunEnding = z.output<typeof runEnding>;

/** One hand-over of a task to a worker. The run that is going on has no `endedAt` and no `outcome`. */
export interface RunDescription {
  run: number;
  attempt: number;
  /** From then until `startedAt`, the task waited for a worker, for its group or for a rate limit. */
  readyAt: string;
  startedAt: string;
  endedAt?: string;
  worker: string;
  node?: string;
  outcome?: RunEnding;
  /** A listing has only its code and the first 200 characters of its message. */
  error?: ErrorData;
}

/** The children of a fork. Those of a job that has failed or been cancelled count as cancelled even if they never started. */
export interface ChildCounts {
  total: number;
  completed: number;
  failed: number;
  cancelled: number;
}

export interface TaskDescription {
  id: string;
  namespace: string;
  queue: string;
  activity: string;
  state: TaskState;
  /** The first task of its job, which may be this one. */
  root: string;
  /** The task that made it, by `continueWith` or `fork`. */
  parent?: string;
  /** Its place among the children of its fork. The later tasks of a child have it too. */
  childIndex?: number;
  /** The children that it has forked or, for a join, those that it joins. */
  children?: ChildCounts;
  /** Set while it is suspended for its children: the ids of up to 50 that are unfinished, or are just being created. */
  waitsForChildren?: string[];
  /** With `describe({ upcoming: true })`: its children still to start, its join and its job's cleanup, by placement. */
  upcoming?: Upcoming[];
  /** `upcoming` has the first 100 placements, and there are others. */
  moreUpcoming?: boolean;
  /** True where it has bytes or a payload over 256 KiB, so that it is given to no worker with `plainPayloadsOnly`. */
  packedPayloads?: boolean;
  /** Why a parked task waits, with the census of its address. */
  reason?: Reason;
  census?: Census;
  /** With NO_QUEUE_DECLARATION, the declared queue whose name is most like that of its own. */
  nearestQueue?: string;
  /** With POLLERS_INCOMPATIBLE, what it requires or needs that no live worker has, in words. */
  gap?: string;
  /** Where it shares a backlog with tasks of other requirements, the `requires` of that address. */
  parkedUnder?: Requires;
  /** Until then, a parked task passes free workers over for a busy one that is warm for its affinity key. */
  waitsForWarmUntil?: string;
  /** Whether a parked task waits for a permit of its group, and not for a worker. */
  waitsForGroup?: boolean;
  /** The key that it was submitted with. */
  uniqueKey?: string;
  debounceKey?: string;
  /** A debounced task that is delayed until this task, which has the same key, has ended. */
  waitsForTask?: string;
  attempt: number;
  /** How many times the task has been handed to a worker. */
  run: number;
  workerLosses: number;
  /** Durations are in milliseconds. */
  options: Options;
  tags?: TextMap;
  createdAt: string;
  parkedAt?: string;
  startedAt?: string;
  finishedAt?: string;
  nextRunAt?: string;
  /** When `retry.for` runs out. It is set once an attempt has failed. */
  retryUntil?: string;
  /** How long `ctx.extend` lets the running attempt go on. */
  extendedTo?: string;
  worker?: string;
  /** Until its next run, the workers that it avoids because it has failed on them. */
  avoids?: string[];
  suspendedOn?: string;
  /** When its suspend or its wait times out. */
  timesOutAt?: string;
  /** Names the suspend that the task is in. A `resume` that gives it answers no other. */
  suspension?: string;
  continuedAs?: string;
  /** Listings leave out payloads that are stored apart from their task. */
  input?: unknown;
  headers?: TextMap;
  result?: unknown;
  progress?: unknown;
  /** The sizes in bytes of the payloads that are left out for being large. `describe({ whole: true })` fetches them. */
  large?: { input?: number; result?: number };
  /** The steps that it has stored, oldest first. Listings leave them out. */
  steps?: { name: string; storedAt: string }[];
  /** `steps` has about the first 1,000 by name, or a megabyte's worth, and there may be others. */
  moreSteps?: boolean;
  /** The step in whose sleep or wait it is. */
  waitsInStep?: string;
  /** Its job's cleanup. Once the job has ended badly with this task, `id` names the task that carries it out. */
  cleanup?: { activity: string; queue?: string; id?: string; hasEnded?: boolean };
  /** Set on the tasks of a cleanup: how the job that it undoes ended. */
  ended?: JobEnding;
  /** A cleanup that is delayed until its job's handlers have stopped. */
  waitsForHandlers?: boolean;
  /** Whether its job has emitted anything, up to this task. */
  streamed?: boolean;
  /** Why the task ended without a result or, while it goes on, how its last attempt failed. */
  error?: ErrorData;
  /** The last ten runs that failed or lost their worker. */
  attempts: AttemptDescription[];
  /** Oldest first: the last 10 runs that failed or were lost, the last 20 others, and the one that is going on. */
  runs: RunDescription[];
  /** How many of its runs are not in `runs`. The numbers of the others show where those were. */
  runsDropped: number;
  /** Its last 20 waits for a worker that a cancel or a timeout ended, and which so led to no run. */
  endedWaits?: { from: string; to: string }[];
  schedule?: string;
  scheduledTime?: string;
  sequence?: string;
  index?: number;
  /** Its sequence has counted it as done, so it cannot be retried. */
  skipped?: boolean;
}

/** A resume has woken its task, is kept for a suspend to come, or repeats a key or a request that was heard before. */
export const resumed = z.object({
  outcome: z.enum(["woken", "kept", "repeated"]),
  /** With `repeated`, where the task waits for that key again. A resume that names this suspension is heard. */
  suspension: z.string().optional(),
});
export type Resumed = z.output<typeof resumed>;

/** A job that is `deleting` is erased once its cleanup has ended. One that is `unfinished` has been left alone. With `more`, asking again goes on with the erasing. */
export const deleted = z.object({
  state: z.enum(["deleted", "deleting", "unfinished", "superseded"]),
  more: z.boolean().optional(),
});
export type Deleted = z.output<typeof deleted>;

/** Whether the id of a task's root has been used again since. The margin is for clocks that differ. */
export const isAnotherJob = (rootCreatedAt: number, taskCreatedAt: number): boolean =>
  rootCreatedAt > taskCreatedAt + 30_000;

/** Where a task's chain stands. On `pending`, ask again for `id`, which is further along after a `continueWith`. */
export const taskResult = z.discriminatedUnion("status", [
  // `subscribed` says that a `subscribe` has been recorded, so that news will come.
  z.object({ status: z.literal("pending"), id: z.string(), state: taskState, subscribed: z.boolean().optional() }),
  z.object({ status: z.literal("completed"), result: payload }),
  z.object({ status: z.literal("failed"), error: errorData }),
]);
export type TaskResult = z.output<typeof taskResult>;

export const cursor = z.string("must be the cursor of an earlier page").max(16_384).optional();

/** A page may be empty and still have a next one. */
export interface Page<Item> {
  items: Item[];
  cursor?: string;
}
