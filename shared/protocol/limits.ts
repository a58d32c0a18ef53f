export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const LIMITS = {
  /** An input, a result or a resume value: its JSON in UTF-8, and the bytes in it. */
  largestPayload: 100 * 1024 * 1024,
  /** The largest payload that passes through a function. A progress report and a chunk can be no larger. */
  payloadBytes: 256 * 1024,
  /** The same once it has been packed. Three such fit in one message of SQS. */
  packedBytes: 320 * 1024,
  /** The payloads of one fork, or of one append, that are objects. */
  objectsAtOnce: 1000,
  /** The affinity keys that one worker keeps warm. */
  warmKeys: 32,
  /** The distinct placements that a description gives of the tasks still to come. */
  upcoming: 100,
  payloadDepth: 256,
  /** The names and values of a task's headers together, in UTF-8. */
  headerBytes: 8 * 1024,
  tags: 8,
  nameBytes: 200,
  idBytes: 256,
  /** Any delay, sleep or timeout. */
  longestWaitMs: 366 * DAY,
  /** Tasks, ids or outcomes in one request. */
  batchItems: 500,
  /** Payloads in one request or response, under the 6 MB of a Lambda invoke. */
  batchBytes: 4 * 1024 * 1024,
  concurrency: 1000,
  /** A worker's units are reserved in one item, which must hold all its slots. */
  concurrencyWithResources: 256,
  /** A worker's labels, or a task's conditions on them, as JSON. */
  labelBytes: 2048,
  labelChoices: 64,
  resources: 8,
  resourceUnits: 1024,
  queuesPerWorker: 32,
  activitiesPerWorker: 500,
  partitions: 64,
  queueConcurrency: 1000,
  /** Also the most that run at once in a group that has only a rate limit. */
  groupConcurrency: 1000,
  forkChildren: 10_000,
  /** The children and the join of one fork together, as JSON. */
  forkBytes: 4 * 1024 * 1024,
  /** Forks within the children of forks. */
  forkDepth: 32,
  /** The chunks of one job's stream together, as JSON. Each is within the limit of a payload. */
  streamBytes: 64 * 1024 * 1024,
  /** The steps of one task, where a wait counts as two, and their results together. The SDKs hold a handler to these. */
  steps: 10_000,
  stepBytes: 32 * 1024 * 1024,
  /** The input of a cleanup that a schedule or a sequence gives to every task. */
  standingCleanupBytes: 8 * 1024,
  failedRunsKept: 10,
  otherRunsKept: 20,
  pendingResumes: 32,
  resumeKeys: 1000,
} as const;

/** Task ids that the system makes start with one of these. */
export const RESERVED_ID_PREFIXES = ["sched:", "seq:", "cont:", "call:", "intake:"] as const;

export const DEFAULT_MAX_ATTEMPTS = 3;
