import { sumOf } from "../protocol/collections.ts";
import { type Config, declaredQueue } from "../protocol/config.ts";
import { describeDuration } from "../protocol/duration.ts";
import { describeGap, describeRequirement, serves } from "../protocol/offers.ts";
import type { Census, Reason } from "../protocol/queues.ts";
import { nearest, quote } from "../protocol/text.ts";
import type { AddressRef, QueueRef } from "../tasks/address.rules.ts";
import { hasRequirement } from "../tasks/requirement.rules.ts";
import { type Kind, offering } from "../workers/kinds.rules.ts";
import { isLive, type Worker } from "../workers/worker.rules.ts";

/** What has been read of a pool at one moment. */
export interface PoolSample {
  /** The whole pool if it is small, and otherwise enough of it to tell why a task waits. */
  workers: readonly Worker[];
  /** The pool's kinds, whose counts stand for the workers that were not read. None where all were. */
  kinds: readonly Kind[];
  now: number;
}

/** `departedAt` is when a compatible worker that has since gone was last seen. */
export function takeCensus(address: AddressRef, { workers, kinds, now }: PoolSample, departedAt = 0): Census {
  const offers = ({ activities }: Kind | Worker) => activities.includes(address.activity);
  const live = workers.filter((worker) => isLive(worker, now));
  const compatible = live.filter((worker) => serves(worker, address));
  // A kind's count may be out of date, so it is believed only where the sample has a live worker to show for it.
  const count = (seen: readonly Worker[], counted: readonly Kind[]) => {
    const lastCount = sumOf(counted, (kind) => kind.live ?? 0);
    return seen.length === 0 ? 0 : Math.max(seen.length, lastCount);
  };
  const workersServingActivity = count(live.filter(offers), kinds.filter(offers));
  const sightings = workers.filter((worker) => serves(worker, address)).map((worker) => worker.seenAt);
  const seenAt = Math.max(departedAt, ...sightings);
  return {
    workersInPool: count(live, kinds),
    workersServingActivity,
    compatibleWorkers: address.node === undefined ? count(compatible, offering(kinds, address)) : compatible.length,
    lastCompatiblePollerAgeMs: seenAt === 0 ? null : Math.max(0, now - seenAt),
  };
}

/** Why an address's tasks wait. */
export interface Diagnosis {
  reason: Reason;
  census: Census;
  nearestQueue?: string;
  gap?: string;
  /** Set where a free worker is passed over for a busy one that is warm. */
  waitsForWarmUntil?: string;
}

/** What an address requires that none of the live workers which have its activity and its node can give. */
export function gapAt(address: AddressRef, { workers, kinds, now }: PoolSample, census: Census): string | undefined {
  const { activity, node, queue } = address;
  const near = workers.filter((worker) => isLive(worker, now) && serves(worker, { activity, node }));
  if (!hasRequirement(address) || near.length === 0 || census.compatibleWorkers > 0) return undefined;
  const counted = node === undefined ? offering(kinds, { activity }).filter(({ live }) => live) : [];
  const offers = [...near, ...counted.filter((kind) => !offering([kind], address)[0])];
  const count = node === undefined ? census.workersServingActivity : near.length;
  const which = count < census.workersInPool ? " that could otherwise take it" : "";
  const text = `the ${count === 1 ? "worker" : `${count} workers`} of ${quote(queue)}${which}`;
  return describeGap(address, offers, { text, count });
}

/** Whether queues are declared, and this one is not. */
export const isUndeclared = (config: Config, { namespace, queue }: QueueRef): boolean =>
  config.queues.length > 0 && !declaredQueue(config, namespace, queue);

/** The declared queue of the same namespace whose name is most like this one's. */
export function nearestDeclared(config: Config, { namespace, queue }: QueueRef): string | undefined {
  const names = config.queues.filter((declared) => declared.namespace === namespace).map(({ name }) => name);
  return names.length > 0 ? nearest(queue, names) : undefined;
}

/** Turns what the admission rule said into a reason. Where it found no obstacle, the control plane is the cause. */
export function diagnose(address: AddressRef, obstacle: Reason | undefined, census: Census, config: Config): Diagnosis {
  // An undeclared queue that a worker has served lately is not misspelt: its workers are missing.
  const neverServed = obstacle === "NO_LIVE_POLLERS" && census.lastCompatiblePollerAgeMs === null;
  if (neverServed && isUndeclared(config, address)) {
    return { reason: "NO_QUEUE_DECLARATION", census, nearestQueue: nearestDeclared(config, address) };
  }
  return { reason: obstacle ?? "DISPATCH_DELAYED", census };
}

export function lastPollerAge({ lastCompatiblePollerAgeMs: age }: Census): string {
  return age === null ? "never" : `${describeDuration(age)} ago`;
}

export function describeAddress(address: AddressRef): string {
  const { namespace, queue, activity, node } = address;
  const needing = hasRequirement(address) ? ` (with ${describeRequirement(address)})` : "";
  const where = namespace === "default" ? "" : ` in namespace ${quote(namespace)}`;
  return `activity ${quote(activity)}${needing}${node === undefined ? "" : ` for node ${quote(node)}`} on queue ${quote(queue)}${where}`;
}

const CAUSES: Record<Reason, string> = {
  NO_QUEUE_DECLARATION: "the queue is not declared, and no live worker serves it",
  NO_LIVE_POLLERS: "no live worker polls the queue",
  POLLERS_INCOMPATIBLE: "workers poll the queue, but none is compatible",
  POLLERS_UNREACHABLE: "the compatible workers heartbeat but do not pick up deliveries",
  POLLERS_AT_CAPACITY: "every compatible worker is full, or is passed over for it",
  RATE_LIMITED: "the queue's rate limit holds it back",
  QUEUE_AT_LIMIT: "the queue has as many tasks at work as it allows",
  QUEUE_PAUSED: "the queue is paused",
  GROUP_AT_LIMIT: "its group has as many tasks at work as it allows",
  GROUP_RATE_LIMITED: "its group's rate limit holds it back",
  GROUP_PAUSED: "its group is paused",
  DISPATCH_DELAYED: "a worker has room, and the control plane has not handed the task over",
};

/** A reason and its census, as the end of a sentence. */
export function describeReason({ reason, census, nearestQueue, gap }: Diagnosis): string {
  const hint = nearestQueue === undefined ? "" : `; the nearest declared queue is ${quote(nearestQueue)}`;
  const { workersInPool, workersServingActivity, compatibleWorkers } = census;
  return (
    `${CAUSES[reason]}${hint}${gap === undefined ? "" : `: the task ${gap}`} (${reason}). Workers: ${workersInPool} in the pool, ${workersServingActivity} with the ` +
    `activity, ${compatibleWorkers} compatible; last compatible poller seen: ${lastPollerAge(census)}.`
  );
}
