import type { Census, Policy, Reason } from "./queues.ts";
import type { Requires, Resources } from "./requirements.ts";

/** The source of every event on the bus; an event's type is its detail-type. */
export const EVENT_SOURCE = "taskberth";

/** An open set: later releases may add types. */
export type EventType =
  | "DispatchParked"
  | "DispatchOverdue"
  | "DispatchRestored"
  | "DispatchCleared"
  | "DispatchRefused"
  | "WorkerExpired"
  | "WorkerQuarantined"
  | "WorkerRestored"
  | "ScheduleSkipped"
  | "SequenceBlocked"
  | "TaskCompleted"
  | "TaskFailed"
  | "TaskCancelled"
  | (string & {});

export interface ClusterEvent {
  /** The same in every delivery of one event; on the bus it is `detail.eventId`. */
  id: string;
  type: EventType;
  time: string;
  detail: Record<string, unknown>;
}

/** The detail of the Dispatch events. */
export type AddressEventDetail = {
  namespace: string;
  queue: string;
  activity: string;
  node: string | null;
  requires?: Requires;
  needs?: Resources;
  reason: Reason;
  policy: Policy;
  census: Census;
  /** How many tasks are parked; above 128 it is an estimate. A refusal does not count them, and has null. */
  waiting: number | null;
  oldestTaskId: string | null;
  oldestWaitMs: number;
  /** Nobody has served the address for its queue's `unservedAlarmAfter`. Such events go to the alarm topic. */
  page: boolean;
  /** The event as a sentence, with what to do about it. */
  summary: string;
};
