// Whether a task may start on a worker. Sync match, the pass and the reason that users see all ask here, so the reason
// cannot disagree with what happens.
import { leastBy } from "../protocol/collections.ts";
import type { Lane } from "./backlog.ts";
import type { QueueSettings } from "./queue.ts";
import { isLive, type Profile, serves, type Worker } from "./worker.ts";

/** What a task asks of a worker. */
export interface Need {
  activity: string;
  node?: string;
  lane: Lane;
}

/** What holds a queue's tasks back on purpose. */
export interface Restraints {
  paused: boolean;
  /** The rate limit is 0. */
  halted: boolean;
  /** How many more tasks the rate limit lets start at present. */
  starts: number;
}

/** What a worker has to offer at one moment. */
export interface Capacity {
  worker: Profile;
  live: boolean;
  /** It picks up what is delivered to it. */
  reachable: boolean;
  room: number;
  hasSuspect: boolean;
}

/** From the nearest to a start to the furthest from one. */
const OBSTACLES = [
  "POLLERS_AT_CAPACITY",
  "RATE_LIMITED",
  "POLLERS_UNREACHABLE",
  "POLLERS_INCOMPATIBLE",
  "NO_LIVE_POLLERS",
  "QUEUE_PAUSED",
] as const;
export type Obstacle = (typeof OBSTACLES)[number];

/** Whether a lane's tasks are subject to a pause and a rate limit. */
export const isRestrained = (lane: Lane): boolean => lane !== "query";

export function restraintsOf({ paused, rateLimit }: QueueSettings, starts = Number.POSITIVE_INFINITY): Restraints {
  return { paused, halted: rateLimit?.perSecond === 0, starts };
}

export function capacityOf(worker: Worker, now: number): Capacity {
  return {
    worker,
    live: isLive(worker, now),
    reachable: worker.probe === undefined,
    room: worker.concurrency - worker.slots.length,
    hasSuspect: worker.slots.some((slot) => slot.suspect),
  };
}

/** What stops a lane whatever the workers do. */
export function heldBackBy(lane: Lane, { paused, halted }: Restraints): Obstacle | undefined {
  if (!isRestrained(lane)) return undefined;
  if (paused) return "QUEUE_PAUSED";
  return halted ? "RATE_LIMITED" : undefined;
}

const lacksStart = (lane: Lane, { starts }: Restraints) => isRestrained(lane) && starts === 0;

/** Whether a lane's next task could start on a worker that had room for it. If not, no worker needs to be read. */
export function couldStart(lane: Lane, restraints: Restraints): boolean {
  return !heldBackBy(lane, restraints) && !lacksStart(lane, restraints);
}

/** The admission rule: why the task may not start on this worker now, or undefined if it may. */
export function obstacleTo(need: Need, restraints: Restraints, capacity: Capacity | undefined): Obstacle | undefined {
  const heldBack = heldBackBy(need.lane, restraints);
  if (heldBack) return heldBack;
  if (!capacity?.live) return "NO_LIVE_POLLERS";
  if (!serves(capacity.worker, need)) return "POLLERS_INCOMPATIBLE";
  if (!capacity.reachable) return "POLLERS_UNREACHABLE";
  if (lacksStart(need.lane, restraints)) return "RATE_LIMITED";
  if (capacity.room <= 0) return "POLLERS_AT_CAPACITY";
  return need.lane === "suspect" && capacity.hasSuspect ? "POLLERS_AT_CAPACITY" : undefined;
}

/** Why the task may start on none of these workers: the obstacle of the one that comes nearest to taking it. */
export function obstacleToAll(need: Need, restraints: Restraints, pool: readonly Capacity[]): Obstacle | undefined {
  const obstacles = [undefined, ...pool].map((capacity) => obstacleTo(need, restraints, capacity));
  return leastBy(obstacles, (obstacle) => (obstacle ? OBSTACLES.indexOf(obstacle) : -1));
}

/** Gives a task to the first worker that admits it. That worker moves to the end, so that workers take turns. */
export function deal(need: Need, restraints: Restraints, pool: readonly Capacity[]) {
  const index = pool.findIndex((capacity) => obstacleTo(need, restraints, capacity) === undefined);
  const taker = pool[index];
  if (!taker) return undefined;
  const afterwards = { ...taker, room: taker.room - 1, hasSuspect: taker.hasSuspect || need.lane === "suspect" };
  return { worker: taker.worker, pool: [...pool.slice(index + 1), ...pool.slice(0, index), afterwards] };
}
