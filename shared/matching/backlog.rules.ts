import * as z from "zod";
import { leastBy } from "../protocol/collections.ts";
import type { QueueConfig } from "../protocol/config.ts";
import { DEFAULT_OPTIONS, type Draft, isReturning, isSuspect } from "../tasks/task.rules.ts";
import { traitsOf } from "../tasks/traits.rules.ts";

/**
 * A backlog's pointers are kept in lanes, so that those which cannot start never hide those which can:
 * queries pass a pause and a rate limit, and suspects run one to a worker.
 */
export const laneSchema = z.enum(["plain", "keyed", "query", "suspect"]);
export type Lane = z.output<typeof laneSchema>;

/** A pointer's position in its backlog. */
export interface Place {
  lane: Lane;
  /** 0 for calls and queries. */
  priority: number;
  /** The fairness stamp; 0 outside the keyed lane. */
  stamp: number;
  /** Orders by age: a time, the batch that parked it, and its index there. */
  arrival: { time: number; batch: string; index: number };
}

export function laneOf(task: Draft): Lane {
  const { unrestrained, urgent } = traitsOf(task);
  if (unrestrained) return "query";
  if (urgent) return "plain";
  if (isSuspect(task)) return "suspect";
  return task.options.fairnessKey === undefined ? "plain" : "keyed";
}

/** The priority of calls and queries, which is above any that a task can be given. */
export const URGENT_PRIORITY = 0;

export const priorityOf = (task: Draft): number =>
  traitsOf(task).urgent ? URGENT_PRIORITY : (task.options.priority ?? DEFAULT_OPTIONS.priority);

/**
 * Whether a ready task may take a free slot without parking, although its address has had a backlog since `openedAt`.
 * A suspect, a task with affinity or one that a worker has handed back always parks, so that the pass decides where it goes.
 */
export function mayOvertake(task: Draft, openedAt: number | undefined, queue: QueueConfig, now: number): boolean {
  if (isSuspect(task) || task.options.affinity || isReturning(task)) return false;
  return traitsOf(task).urgent || openedAt === undefined || now - openedAt < queue.syncMatchBacklogAge;
}

/** Even at the greatest weight a stride is 100, so rounding it moves a share by at most 0.5%. */
const UNIT_STRIDE = 100_000;
const LONGEST_STRIDE = UNIT_STRIDE / 0.001;

/** How far a task moves its key's stamp. */
export const strideOf = (task: Draft): number =>
  Math.round(UNIT_STRIDE / (task.options.fairnessWeight ?? DEFAULT_OPTIONS.fairnessWeight));

/** A partition's virtual time, by priority: the last stamp served, and the stamp reached by tasks without a key. */
export const virtualTimeSchema = z.record(z.string(), z.object({ keyed: z.number(), unkeyed: z.number() }));
export type VirtualTime = z.output<typeof virtualTimeSchema>;

/** In decimal, which reads back exactly even once stamps have outgrown the safe integers. */
export const stampOrder = (stamp: number): string => String(stamp).padStart(20, "0");

function ageOrder({ arrival }: Place): string {
  return `${String(arrival.time).padStart(16, "0")}${arrival.batch}${String(arrival.index).padStart(6, "0")}`;
}

/** Priority first, then age: the order of places in different partitions, whose stamps cannot be compared. */
export const plainOrder = (place: Place): string => `${place.priority}${ageOrder(place)}`;

/** The best of several lanes' first pointers, and the virtual time once it is served. */
export function bestOf<Candidate extends { place: Place }>(candidates: readonly Candidate[], time: VirtualTime) {
  const priority = Math.min(...candidates.map(({ place }) => place.priority));
  const rivals = candidates.filter(({ place }) => place.priority === priority);
  const unkeyed = leastBy(
    rivals.filter(({ place }) => place.lane !== "keyed"),
    ({ place }) => ageOrder(place),
  );
  const keyed = leastBy(
    rivals.filter(({ place }) => place.lane === "keyed"),
    ({ place }) => `${stampOrder(place.stamp)}${ageOrder(place)}`,
  );
  if (!keyed) return unkeyed && { candidate: unkeyed, time };

  // Tasks without a key share as one key of weight 1, whose stamps are given here and not when they park.
  const { stamp } = keyed.place;
  const served = time[priority] ?? { keyed: 0, unkeyed: 0 };
  const reached = Math.min(stamp, Math.max(served.unkeyed, served.keyed - UNIT_STRIDE, stamp - LONGEST_STRIDE));
  if (unkeyed && reached + UNIT_STRIDE <= stamp) {
    return { candidate: unkeyed, time: { ...time, [priority]: { ...served, unkeyed: reached + UNIT_STRIDE } } };
  }
  return { candidate: keyed, time: { ...time, [priority]: { ...served, keyed: Math.max(served.keyed, stamp) } } };
}

/** One pointer in this many is sampled, under a random rank in [0, 1). */
export const SAMPLE_EVERY = 16;

/** The size of a backlog, from the lowest ranks of its sample in order, of which `asked` were asked for. */
export function estimateSize(ranks: readonly number[], asked: number): number {
  const highest = ranks[asked - 1];
  return Math.round(SAMPLE_EVERY * (highest ? (asked - 1) / highest : ranks.length));
}
