import { formatDuration } from "../../shared/protocol/duration.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { grouped, page, table } from "./markdown.ts";

function size(bytes: number): string {
  if (bytes < 1024) return `${bytes} bytes`;
  return bytes < 1024 * 1024 ? `${bytes / 1024} KiB` : `${bytes / 1024 / 1024} MiB`;
}

/** What each limit bounds, and how it is written. The compiler asks for a line here with every new limit. */
const WORDING: Record<keyof typeof LIMITS, [what: string, write: (limit: number) => string]> = {
  largestPayload: ["an input, a result or a resume value", size],
  payloadBytes: ["a progress report or a chunk; any larger payload goes through the bucket", size],
  packedBytes: ["such a payload once it is [packed](protocol.md#packed-payloads)", size],
  payloadDepth: ["levels of nesting in a payload", grouped],
  objectsAtOnce: ["inputs that go through the bucket, in one fork or one append", grouped],
  headerBytes: ["a task's headers, names and values together", size],
  tags: ["the tags that a task is given", grouped],
  nameBytes: ["a name or a key, with no control characters and no white space at its ends", size],
  idBytes: ["a task's id, by the same rule", size],
  longestWaitMs: ["a delay, a sleep, a timeout or any other duration", formatDuration],
  batchItems: ["tasks in one request; the SDKs split a longer list", grouped],
  batchBytes: ["payloads in one request, or one append", size],
  concurrency: ["the slots of a worker", grouped],
  concurrencyWithResources: ["the slots of a worker that has resources", grouped],
  queuesPerWorker: ["the queues of a worker", grouped],
  activitiesPerWorker: ["the activities of a worker", grouped],
  warmKeys: ["a worker's `warmKeys`", grouped],
  labelBytes: ["a worker's labels, or a task's `requires`, as JSON", size],
  labelChoices: ["the values to choose from in one condition", grouped],
  resources: ["the resources of a worker", grouped],
  resourceUnits: ["the units of one resource", grouped],
  partitions: ["a queue's `partitions`", grouped],
  queueConcurrency: ["a queue's `concurrency`", grouped],
  groupConcurrency: ["a group's `concurrency`; it also binds a group that has only a rate limit", grouped],
  forkChildren: ["the children of one fork; for more, let each child fork a part", grouped],
  forkBytes: ["a fork's children and join together, without the inputs that go through the bucket", size],
  forkDepth: ["forks within forks; a join that forks again is no deeper than its parent", grouped],
  streamBytes: ["a job's stream, over all its runs", size],
  steps: ["the steps of one task; a sleep, or a wait with a timeout, counts as two", grouped],
  stepBytes: ["their results together, without those that go through the bucket", size],
  standingCleanupBytes: ["the input of a schedule's or a sequence's cleanup", size],
  failedRunsKept: ["the runs that a task's record keeps, of those that failed or were lost", grouped],
  otherRunsKept: ["the other runs that it keeps", grouped],
  upcoming: ["placements in `describe({ upcoming: true })`", grouped],
  pendingResumes: ["resumes that wait for a suspend", grouped],
  resumeKeys: ["resume keys that a task and its continuations remember", grouped],
};

export function limitsPage(): string {
  const rows = Object.entries(WORDING).map(([name, [what, write]]) => [
    what,
    write(LIMITS[name as keyof typeof LIMITS]),
  ]);
  return page("Limits", "shared/protocol/limits.ts", [
    "[Options](options.md) has the range of each option. [Performance](../performance.md#what-limits-a-deployment) has the rates that a\n" +
      "deployment allows, and [configuration](configuration.md#what-grows-costly) what grows costly before it meets a limit.",
    table(["what", "at most"], rows),
  ]);
}
