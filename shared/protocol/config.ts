import * as z from "zod";
import { fields, flag, integer, list, name, oneOf, writtenDuration } from "./fields.ts";
import { HOUR, LIMITS, MINUTE, SECOND } from "./limits.ts";
import { DEFAULT_NAMESPACE } from "./operation.ts";
import { rateLimit } from "./queues.ts";
import { declaredSchedule } from "./schedules.ts";
import { optionFields } from "./tasks.ts";
import { nearest, quote } from "./text.ts";
import { validate } from "./validate.ts";

const queue = fields({
  name,
  namespace: name.default(DEFAULT_NAMESPACE),
  policy: oneOf(["strict", "durable_pending"]).default("strict"),
  availabilityTimeout: writtenDuration().optional(),
  unservedAlarmAfter: writtenDuration().default(2 * MINUTE),
  /** A new task queues behind a backlog that is older than this, even where it finds a free slot. */
  syncMatchBacklogAge: writtenDuration().default(5 * SECOND),
  /** A query fails with NO_RECENT_POLLER where no compatible worker was seen for this long. */
  recentPollerWindow: writtenDuration().default(20 * SECOND),
  /** How many of its tasks may run at once, beside what their groups allow. */
  concurrency: integer(1, LIMITS.queueConcurrency).optional(),
  rateLimit: rateLimit.optional(),
  partitions: integer(1, LIMITS.partitions).default(1),
  /** Set a worker aside for an activity that it fails while others succeed. */
  quarantine: flag.default(true),
  /** Publish TaskCompleted, TaskFailed and TaskCancelled. */
  taskEvents: flag.default(false),
  /** Emit this queue's own metrics beside the totals. */
  metrics: flag.default(false),
  defaults: fields(optionFields(writtenDuration)).default({}),
}).refine((declared) => declared.policy === "strict" || declared.availabilityTimeout === undefined, {
  path: ["availabilityTimeout"],
  message: 'applies to the "strict" policy only: under "durable_pending" tasks wait without limit',
});

/** A queue's settings, with defaults filled in and durations in milliseconds. */
export type QueueConfig = z.output<typeof queue>;

function refuseDuplicates(entries: { name: string; namespace: string }[], context: z.RefinementCtx): void {
  const seen = new Set<string>();
  for (const [index, entry] of entries.entries()) {
    const key = JSON.stringify([entry.namespace, entry.name]);
    if (seen.has(key)) context.addIssue({ code: "custom", path: [index, "name"], message: "is declared twice" });
    seen.add(key);
  }
}

export const configSchema = fields({
  $schema: z.string().optional(),
  workerLease: writtenDuration(2 * SECOND, HOUR).prefault("30s"),
  retention: writtenDuration(SECOND).prefault("7d"),
  failedRetention: writtenDuration(SECOND).prefault("30d"),
  queues: list(queue, 0, 10_000).superRefine(refuseDuplicates).default([]),
  schedules: list(declaredSchedule, 0, 10_000).superRefine(refuseDuplicates).default([]),
}).superRefine(({ queues, schedules }, context) => {
  for (const [index, schedule] of schedules.entries()) {
    const names = queues.filter((each) => each.namespace === schedule.namespace).map((each) => each.name);
    if (queues.length === 0 || names.includes(schedule.queue)) continue;
    const hint = names.length > 0 ? `; the nearest is ${quote(nearest(schedule.queue, names))}` : " of its namespace";
    context.addIssue({
      code: "custom",
      path: ["schedules", index, "queue"],
      message: `is not a declared queue${hint}`,
    });
  }
});

/** The configuration as it is written. */
export type TaskberthConfig = z.input<typeof configSchema>;
/** The configuration as it is understood. */
export type Config = z.output<typeof configSchema>;

export function parseConfig(written: unknown = {}): Config {
  return validate(configSchema, written, "configuration");
}

const UNDECLARED = queue.parse({ name: "undeclared" });

export function declaredQueue(config: Config, namespace: string, name: string): QueueConfig | undefined {
  return config.queues.find((declared) => declared.name === name && declared.namespace === namespace);
}

/** A queue's declared settings, or the defaults. */
export function queueConfig(config: Config, namespace: string, name: string): QueueConfig {
  return declaredQueue(config, namespace, name) ?? { ...UNDECLARED, namespace, name };
}
