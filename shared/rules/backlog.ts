import * as z from "zod";
import { leastBy } from "../protocol/collections.ts";
import { DEFAULT_OPTIONS, type Draft, isSuspect } from "./task.ts";

/**
 * A backlog's rows are kept in lanes, so that those which cannot start never hide those which can:
 * queries pass a pause and a rate limit, and suspects run one to a worker.
 */
export const laneSchema = z.enum(["plain", "keyed", "query", "suspect"]);
export type Lane = z.output<typeof laneSchema>;

/** A pointer's position in its backlog. */
export interface Place {
  lane: Lane;
  /** 0 for calls and queries. */
  priority: number;
  /** The fairness tag; 0 outside the keyed lane. */
  tag: number;
  /** Orders by age: a time, the batch that parked it, and its index there. */
  arrival: { time: number; batch: string; index: number };
}

export function laneOf(task: Draft): Lane {
  if (task.request) return task.request.kind === "query" ? "query" : "plain";
  if (isSuspect(task)) return "suspect";
  return task.options.fairnessKey === undefined ? "plain" : "keyed";
}

export const priorityOf = (task: Draft): number =>
  task.request ? 0 : (task.options.priority ?? DEFAULT_OPTIONS.priority);

/** Even at the greatest weight a stride is 100, so rounding it moves a share by at most 0.5%. */
const UNIT_STRIDE = 100_000;
const LONGEST_STRIDE = UNIT_STRIDE / 0.001;

/** How far a task moves its key's tag. */
export const strideOf = (task: Draft): number =>
  Math.round(UNIT_STRIDE / (task.options.fairnessWeight ?? DEFAULT_OPTIONS.fairnessWeight));

/** A partition's virtual time, by priority: the last tag served, and the tag reached by tasks without a key. */
export const virtualTimeSchema = z.record(z.string(), z.object({ keyed: z.number(), unkeyed: z.number() }));
export type VirtualTime = z.output<typeof virtualTimeSchema>;

/** In decimal, which reads back exactly even once tags have outgrown the safe integers. */
export const tagOrder = (tag: number): string => String(tag).padStart(20, "0");

function ageOrder({ arrival }: Place): string {
  return `${String(arrival.time).padStart(16, "0")}${arrival.batch}${String(arrival.index).padStart(6, "0")}`;
}

/** Priority first, then age: the order of places in different partitions, whose tags cannot be compared. */
export const plainOrder = (place: Place): string => `${place.priority}${ageOrder(place)}`;

/** The best of several lanes' heads, and the virtual time once it is served. */
export function bestOf<Head extends { place: Place }>(heads: readonly Head[], time: VirtualTime) {
  const priority = Math.min(...heads.map(({ place }) => place.priority));
  const rivals = heads.filter(({ place }) => place.priority === priority);
  const unkeyed = leastBy(
    rivals.filter(({ place }) => place.lane !== "keyed"),
    ({ place }) => ageOrder(place),
  );
  const keyed = leastBy(
    rivals.filter(({ place }) => place.lane === "keyed"),
    ({ place }) => `${tagOrder(place.tag)}${ageOrder(place)}`,
  );
  if (!keyed) return unkeyed && { head: unkeyed, time };

  // Tasks without a key share as one key of weight 1, whose tags are given here and not when they park.
  const { tag } = keyed.place;
  const served = time[priority] ?? { keyed: 0, unkeyed: 0 };
  const reached = Math.min(tag, Math.max(served.unkeyed, served.keyed - UNIT_STRIDE, tag - LONGEST_STRIDE));
  if (unkeyed && reached + UNIT_STRIDE <= tag) {
    return { head: unkeyed, time: { ...time, [priority]: { ...served, unkeyed: reached + UNIT_STRIDE } } };
  }
  return { head: keyed, time: { ...time, [priority]: { ...served, keyed: Math.max(served.keyed, tag) } } };
}

/** One pointer in this many is sampled, under a random rank in [0, 1). */
export const SAMPLE_EVERY = 16;

/** The size of a backlog, from the lowest ranks of its sample in order, of which `asked` were asked for. */
export function estimateSize(ranks: readonly number[], asked: number): number {
  const highest = ranks[asked - 1];
  return Math.round(SAMPLE_EVERY * (highest ? (asked - 1) / highest : ranks.length));
}
