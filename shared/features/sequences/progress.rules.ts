import * as z from "zod";

/**
 * The inputs of one try at an append. Every try has the append's `id`, and a `staging` of its own that names its chunks.
 * `ends` says how many inputs lie up to the end of each chunk.
 */
export const stagedSchema = z.object({
  id: z.string(),
  staging: z.string(),
  ends: z.array(z.number()),
  holdsObjects: z.literal(true).optional(),
});
export type Staged = z.output<typeof stagedSchema>;

/** An append that has its indexes. */
export const batchSchema = stagedSchema.extend({ first: z.number(), last: z.number() });
export type Batch = z.output<typeof batchSchema>;

/**
 * Where a sequence stands. Items start in index order, so whatever is at or below `started` and not in `unfinished`
 * is done: the state is as large as the concurrency, whatever the head.
 */
export interface Frontier {
  concurrency: number;
  maxAhead: number;
  stopped: boolean;
  head: number;
  /** The highest index that has been opened. */
  started: number;
  /** The items that are open, running or blocked, in ascending order. */
  unfinished: number[];
}

/** The highest index with everything up to it done. */
export function checkpoint({ started, unfinished }: Pick<Frontier, "started" | "unfinished">): number {
  return (unfinished[0] ?? started + 1) - 1;
}

/** Takes finished items out of the frontier, and opens as many of the next ones as there is room for. */
export function slide(
  frontier: Frontier,
  finished: readonly number[] = [],
): Pick<Frontier, "started" | "unfinished"> & { opened: number[] } {
  const { concurrency, maxAhead, stopped, head, started } = frontier;
  const done = new Set(finished);
  const unfinished = frontier.unfinished.filter((index) => !done.has(index));
  const ahead = started - checkpoint({ started, unfinished });
  const room = stopped ? 0 : Math.min(concurrency - unfinished.length, maxAhead - ahead, head - started);
  const opened = Array.from({ length: Math.max(0, room) }, (_, offset) => started + 1 + offset);
  return { started: started + opened.length, unfinished: [...unfinished, ...opened], opened };
}

/** An item's task id is this, then its index. The incarnation keeps a sequence apart from a deleted namesake. */
export const itemIdPrefix = (name: string, incarnation: string): string => `seq:${name}:${incarnation}:`;
