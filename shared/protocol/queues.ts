import * as z from "zod";
import { instant, schemaOf } from "./answers.ts";
import { fields, integer, number } from "./fields.ts";
import type { Labels, Requires, Resources } from "./requirements.ts";
import type { Options } from "./tasks.ts";

export const REASONS = [
  "NO_QUEUE_DECLARATION",
  "NO_LIVE_POLLERS",
  "POLLERS_INCOMPATIBLE",
  "POLLERS_UNREACHABLE",
  "POLLERS_AT_CAPACITY",
  "RATE_LIMITED",
  "QUEUE_AT_LIMIT",
  "QUEUE_PAUSED",
  "DISPATCH_DELAYED",
  "GROUP_AT_LIMIT",
  "GROUP_RATE_LIMITED",
  "GROUP_PAUSED",
] as const;

/** Why a task waits. An open set: later releases may add reasons. */
export type Reason = (typeof REASONS)[number] | (string & {});

const UNSERVED: Reason[] = ["NO_QUEUE_DECLARATION", "NO_LIVE_POLLERS", "POLLERS_INCOMPATIBLE", "POLLERS_UNREACHABLE"];

/** Whether a reason means "served by nobody", as opposed to served slowly or held back on purpose. */
export function nobodyServes(reason: Reason | undefined): boolean {
  return UNSERVED.includes(reason ?? "");
}

/** A pool as seen from one address. Workers that are cordoned, stopping or past their lease are not counted. */
export interface Census {
  workersInPool: number;
  workersServingActivity: number;
  compatibleWorkers: number;
  /** Null where no compatible worker was seen in the last 30 days. */
  lastCompatiblePollerAgeMs: number | null;
}

export const census = schemaOf<Census>()({
  workersInPool: z.int(),
  workersServingActivity: z.int(),
  compatibleWorkers: z.int(),
  lastCompatiblePollerAgeMs: z.number().nullable(),
});

export type Policy = "strict" | "durable_pending";

export const rateLimit = fields({ perSecond: number(0, 100_000), burst: integer(1, 100_000).default(1) });
export interface RateLimit {
  perSecond: number;
  burst: number;
}

/** A worker is set aside for one activity of one queue. */
export interface Quarantine {
  queue: string;
  activity: string;
  since: string;
  /** The evidence, as a sentence. */
  summary: string;
  /** From when it is next tried with one task. */
  nextTrialAt: string;
}

export const quarantine = schemaOf<Quarantine>()({
  queue: z.string(),
  activity: z.string(),
  since: instant,
  summary: z.string(),
  nextTrialAt: instant,
});

/** What a worker has failed since it last succeeded at an activity, where it is not quarantined for that. */
export interface FailingStreak {
  queue: string;
  activity: string;
  /** How many different tasks it failed. */
  tasks: number;
  /** When the last of those runs began, and the start of its error. */
  lastAt: string;
  message: string;
}

export interface WorkerDescription {
  id: string;
  node: string | null;
  queues: string[];
  activities: string[];
  concurrency: number;
  slotsInUse: number;
  /** Each of these is left out where the worker has none. */
  labels?: Labels;
  resources?: Resources;
  resourcesInUse?: Resources;
  /** How many affinity keys it keeps warm, where it has said so. The default is 1. */
  warmKeys?: number;
  quarantined?: Quarantine[];
  failing?: FailingStreak[];
  /** True where its SDK cannot read bytes or a payload over 256 KiB, so that it is given no task that has them. */
  plainPayloadsOnly?: boolean;
  /**
   * `silent` has missed its lease and will be expired; `unreachable` heartbeats but does not pick up; `resting` is given
   * nothing new, so that ECS can stop it.
   */
  status: "active" | "starting" | "cordoned" | "resting" | "stopping" | "unreachable" | "silent";
  registeredAt: string;
  lastSeenAt: string;
}

/** One address with parked tasks. */
export interface UnservedAddress {
  activity: string;
  node: string | null;
  /** Tasks with different requirements wait at different addresses. */
  requires?: Requires;
  needs?: Resources;
  /** The worker that takes no smaller task until it has the units for one of these. */
  earmarkedWorker?: string;
  reason: Reason;
  /** With POLLERS_INCOMPATIBLE, what the tasks require or need that no live worker has, in words. */
  gap?: string;
  /** With NO_QUEUE_DECLARATION, the declared queue whose name is most like this one's. */
  nearestQueue?: string;
  /** Until then, the oldest task passes free workers over for a busy one that is warm for its affinity key. */
  waitsForWarmUntil?: string;
  waiting: number;
  /** When the reason began to hold. */
  since: string;
  census: Census;
  oldestTaskId: string;
  oldestWaitMs: number;
}

export interface BacklogFigures {
  size: number;
  /** The wait of the longest-waiting task at the front; 0 when there is none. */
  oldestAgeMs: number;
}

export interface QueueDescription {
  name: string;
  namespace: string;
  declared: boolean;
  policy: Policy;
  paused: boolean;
  partitions: number;
  /** The options that its tasks have unless they give their own; left out where there are none. */
  defaults?: Options;
  /** How many of its tasks may run at once; null where there is no such limit. */
  concurrency: number | null;
  /** The limit in force, and where it comes from. */
  rateLimit: (RateLimit & { source: "config" | "override" }) | null;
  /** Sizes are exact up to 1,000 tasks; beyond that `estimated` is true. Priority 0 is `call` and `query`. */
  backlog: BacklogFigures & { estimated: boolean; byPriority: (BacklogFigures & { priority: number })[] };
  /** Tasks a second over about the last minute; always estimates. */
  rates: { added: number; dispatched: number };
  running: number;
  workers: WorkerDescription[];
  unserved: UnservedAddress[];
}

export interface QueueSummary {
  name: string;
  declared: boolean;
  paused: boolean;
}

/** The settings that DynamoDB does not carry over to a restored table. */
export interface TableDescription {
  name: string;
  /** Whether DynamoDB removes the items that have expired. */
  timeToLive: boolean;
  pointInTimeRecovery: boolean;
}

export interface DeploymentStatus {
  deployment: string;
  accepting: boolean;
  /** Those that declare a queue, or have used one. The holder of a grant for one namespace is told of no other. */
  namespaces: string[];
  /** When the sweep last finished; null if it never has. */
  lastSweepAt: string | null;
  /** When DynamoDB last throttled the deployment, if it has in the last minute. */
  throttledAt?: string;
  /** When the control plane last failed to hear or to reach a worker through its own fault, if it has in the last minute. */
  cutOffAt?: string;
  now: string;
}
