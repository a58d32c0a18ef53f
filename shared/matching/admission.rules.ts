// Whether a task may start on a worker. Sync match, the pass and the reason that users see all ask here, so the reason
// cannot disagree with what happens.

import { quarantinesIn, type Work } from "../features/quarantine/conduct.rules.ts";
import { type Earmark, freeUnits, lessUnits, usefulUnits } from "../features/requirements/units.rules.ts";
import { leastBy } from "../protocol/collections.ts";
import { MINUTE } from "../protocol/limits.ts";
import { hasUnitsFor, serves, valueIn } from "../protocol/offers.ts";
import type { Resources } from "../protocol/requirements.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { addressOf, requirementId } from "../tasks/address.rules.ts";
import { hasOneAttempt } from "../tasks/attempts.rules.ts";
import { avoidedBy, type Draft } from "../tasks/task.rules.ts";
import { keysIn, type Wish, withKey } from "../workers/warmth.rules.ts";
import type { Alternatives } from "../workers/worker.rules.ts";
import { isLive, type Profile, type Worker } from "../workers/worker.rules.ts";
import { type Lane, laneOf, priorityOf, URGENT_PRIORITY } from "./backlog.rules.ts";
import type { QueueSettings } from "./queue.rules.ts";

/** What a task asks of a worker. */
export interface Need extends AddressRef {
  lane: Lane;
  /** Without it, the task passes no earmark and is no trial. */
  priority?: number;
  /** The workers that it would rather wait than run on. */
  avoid?: readonly string[];
  /** It is not run again if it fails, so it is a trial only when one is long overdue. */
  once?: boolean;
  /** Every live worker that could run it is quarantined, so one of those has to. */
  lastResort?: boolean;
  /** The key that it prefers its worker to be warm for, and whether it still waits for one that is busy. */
  affinity?: { key: string; waits: boolean };
}

export const affinityNeed = (wish: Wish | undefined, now: number): Pick<Need, "affinity"> =>
  wish ? { affinity: { key: wish.key, waits: now < wish.until } } : {};

export function needOf(task: Draft): Need {
  const place = { lane: laneOf(task), priority: priorityOf(task) };
  return { ...addressOf(task), ...place, avoid: avoidedBy(task), once: hasOneAttempt(task) };
}

/** A task avoids workers only while it has another to go to. Where that has not been looked into, it is assumed. */
export function avoidance(avoided: readonly string[] | undefined = [], alternatives?: Alternatives) {
  const { ids = [], more = true } = alternatives ?? {};
  const hasAnother = more || ids.some((id) => !avoided.includes(id));
  return { avoid: hasAnother ? avoided : [], lastResort: !more && ids.length === 0 };
}

/** What holds a queue's tasks back on purpose. */
export interface Restraints {
  paused: boolean;
  /** The rate limit is 0. */
  halted: boolean;
  /** How many more tasks the rate limit lets start at present. */
  starts: number;
  /** How many more its concurrency lets run. */
  permits: number;
}

/** What a worker has to offer at one moment. */
export interface Capacity {
  worker: Profile;
  live: boolean;
  /** It picks up what is delivered to it. */
  reachable: boolean;
  room: number;
  hasSuspect: boolean;
  freeUnits?: Resources;
  earmark?: Earmark;
  /** The affinity keys that it is warm for. */
  warm?: readonly string[];
  /** What it is set aside for, and for how long a trial with one such task has been due. That is negative until then. */
  quarantines?: readonly (Work & { trialDueForMs: number })[];
}

/** From the nearest to a start to the furthest from one. */
const OBSTACLES = [
  "POLLERS_AT_CAPACITY",
  "RATE_LIMITED",
  "QUEUE_AT_LIMIT",
  "POLLERS_UNREACHABLE",
  "POLLERS_INCOMPATIBLE",
  "NO_LIVE_POLLERS",
  "QUEUE_PAUSED",
] as const;
export type Obstacle = (typeof OBSTACLES)[number];

/** Whether a lane's tasks are subject to a pause, a rate limit and a cap. */
export const isRestrained = (lane: Lane): boolean => lane !== "query";

/** `left` says what has been read of the queue's start times and permits. Whatever it leaves out holds nothing back. */
export function restraintsOf(
  { paused, rateLimit }: QueueSettings,
  left: { starts?: number; permits?: number } = {},
): Restraints {
  const { starts = Number.POSITIVE_INFINITY, permits = Number.POSITIVE_INFINITY } = left;
  return { paused, halted: rateLimit?.perSecond === 0, starts, permits };
}

/** What is left once a task of this lane has started. */
export function afterStart(lane: Lane, restraints: Restraints): Restraints {
  const { starts, permits } = restraints;
  return isRestrained(lane) ? { ...restraints, starts: starts - 1, permits: permits - 1 } : restraints;
}

export function capacityOf(worker: Worker, now: number): Capacity {
  return {
    worker,
    live: isLive(worker, now),
    reachable: worker.probe === undefined,
    room: worker.concurrency - worker.slots.length,
    hasSuspect: worker.slots.some((slot) => slot.suspect),
    freeUnits: freeUnits(worker),
    earmark: worker.earmark,
    warm: keysIn(worker.warm, now),
    quarantines: quarantinesIn(worker.conduct).map((one) => ({ ...one, trialDueForMs: now - one.trialAt })),
  };
}

/** What stops a lane whatever the workers do. */
export function heldBackBy(lane: Lane, { paused, halted }: Restraints): Obstacle | undefined {
  if (!isRestrained(lane)) return undefined;
  if (paused) return "QUEUE_PAUSED";
  return halted ? "RATE_LIMITED" : undefined;
}

/** What stops a lane until a task has ended or some time has passed. */
function limitOn(lane: Lane, { starts, permits }: Restraints): Obstacle | undefined {
  if (!isRestrained(lane)) return undefined;
  if (permits === 0) return "QUEUE_AT_LIMIT";
  return starts === 0 ? "RATE_LIMITED" : undefined;
}

/** Whether a lane's next task could start on a worker that had room for it. If not, no worker needs to be read. */
export function couldStart(lane: Lane, restraints: Restraints): boolean {
  return !heldBackBy(lane, restraints) && !limitOn(lane, restraints);
}

const quarantineFor = (need: Need, { quarantines }: Capacity) =>
  need.lastResort
    ? undefined
    : quarantines?.find(({ queue, activity }) => queue === need.queue && activity === need.activity);

/** Without this, a worker whose tasks all have one attempt would never be tried. */
const LONG_OVERDUE_MS = 10 * MINUTE;

/** Whether the task would rather wait for another worker. A call has only one run, so it is never a trial. */
function shuns(need: Need, capacity: Capacity): boolean {
  const quarantine = quarantineFor(need, capacity);
  const isOrdinaryTask = need.priority !== undefined && need.priority !== URGENT_PRIORITY;
  const mayBeTrial = quarantine && isOrdinaryTask && quarantine.trialDueForMs >= (need.once ? LONG_OVERDUE_MS : 0);
  return need.avoid?.includes(capacity.worker.id) || (quarantine !== undefined && !mayBeTrial);
}

/** Whether a task comes strictly before the one that an earmark is for, by its queue's rank or else by its priority. */
function outranks(need: Need, earmark: Earmark, { queues }: Profile): boolean {
  if (need.queue !== earmark.queue) return queues.indexOf(need.queue) < queues.indexOf(earmark.queue);
  return need.priority !== undefined && need.priority < earmark.priority;
}

export const isKeptFor = (address: AddressRef, { earmark }: Capacity): boolean =>
  earmark !== undefined && earmark.requirement === requirementId(address);

/** An earmark keeps its resources from the tasks of other addresses, unless they outrank it. */
function isKeptFrom(need: Need, capacity: Capacity): boolean {
  const { earmark, worker } = capacity;
  if (!earmark || isKeptFor(need, capacity) || outranks(need, earmark, worker)) return false;
  return earmark.resources.some((name) => valueIn(need.needs, name) !== undefined);
}

function hasRoomFor(need: Need, capacity: Capacity): boolean {
  if (capacity.room <= 0 || (need.lane === "suspect" && capacity.hasSuspect)) return false;
  return hasUnitsFor(capacity.freeUnits, need.needs) && !isKeptFrom(need, capacity);
}

/** The admission rule: why the task may not start on this worker now, or undefined if it may. */
export function obstacleTo(need: Need, restraints: Restraints, capacity: Capacity | undefined): Obstacle | undefined {
  const heldBack = heldBackBy(need.lane, restraints);
  if (heldBack) return heldBack;
  if (!capacity?.live) return "NO_LIVE_POLLERS";
  if (!serves(capacity.worker, need)) return "POLLERS_INCOMPATIBLE";
  if (!capacity.reachable) return "POLLERS_UNREACHABLE";
  const limit = limitOn(need.lane, restraints);
  if (limit) return limit;
  // A task that shuns this worker is waiting for room on another.
  return hasRoomFor(need, capacity) && !shuns(need, capacity) ? undefined : "POLLERS_AT_CAPACITY";
}

/**
 * The workers that a task's affinity lets it go to, the best first: those that are warm for it, then those with room for
 * another key, and then the rest. While it waits, and a warm one could run it, there are no others.
 */
export function suitedTo(need: Need, pool: readonly Capacity[]): readonly Capacity[] {
  if (!need.affinity) return pool;
  const { key, waits } = need.affinity;
  const couldRunIt = (one: Capacity) => one.live && one.reachable && serves(one.worker, need) && !shuns(need, one);
  const warm = pool.filter((one) => one.warm?.includes(key));
  if (waits && warm.some(couldRunIt)) return warm;
  const unused = pool.filter(({ warm = [], worker }) => warm.length < (worker.warmKeys ?? 1));
  return [...new Set([...warm, ...unused, ...pool])];
}

/** Why the task may start on none of these workers: the obstacle of the one that comes nearest to taking it. */
export function obstacleToAll(need: Need, restraints: Restraints, pool: readonly Capacity[]): Obstacle | undefined {
  const obstacles = [undefined, ...suitedTo(need, pool)].map((capacity) => obstacleTo(need, restraints, capacity));
  return leastBy(obstacles, (obstacle) => (obstacle ? OBSTACLES.indexOf(obstacle) : -1));
}

/** Gives a task to the first worker that admits it. That worker moves to the end, so that workers take turns. */
export function deal(need: Need, restraints: Restraints, pool: readonly Capacity[]) {
  const taker = suitedTo(need, pool).find((capacity) => obstacleTo(need, restraints, capacity) === undefined);
  if (!taker) return undefined;
  const index = pool.indexOf(taker);
  const trial = quarantineFor(need, taker);
  const afterwards = {
    ...taker,
    room: taker.room - 1,
    hasSuspect: taker.hasSuspect || need.lane === "suspect",
    freeUnits: lessUnits(taker.freeUnits, need.needs),
    earmark: isKeptFor(need, taker) ? undefined : taker.earmark,
    warm: need.affinity ? withKey(taker.warm ?? [], need.affinity.key, taker.worker.warmKeys) : taker.warm,
    quarantines: taker.quarantines?.map((one) => (one === trial ? { ...one, trialDueForMs: -1 } : one)),
  };
  const others = [...pool.slice(index + 1), ...pool.slice(0, index)];
  return { worker: taker.worker, isTrial: trial !== undefined, pool: [...others, afterwards] };
}

/**
 * Keeps a worker for a task that lacks only units: the one with the most that smaller tasks could otherwise take. The
 * task replaces an earmark that it outranks. Where its address has a worker already, it may only raise that one's.
 */
export function earmarkFor(
  need: Need & { priority: number },
  restraints: Restraints,
  pool: readonly Capacity[],
  hasWorker = false,
) {
  const useful = (capacity: Capacity) => usefulUnits(capacity.freeUnits, need.needs);
  const wouldAdmit = (capacity: Capacity) =>
    obstacleTo(need, restraints, { ...capacity, freeUnits: capacity.worker.resources }) === undefined;
  const isAvailable = ({ earmark, worker }: Capacity) => !earmark || outranks(need, earmark, worker);
  const candidates = pool
    .filter((one) => !hasWorker || isKeptFor(need, one))
    .filter((one) => isAvailable(one) && !quarantineFor(need, one) && useful(one) > 0 && wouldAdmit(one));
  const kept = leastBy(candidates, (capacity) => -useful(capacity));
  const requirement = requirementId(need);
  if (!kept || requirement === undefined) return undefined;
  const earmark = { queue: need.queue, requirement, resources: Object.keys(need.needs ?? {}), priority: need.priority };
  return { worker: kept.worker, earmark, pool: pool.map((one) => (one === kept ? { ...one, earmark } : one)) };
}
