import * as z from "zod";
import { HOUR, MINUTE, SECOND } from "../protocol/limits.ts";
import type { Options } from "../protocol/tasks.ts";

const optionalNumber = z.number().optional();

/** Task options as they are stored. */
export const storedOptions = z.object({
  node: z.string().optional(),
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
    })
    .optional(),
  maxWorkerLosses: optionalNumber,
});

/** JSON text, in place or in an item of its own. */
export const storedPayload = z.union([
  z.object({ json: z.string() }),
  z.object({ ref: z.string(), bytes: z.number() }),
]);
export type Payload = z.output<typeof storedPayload>;
const payload = storedPayload.optional();

export const storedError = z.object({
  code: z.string(),
  message: z.string(),
  retryable: z.boolean(),
  details: z.record(z.string(), z.unknown()),
});

/** What made a task. Every task of a `continueWith` chain has the origin of the first. */
const origin = z.discriminatedUnion("type", [
  z.object({ type: z.literal("schedule"), name: z.string(), time: z.number() }),
  z.object({ type: z.literal("sequence"), name: z.string(), incarnation: z.string(), index: z.number() }),
]);

const resumes = z.object({
  /** Resumes that no suspend has taken yet, oldest first. */
  pending: z.array(z.object({ key: z.string().optional(), value: payload })),
  /** Digests of the keys and requests already heard. */
  heard: z.array(z.string()),
});

/** Without `expiresAt`, an ended task is kept until something releases it. */
const ended = { at: z.number(), expiresAt: optionalNumber };

const status = z.discriminatedUnion("state", [
  z.object({ state: z.literal("delayed"), until: z.number() }),
  z.object({
    state: z.literal("parked"),
    since: z.number(),
    pointer: z.object({ partition: z.number(), place: z.string() }),
    /** How long its queue had been paused in all, when it parked. */
    pausedMs: z.number(),
    /** When one of its own clocks may run out. */
    checkAt: optionalNumber,
  }),
  z.object({
    state: z.literal("running"),
    token: z.string(),
    worker: z.string(),
    since: z.number(),
    /** The latest that the handler can have started. The control plane's timeouts count from here. */
    pickupBy: z.number(),
    progressAt: optionalNumber,
  }),
  z.object({ state: z.literal("suspended"), key: z.string().optional(), until: optionalNumber }),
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

const child = z.object({
  id: z.string(),
  queue: z.string(),
  activity: z.string(),
  input: payload,
  options: storedOptions,
  runAt: optionalNumber,
  resumes: resumes.optional(),
});
export type Child = z.output<typeof child>;

export const taskSchema = z.object({
  namespace: z.string(),
  id: z.string(),
  queue: z.string(),
  activity: z.string(),
  /** Of the queue, activity and first input. A repeat of the id must match it. */
  digest: z.string(),
  /** Its own options over its queue's defaults. */
  options: storedOptions,
  createdAt: z.number(),
  partition: z.number(),
  input: payload,
  progress: payload,
  resumeValue: payload,
  resumes: resumes.optional(),
  attempt: z.number(),
  run: z.number(),
  losses: z.number(),
  /** How the last attempt failed, while the task goes on. */
  lastError: storedError.optional(),
  history: z
    .array(
      z.object({
        attempt: z.number(),
        run: z.number(),
        worker: z.string(),
        startedAt: z.number(),
        endedAt: z.number(),
        error: z.object({ code: z.string(), message: z.string() }),
      }),
    )
    .optional(),
  origin: origin.optional(),
  /** Set on a task that `continueWith` made: the id of the chain's first task, and how many came before this one. */
  chain: z.object({ root: z.string(), link: z.number() }).optional(),
  /** Set for a `call` or `query`. */
  request: z.object({ kind: z.enum(["call", "query"]), deadline: z.number() }).optional(),
  /** The token of the last outcome, and the id of the last retry: a repeat of either is acknowledged. */
  receipt: z.string().optional(),
  retriedBy: z.string().optional(),
  status,
  /** Follow-ups of its end that are still to do. */
  owed: z
    .object({
      dueAt: z.number(),
      child: child.optional(),
      event: z.literal(true).optional(),
      sequence: z.literal(true).optional(),
    })
    .optional(),
});
export type Task = z.output<typeof taskSchema>;
export type TaskIn<State extends Status["state"]> = Task & { status: StatusOf<State> };

export interface TaskRef {
  namespace: string;
  id: string;
}

/**
 * A task about to be written. `ready` is never stored: placing the task makes it `running` or `parked`.
 * One that is `returning` from a worker keeps its place at the front.
 */
export type Draft = Omit<Task, "status"> & { status: Status | { state: "ready"; returning?: boolean } };

export function isIn<State extends Status["state"]>(task: Task | undefined, state: State): task is TaskIn<State> {
  return task?.status.state === state;
}

export function hasEnded(task: Draft): task is TaskIn<"completed" | "failed" | "cancelled"> {
  return "at" in task.status;
}

export function runsUnder(task: Task | undefined, token: string): task is TaskIn<"running"> {
  return isIn(task, "running") && task.status.token === token;
}

export function mergeOptions(base: Options, own: Options): Options {
  const defined = <Fields extends object>(fields: Fields): Fields =>
    Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Fields;
  const retry = base.retry && own.retry ? { retry: { ...base.retry, ...defined(own.retry) } } : {};
  return { ...base, ...defined(own), ...retry };
}

export const DEFAULT_OPTIONS = {
  priority: 3,
  fairnessWeight: 1,
  timeout: HOUR,
  maxWorkerLosses: 10,
  retry: { maxAttempts: 3, initialDelay: SECOND, maxDelay: 5 * MINUTE, factor: 2 },
} as const;

/** A task that may be killing its workers. Each worker is given one such task at a time. */
export const isSuspect = (task: Draft): boolean => task.losses >= 2;

/** The names of those payloads that are items of their own. */
export const refsOf = (...payloads: (Payload | undefined)[]): string[] =>
  payloads.flatMap((payload) => (payload && "ref" in payload ? [payload.ref] : []));

/** The payload items of the fields that a child starts with. */
export const startingRefs = ({ input, resumes }: Pick<Child, "input" | "resumes">): string[] =>
  refsOf(input, ...(resumes?.pending ?? []).map(({ value }) => value));

/** The payload items that a task holds, or with `owed`, is still to pass on to its child. */
export function payloadRefs(task: Draft, { owed = false } = {}): string[] {
  const result = task.status.state === "completed" ? task.status.result : undefined;
  const toPassOn = owed && task.owed?.child ? startingRefs(task.owed.child) : [];
  return [...startingRefs(task), ...refsOf(task.progress, task.resumeValue, result), ...toPassOn];
}

/** When a task next needs attention. A running task has none: its slot stands for it. */
export function taskDueAt(task: Task): number | undefined {
  const { status } = task;
  switch (status.state) {
    case "delayed":
    case "suspended":
      return status.until;
    case "parked":
      return status.checkAt;
    case "running":
      return undefined;
    default:
      // Payload items have no TTL, so that they cannot go before a task that is retried. Their task removes them.
      if (task.owed) return task.owed.dueAt;
      return status.expiresAt !== undefined && payloadRefs(task).length > 0 ? status.expiresAt + MINUTE : undefined;
  }
}
