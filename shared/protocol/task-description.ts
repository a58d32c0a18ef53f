// The schema of `TaskDescription`, whose fields are explained in tasks.ts.
import * as z from "zod";
import { errorData, instant, schemaOf, textMap } from "./answers.ts";
import { payload } from "./fields.ts";
import type { GroupOptions } from "./groups.ts";
import { jobEnding } from "./jobs.ts";
import { upcoming } from "./placements.ts";
import { census } from "./queues.ts";
import { acceptedRequires } from "./requirements.ts";
import {
  type AttemptDescription,
  type ChildCounts,
  type JobOptions,
  type Options,
  type RunDescription,
  runEnding,
  type TaskDescription,
  taskState,
} from "./tasks.ts";

const describedGroup = schemaOf<GroupOptions>()({
  key: z.string(),
  concurrency: z.int().optional(),
  rateLimit: z.object({ perSecond: z.number(), burst: z.int().optional() }).optional(),
  ordered: z.boolean().optional(),
});

const describedRetry = schemaOf<NonNullable<Options["retry"]>>()({
  maxAttempts: z.int().optional(),
  initialDelay: z.number().optional(),
  maxDelay: z.number().optional(),
  factor: z.number().optional(),
  for: z.number().optional(),
});

const optionShape = {
  node: z.string().optional(),
  requires: acceptedRequires.optional(),
  needs: z.record(z.string(), z.int()).optional(),
  priority: z.int().optional(),
  fairnessKey: z.string().optional(),
  fairnessWeight: z.number().optional(),
  timeout: z.number().optional(),
  progressTimeout: z.number().optional(),
  scheduleToStartTimeout: z.number().optional(),
  retry: describedRetry.optional(),
  maxWorkerLosses: z.int().optional(),
  tags: textMap.optional(),
  group: describedGroup.optional(),
  affinity: z.object({ key: z.string(), wait: z.number().optional() }).optional(),
  retention: z.number().optional(),
};

export const describedOptions = schemaOf<Options>()(optionShape);

export const describedJobOptions = schemaOf<JobOptions<number>>()({
  ...optionShape,
  cleanup: z.object({ activity: z.string(), input: payload, queue: z.string().optional() }).optional(),
});

const attemptDescription = schemaOf<AttemptDescription>()({
  attempt: z.int(),
  run: z.int(),
  worker: z.string(),
  startedAt: instant,
  endedAt: instant,
  error: z.object({ code: z.string(), message: z.string() }),
});

const runDescription = schemaOf<RunDescription>()({
  run: z.int(),
  attempt: z.int(),
  readyAt: instant,
  startedAt: instant,
  endedAt: instant.optional(),
  worker: z.string(),
  node: z.string().optional(),
  outcome: runEnding.optional(),
  error: errorData.optional(),
});

const childCounts = schemaOf<ChildCounts>()({
  total: z.int(),
  completed: z.int(),
  failed: z.int(),
  cancelled: z.int(),
});

export const taskDescription = schemaOf<TaskDescription>()({
  id: z.string(),
  namespace: z.string(),
  queue: z.string(),
  activity: z.string(),
  state: taskState,
  root: z.string(),
  parent: z.string().optional(),
  childIndex: z.int().optional(),
  children: childCounts.optional(),
  waitsForChildren: z.array(z.string()).optional(),
  upcoming: z.array(upcoming).optional(),
  moreUpcoming: z.boolean().optional(),
  packedPayloads: z.boolean().optional(),
  reason: z.string().optional(),
  census: census.optional(),
  nearestQueue: z.string().optional(),
  gap: z.string().optional(),
  parkedUnder: acceptedRequires.optional(),
  waitsForWarmUntil: instant.optional(),
  waitsForGroup: z.boolean().optional(),
  uniqueKey: z.string().optional(),
  debounceKey: z.string().optional(),
  waitsForTask: z.string().optional(),
  attempt: z.int(),
  run: z.int(),
  workerLosses: z.int(),
  options: describedOptions,
  tags: textMap.optional(),
  createdAt: instant,
  parkedAt: instant.optional(),
  startedAt: instant.optional(),
  finishedAt: instant.optional(),
  nextRunAt: instant.optional(),
  retryUntil: instant.optional(),
  extendedTo: instant.optional(),
  worker: z.string().optional(),
  avoids: z.array(z.string()).optional(),
  suspendedOn: z.string().optional(),
  timesOutAt: instant.optional(),
  suspension: z.string().optional(),
  continuedAs: z.string().optional(),
  input: payload,
  headers: textMap.optional(),
  result: payload,
  progress: payload,
  large: z.object({ input: z.int().optional(), result: z.int().optional() }).optional(),
  steps: z.array(z.object({ name: z.string(), storedAt: instant })).optional(),
  moreSteps: z.boolean().optional(),
  waitsInStep: z.string().optional(),
  cleanup: z
    .object({
      activity: z.string(),
      queue: z.string().optional(),
      id: z.string().optional(),
      hasEnded: z.boolean().optional(),
    })
    .optional(),
  ended: jobEnding.optional(),
  waitsForHandlers: z.boolean().optional(),
  streamed: z.boolean().optional(),
  error: errorData.optional(),
  attempts: z.array(attemptDescription),
  runs: z.array(runDescription),
  runsDropped: z.int(),
  endedWaits: z.array(z.object({ from: instant, to: instant })).optional(),
  schedule: z.string().optional(),
  scheduledTime: instant.optional(),
  sequence: z.string().optional(),
  index: z.int().optional(),
  skipped: z.boolean().optional(),
});
