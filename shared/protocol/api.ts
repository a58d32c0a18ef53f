import * as z from "zod";
import type { ClusterEvent } from "./events.ts";
import { duration, fields, flag, list, name, oneOf, payload, taskId, time } from "./fields.ts";
import { type GroupDescription, groupLimits, groupOptions } from "./groups.ts";
import { historyStart, type QueueMinute } from "./history.ts";
import { intakeOperatorApi } from "./intake.ts";
import { childrenPage } from "./jobs.ts";
import { HOUR, LIMITS } from "./limits.ts";
import { headers, tags } from "./metadata.ts";
import { objectApi } from "./objects.ts";
import { type Done, deploymentWide, done, reads, takes } from "./operation.ts";
import {
  type DeploymentStatus,
  type QueueDescription,
  type QueueSummary,
  rateLimit,
  type TableDescription,
  type WorkerDescription,
} from "./queues.ts";
import { listenerId, replyQueue, subscription } from "./replies.ts";
import { requires, resources } from "./requirements.ts";
import { scheduleOperatorApi } from "./schedules.ts";
import { sequenceOperatorApi, sequenceProducerApi } from "./sequences.ts";
import { stepAnswer, stepReport, stepsPage, stepsRequest } from "./steps.ts";
import { emission, streamPart, streamRequest } from "./streams.ts";
import { taskDescription } from "./task-description.ts";
import {
  cursor,
  deleted,
  moveFields,
  options,
  type Page,
  resumed,
  submitAnswer,
  type TaskDescription,
  taskFilter,
  taskResult,
  taskState,
} from "./tasks.ts";
import {
  childrenRequest,
  progressReport,
  registered,
  registration,
  report,
  reportAnswer,
  token,
  workerId,
} from "./workers.ts";

/** Proves that the caller may invoke the function, and that the function can read the table. */
const ping = takes(fields({})).gives(done);

/** Made by the caller and kept across its retries, so that a repeated request changes nothing. */
const requestId = token;

/** Served by the `submit` function. */
export const producerApi = {
  ping,
  /** Each entry is a `submission`, checked and answered apart. */
  submit: takes(fields({ tasks: list(z.unknown(), 1, LIMITS.batchItems) })).gives(z.array(submitAnswer)),
  /** Starts a `call` or `query`. Its task fails by its deadline at the latest; `results` gives the answer. */
  request: takes(
    fields({
      requestId,
      kind: oneOf(["call", "query"]),
      queue: name,
      activity: name,
      input: payload,
      headers: headers.optional(),
      node: name.optional(),
      requires: requires.optional(),
      needs: resources.optional(),
      group: groupOptions.optional(),
      tags: tags.optional(),
      affinity: options.shape.affinity,
      timeout: duration(1, HOUR),
    }),
  ).gives(z.object({ id: z.string() })),
  /** Answers in order, and for fewer ids than were asked where the results would not fit. */
  results: reads(fields({ ids: list(taskId, 1, LIMITS.batchItems) })).gives(z.array(taskResult)),
  /** Makes a reply queue, or renews its lease. */
  listen: takes(fields({ listener: listenerId })).gives(replyQueue),
  /** Answers as `results` does, and has the listener told of the tasks that are pending. */
  subscribe: takes(subscription).gives(z.array(taskResult)),
  /** The next chunks of the stream of a task's chain. */
  stream: reads(streamRequest).gives(streamPart),
  /** With `follow`, it describes the task that its chain has reached. With `whole`, it has references to large payloads. */
  describe: reads(
    fields({ id: taskId, follow: flag.optional(), whole: flag.optional(), upcoming: flag.optional() }),
  ).gives(taskDescription),
  /** Gives the state that the end of the chain is left in: a task that had already ended keeps its outcome. */
  cancel: takes(fields({ id: taskId })).gives(z.object({ state: taskState })),
  resume: takes(
    fields({ id: taskId, requestId, value: payload, key: name.optional(), suspension: name.optional() }),
  ).gives(resumed),
  retry: takes(fields({ id: taskId, requestId, input: payload, fresh: flag.optional() })).gives(done),
  runNow: takes(fields({ id: taskId, requestId })).gives(done),
  /** Changes what the waiting task at the end of a chain asks for. `moved` is false where it asked for that already. */
  move: takes(fields({ id: taskId, ...moveFields })).gives(z.object({ moved: z.boolean() })),
  /** Erases a whole job. With `ifEnded` or `ifCurrent`, one that is unfinished or has begun again since is left alone. */
  delete: takes(fields({ id: taskId, ifEnded: flag.optional(), ifCurrent: flag.optional() })).gives(deleted),
  ...objectApi,
  ...sequenceProducerApi,
};

/** Served by the `census` function. */
export const workerApi = {
  ping,
  register: takes(registration).gives(registered),
  report: takes(report).gives(reportAnswer),
  /** `stored` is false unless the worker holds the run. */
  progress: takes(progressReport).gives(z.object({ stored: z.boolean() })),
  /** `stored` is false unless the worker holds the run. Throws PAYLOAD_TOO_LARGE where the stream is full. */
  emit: takes(emission).gives(z.object({ stored: z.boolean() })),
  /** Stores the result of a step, unless the task has one of that name. `stored` is false unless the worker holds the run. */
  step: takes(stepReport).gives(stepAnswer),
  /** Throws INVALID_STATE unless the worker holds the run. */
  steps: takes(stepsRequest).gives(stepsPage),
  /** Throws INVALID_STATE unless the worker holds the run, and for a task that is no join. */
  children: takes(childrenRequest).gives(childrenPage),
  /** Hands back whatever is still assigned, at no cost to the tasks, and deletes the inbox. */
  deregister: takes(fields({ worker: workerId })).gives(done),
  ...objectApi,
};

/** Served by the `admin` function. */
export const operatorApi = {
  ping,
  status: reads(fields({})).gives<DeploymentStatus>(),
  drain: deploymentWide(takes(fields({ draining: flag })).gives<Done>()),
  "table.describe": deploymentWide(reads(fields({})).gives<TableDescription>()),
  "tasks.list": reads(fields({ filter: taskFilter, cursor })).gives<Page<TaskDescription>>(),
  "queues.list": reads(fields({ cursor })).gives<Page<QueueSummary>>(),
  "queues.describe": reads(fields({ name })).gives<QueueDescription>(),
  /** Oldest first, and by default those of the last hour. */
  "queues.history": reads(fields({ name, since: historyStart.optional(), cursor })).gives<Page<QueueMinute>>(),
  "queues.pause": takes(fields({ name, paused: flag })).gives<Done>(),
  /** Null removes the override. */
  "queues.limit": takes(fields({ name, rateLimit: rateLimit.nullable() })).gives<Done>(),
  /** Throws INVALID_STATE unless the queue is retired. */
  "queues.forget": takes(fields({ name })).gives<Done>(),
  "workers.list": reads(fields({ cursor })).gives<Page<WorkerDescription>>(),
  "workers.cordon": takes(fields({ id: workerId, cordoned: flag })).gives<Done>(),
  /** Ends every quarantine of a worker, and says how many there were. */
  "workers.restore": takes(fields({ id: workerId })).gives<{ restored: number }>(),
  /** Those that have tasks waiting and, with `all`, those that are paused or overridden too. */
  "groups.list": reads(fields({ all: flag.optional(), cursor })).gives<Page<GroupDescription>>(),
  "groups.describe": reads(fields({ key: name })).gives<GroupDescription>(),
  "groups.pause": takes(fields({ key: name, paused: flag })).gives<Done>(),
  /** Null removes the override. */
  "groups.limit": takes(fields({ key: name, limits: groupLimits.nullable() })).gives<Done>(),
  "events.list": reads(fields({ since: time.optional(), cursor })).gives<Page<ClusterEvent>>(),
  ...scheduleOperatorApi,
  ...sequenceOperatorApi,
  ...intakeOperatorApi,
};
