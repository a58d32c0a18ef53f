import * as z from "zod";
import { configSchema } from "../../shared/protocol/config.ts";
import { formatDuration } from "../../shared/protocol/duration.ts";

type JsonSchema = z.core.JSONSchema.JSONSchema;

/** What an editor and the reference say of each key. One that means two things is also given with its parent. */
const DESCRIPTIONS: Record<string, string> = {
  $schema: "Where editors find this schema.",
  workerLease:
    'How long a worker may be silent before it gets nothing new, from "2s" to "1h". Its tasks move on after twice that.',
  retention: "How long completed and cancelled tasks are kept, and their ids deduplicated.",
  failedRetention: "How long failed tasks are kept.",
  queues: "Once any queue is declared, a task for another is refused unless a live worker serves it.",
  schedules: "Cron schedules. A deploy adds, changes and removes the declared ones.",
  name: "Unique in its namespace.",
  namespace: "The namespace that it belongs to.",
  policy: "Under strict, availabilityTimeout can fail a task that nobody serves. Under durable_pending it waits.",
  availabilityTimeout: "Fails a task once nobody could serve it for this long. Unset, it waits. For strict only.",
  unservedAlarmAfter: 'How long tasks may go unserved before anyone is paged; default "2m".',
  syncMatchBacklogAge: 'A new task queues behind a backlog that is older than this; default "5s".',
  recentPollerWindow: 'A query fails where no compatible worker was seen for this long; default "20s".',
  rateLimit: "Bounds how fast the queue's tasks start, across all workers.",
  perSecond: "Tasks started a second. Fractions and 0 are allowed.",
  burst: "Tasks that may start at once.",
  partitions: "Spreads a hot queue's backlog over this many partition keys.",
  quarantine: "Set a worker aside for an activity that it fails while other workers succeed.",
  taskEvents: "Publish TaskCompleted, TaskFailed and TaskCancelled on the bus.",
  cleanup: "A task to run once if the job fails for good or is cancelled.",
  metrics: "Emit this queue's own CloudWatch metrics beside the totals.",
  defaults: "Task options for this queue. A task's own win.",
  node: "Run only on workers of this node.",
  requires: 'The labels that a worker must have: a value, a list to choose from, or { "min", "max" }.',
  needs: 'Whole units of a worker\'s resources, such as { "gpu": 2 }, beside one slot.',
  priority: "1 goes first; default 3. A busy priority starves those below it.",
  fairnessKey: "Tasks of one priority share the workers between their keys.",
  fairnessWeight: "The key's share; default 1.",
  timeout: 'The longest that one attempt may take; default "1h".',
  progressTimeout: "The longest silence between progress reports.",
  scheduleToStartTimeout: "The longest stay in the backlog, not counting a pause.",
  retry: "How a failed attempt is retried.",
  maxAttempts: "Attempts before the task fails; default 3.",
  initialDelay: 'The wait before the second attempt; default "1s".',
  maxDelay: 'The longest wait between attempts; default "5m".',
  factor: "How much each wait grows; default 2.",
  for: "Keep trying for this long. Without maxAttempts, any number of times.",
  tags: "Up to 8 names with a value each, by which tasks can be listed.",
  group: "Limits that the tasks share with all others of the same key, on any queue of the namespace.",
  affinity: "Prefers a worker that has lately run the same key.",
  wait: "How long a task waits for a busy worker that is warm for its key; default 0.",
  "affinity.key": "Names what a worker has to load, such as a model.",
  "group.key": "Names the group.",
  "group.concurrency": "How many of the group's tasks may run at once, across all workers.",
  "group.rateLimit": "Bounds how fast the group's tasks start.",
  "schedules.retention": "How long each task of the job is kept after its end, however it ended. At least an hour.",
  "cleanup.activity": "The activity that undoes the job's work.",
  "cleanup.input": "Its input.",
  "cleanup.queue": "Its queue, if not that of the job's first task.",
  concurrency: "How many tasks of the queue may run at once, across all workers.",
  ordered: "Runs the group's tasks one at a time, in the order submitted.",
  maxWorkerLosses: "How many workers may die under a task; default 10.",
  cron: 'Five fields of Unix cron, or "@daily" and its kin.',
  timeZone: 'An IANA zone, such as "Europe/Riga".',
  queue: "The queue of its tasks.",
  activity: "The activity of its tasks.",
  input: "The input of its tasks.",
  enabled: "A schedule that is not enabled never fires.",
  overlap: "With skip, an occurrence is skipped while the previous run is unfinished.",
  catchUp: "Replays missed occurrences that are no older than this, 100 at most. Unset, only the latest one starts.",
  redriveInterval:
    'How often an occurrence that could not be started is tried again, from "1s" to "1h"; default "30s".',
};

export const DURATION_PATTERN = "^\\s*(\\d+(\\.\\d+)?\\s*[A-Za-z]+\\s*)+$";

/** The schema of the written configuration. Rules that span several keys are beyond it. */
export function configJsonSchema(): JsonSchema {
  const generated = z.toJSONSchema(configSchema, {
    io: "input",
    target: "draft-7",
    override({ zodSchema, jsonSchema }) {
      if (zodSchema instanceof z.ZodPipe && zodSchema.safeParse("1h").data === 3_600_000)
        jsonSchema.pattern = DURATION_PATTERN;
    },
  });
  return { title: "Taskberth configuration", allowComments: true, allowTrailingCommas: true, ...described(generated) };
}

function described(schema: JsonSchema, parent = ""): JsonSchema {
  const { properties, items } = schema;
  const members = Object.entries(properties ?? {}).map(([key, member]) => [
    key,
    { description: DESCRIPTIONS[`${parent}.${key}`] ?? DESCRIPTIONS[key], ...described(member as JsonSchema, key) },
  ]);
  return {
    ...schema,
    ...(properties && { properties: Object.fromEntries(members) }),
    ...(items && { items: described(items as JsonSchema, parent) }),
  };
}

/** A parsed configuration with its milliseconds turned back into durations, so that it is a valid file itself. */
export function asWritten(value: unknown, schema: JsonSchema = configJsonSchema()): unknown {
  if (typeof value === "number" && schema.type === "string") return formatDuration(value);
  if (Array.isArray(value) && schema.items) return value.map((item) => asWritten(item, schema.items as JsonSchema));
  const { properties } = schema;
  if (!properties || typeof value !== "object" || value === null) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, member]) => [key, asWritten(member, (properties[key] ?? {}) as JsonSchema)]),
  );
}
