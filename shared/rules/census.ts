import { describeDuration } from "../protocol/duration.ts";
import type { Census, Reason } from "../protocol/queues.ts";
import { quote } from "../protocol/text.ts";
import type { QueueRef, QueueSettings } from "./queue.ts";
import { isLive, roomOf, serves, type Worker } from "./worker.ts";

export interface AddressRef extends QueueRef {
  activity: string;
  node?: string;
}

export const addressId = ({ namespace, queue, activity, node }: AddressRef): string =>
  JSON.stringify([namespace, queue, activity, node]);

export function addressOf(task: QueueRef & { activity: string; options: { node?: string } }): AddressRef {
  return { namespace: task.namespace, queue: task.queue, activity: task.activity, node: task.options.node };
}

/** `departedAt` is when a compatible worker that has since gone was last seen. */
export function takeCensus(address: AddressRef, workers: readonly Worker[], now: number, departedAt?: number): Census {
  const pool = workers.filter((worker) => isLive(worker, now));
  const sightings = workers.filter((worker) => serves(worker, address)).map((worker) => worker.seenAt);
  const seenAt = Math.max(departedAt ?? 0, ...sightings);
  return {
    workersInPool: pool.length,
    workersServingActivity: pool.filter((worker) => worker.activities.includes(address.activity)).length,
    compatibleWorkers: pool.filter((worker) => serves(worker, address)).length,
    lastCompatiblePollerAgeMs: seenAt === 0 ? null : Math.max(0, now - seenAt),
  };
}

/** A queue's workers and rate limit at one moment. */
export interface Observation {
  workers: readonly Worker[];
  /** The rate limit has no start time to give at present. */
  throttled: boolean;
  now: number;
}

/** Why an address's tasks wait. Undefined where the census contradicts the miss: a compatible worker has room. */
export function classify(
  address: AddressRef,
  queue: Pick<QueueSettings, "paused" | "rateLimit">,
  { workers, throttled, now }: Observation,
  suspectsOnly = false,
): Reason | undefined {
  if (queue.paused) return "QUEUE_PAUSED";
  if (queue.rateLimit?.perSecond === 0) return "RATE_LIMITED";
  const pool = workers.filter((worker) => isLive(worker, now));
  if (pool.length === 0) return "NO_LIVE_POLLERS";
  const compatible = pool.filter((worker) => serves(worker, address));
  if (compatible.length === 0) return "POLLERS_INCOMPATIBLE";
  if (compatible.every((worker) => worker.probe !== undefined)) return "POLLERS_UNREACHABLE";
  if (throttled) return "RATE_LIMITED";
  const canTake = (worker: Worker) =>
    roomOf(worker, now) > 0 && worker.heldUntil <= now && !(suspectsOnly && worker.slots.some((slot) => slot.suspect));
  return compatible.some(canTake) ? undefined : "POLLERS_AT_CAPACITY";
}

export function lastPollerAge({ lastCompatiblePollerAgeMs: age }: Census): string {
  return age === null ? "never" : `${describeDuration(age)} ago`;
}

export function describeAddress({ namespace, queue, activity, node }: AddressRef): string {
  const where = namespace === "default" ? "" : ` in namespace ${quote(namespace)}`;
  return `activity ${quote(activity)}${node === undefined ? "" : ` for node ${quote(node)}`} on queue ${quote(queue)}${where}`;
}

const CAUSES: Record<Reason, string> = {
  NO_QUEUE_DECLARATION: "the queue is not declared, and no live worker serves it",
  NO_LIVE_POLLERS: "no live worker polls the queue",
  POLLERS_INCOMPATIBLE: "workers poll the queue, but none is compatible",
  POLLERS_UNREACHABLE: "the compatible workers heartbeat but do not pick up deliveries",
  POLLERS_AT_CAPACITY: "every compatible worker is full",
  RATE_LIMITED: "the queue's rate limit holds it back",
  QUEUE_PAUSED: "the queue is paused",
};

/** A reason and its census, as the end of a sentence. */
export function describeReason(reason: Reason, census: Census): string {
  const { workersInPool, workersServingActivity, compatibleWorkers } = census;
  return (
    `${CAUSES[reason]} (${reason}). Workers: ${workersInPool} in the pool, ${workersServingActivity} with the ` +
    `activity, ${compatibleWorkers} compatible; last compatible poller seen: ${lastPollerAge(census)}.`
  );
}
