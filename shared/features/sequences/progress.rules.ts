import * as z from "zod";

/**
 * The inputs of one try at an append. Every try has the append's `id`, and a `staging` of its own that names its chunks.
 * `ends` says how many inputs lie up to the end of each chunk.
 */
export const stagedSchema = z.object({ id: z.string(), staging: z.string(), ends: z.array(z.number()) });
export type Staged = z.output<typeof stagedSchema>;

/** An append that has its indexes. */
export const batchSchema = stagedSchema.extend({ first: z.number(), last: z.number() });
export type Batch = z.output<typeof batchSchema>;

/**
 * Where a sequence stands. Items start in index order, so whatever is at or below `started` and not in `unfinished`
 * is done: the state is as large as the concurrency, whatever the head.
 */
export interface Window {
  concurrency: number;
  maxAhead: number;
  stopped: boolean;
  head: number;
  /** The highest index that has been given a place. */
  started: number;
  /** The items that hold a place, running or blocked, in ascending order. */
  unfinished: number[];
}

/** The highest index with everything up to it done. */
export function checkpoint({ started, unfinished }: Pick<Window, "started" | "unfinished">): number {
  return (unfinished[0] ?? started + 1) - 1;
}

/** Takes finished items out of the window, and gives every free place to the next item that may start. */
export function slide(
  window: Window,
  finished: readonly number[] = [],
): Pick<Window, "started" | "unfinished"> & { opened: number[] } {
  const { concurrency, maxAhead, stopped, head, started } = window;
  const done = new Set(finished);
  const unfinished = window.unfinished.filter((index) => !done.has(index));
  const ahead = started - checkpoint({ started, unfinished });
  const places = stopped ? 0 : Math.min(concurrency - unfinished.length, maxAhead - ahead, head - started);
  const opened = Array.from({ length: Math.max(0, places) }, (_, offset) => started + 1 + offset);
  return { started: started + opened.length, unfinished: [...unfinished, ...opened], opened };
}

/** An item's task id is this, then its index. The incarnation keeps a sequence apart from a deleted namesake. */
export const itemIdPrefix = (name: string, incarnation: string): string => `seq:${name}:${incarnation}:`;
