import type { QueueId } from "./platform.ts";
import { SECOND } from "./protocol/limits.ts";
import type { FunctionId } from "./protocol/names.ts";

export interface FunctionWiring {
  description: string;
  timeoutSeconds: number;
  memoryMb: number;
  /** The queue whose messages it is given. */
  consumes?: QueueId;
  /** Whether the scheduler invokes it every minute, with `TICK`. */
  ticks?: boolean;
}

/** What triggers each function. The construct, the local runtime and the simulation are all built from this. */
export const WIRING: Record<FunctionId, FunctionWiring> = {
  submit: { description: "Accepts tasks and answers for them", timeoutSeconds: 30, memoryMb: 512 },
  census: {
    description: "Registers workers and takes their reports",
    timeoutSeconds: 30,
    memoryMb: 512,
  },
  admin: { description: "Answers operators", timeoutSeconds: 30, memoryMb: 512 },
  intake: { description: "Turns SQS messages into tasks", timeoutSeconds: 30, memoryMb: 512, consumes: "intake" },
  dispatch: { description: "Matches parked tasks to slots", timeoutSeconds: 30, memoryMb: 512, consumes: "redrive" },
  expiry: {
    description: "Acts on whatever is due, and sweeps for what was missed",
    timeoutSeconds: 50,
    memoryMb: 512,
    consumes: "timers",
    ticks: true,
  },
  cron: { description: "Keeps schedules declared and armed", timeoutSeconds: 50, memoryMb: 512, ticks: true },
};

/** Whatever a function had begun is over after this long. It is the longest timeout, with room for clocks that differ. */
export const OUTLASTS_FUNCTION_MS = (Math.max(...Object.values(WIRING).map((one) => one.timeoutSeconds)) + 10) * SECOND;

/** How every queue feeds its function. Each queue has a dead-letter queue of its own. */
export const EVENT_SOURCE_WIRING = {
  batchSize: 10,
  /** The default cap on one queue's invocations. Three such leave 850 of Lambda's usual 1,000 to heartbeats and submits. */
  maxConcurrency: 50,
  /** A queue's visibility timeout, in timeouts of its function. */
  visibilityFactor: 6,
  /** With that visibility, a message outlasts an hour's outage. */
  maxReceiveCount: 20,
  retentionDays: 14,
} as const;

/** The scheduler's event. With `rearm: true`, the sweep also replaces timer messages that are known to be lost. */
export const TICK = { v: 1, type: "tick" } as const;
