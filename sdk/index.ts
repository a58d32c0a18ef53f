// This comes first, since it must run before the AWS SDK loads.
import "./connection/bundled-require.ts";

export type { Duration } from "../shared/protocol/duration.ts";
export { type ErrorCode, TaskberthError } from "../shared/protocol/errors.ts";
export type { ClusterEvent } from "../shared/protocol/events.ts";
export type { GroupDescription, GroupLimits, GroupOptions } from "../shared/protocol/groups.ts";
export type { ActivityCounts, Percentiles, QueueMinute } from "../shared/protocol/history.ts";
export type { SetAsideMessage } from "../shared/protocol/intake.ts";
export type { ChildOutcome, JobEnding } from "../shared/protocol/jobs.ts";
export type {
  Census,
  DeploymentStatus,
  FailingStreak,
  Quarantine,
  QueueDescription,
  QueueSummary,
  Reason,
  WorkerDescription,
} from "../shared/protocol/queues.ts";
export type { Labels, Requires, Resources } from "../shared/protocol/requirements.ts";
export type { ScheduleDescription } from "../shared/protocol/schedules.ts";
export type { SequenceDescription } from "../shared/protocol/sequences.ts";
export type { Chunk } from "../shared/protocol/streams.ts";
export type { Move, TaskDescription, TaskFilter, TaskOptions, TaskState } from "../shared/protocol/tasks.ts";
export type { Activities } from "./activities/activities.ts";
export { activity } from "./activities/activity.ts";
export { type BatchItem, type BatchOptions, batch } from "./activities/batch.ts";
export type { CallLimits } from "./client/call-limits.ts";
export {
  type CallRequest,
  Client,
  type ClientOptions,
  type SubmitRequest,
  type SubmitResult,
} from "./client/client.ts";
export type { ClientMiddleware } from "./client/middleware.ts";
export type { ScheduleRequest } from "./client/schedules.ts";
export type { SequenceRequest } from "./client/sequences.ts";
export type { Task } from "./client/task.ts";
export type { Context, Continuation, ForkOptions, Outcome } from "./worker/context.ts";
export type { WorkerEvents } from "./worker/events.ts";
export type { Health } from "./worker/health.ts";
export type { Logger } from "./worker/logger.ts";
export type { WorkerMiddleware } from "./worker/middleware.ts";
export type { WorkerOptions } from "./worker/options.ts";
export { Worker } from "./worker/worker.ts";
