import { TaskberthError } from "./protocol/errors.ts";

/** How many calls one step has under way at a time. */
export const PARALLEL_CALLS = 32;

/**
 * Maps with at most `limit` calls under way. Every call settles before the first failure is thrown, since Lambda
 * freezes whatever is still running when a handler returns.
 */
export async function inParallel<Item, Result>(
  items: readonly Item[],
  work: (item: Item, index: number) => Promise<Result>,
  limit = PARALLEL_CALLS,
): Promise<Result[]> {
  const results: Result[] = new Array(items.length);
  const failures: unknown[] = [];
  const remaining = items.entries();
  const lane = async () => {
    for (const [index, item] of remaining) {
      try {
        results[index] = await work(item, index);
      } catch (failure) {
        failures.push(failure);
      }
      if (failures.length > 0) return;
    }
  };
  await Promise.all(Array.from({ length: Math.min(limit, items.length) }, lane));
  if (failures.length > 0) throw failures[0];
  return results;
}

/** `Promise.all`, but every promise settles before the first failure is thrown. */
export async function together<const Work extends readonly unknown[]>(...work: Work) {
  await Promise.allSettled(work);
  return Promise.all(work);
}

/** What came of the work on some of the items. */
export type Part<Item, Result> = { items: readonly Item[] } & (
  | { ok: true; result: Result }
  | { ok: false; error: unknown }
);

/**
 * Works on the items as one batch. A refusal, such as that of a damaged item, may be the fault of one item alone, so the
 * batch is then halved until the others have got through. Any other failure would strike every half, and is given whole.
 */
export async function isolatingFailures<Item, Result>(
  items: readonly Item[],
  work: (items: readonly Item[]) => Promise<Result>,
): Promise<Part<Item, Result>[]> {
  try {
    return [{ items, ok: true, result: await work(items) }];
  } catch (error) {
    if (items.length === 1 || !(error instanceof TaskberthError)) return [{ items, ok: false, error }];
    const middle = items.length >> 1;
    const halves = [items.slice(0, middle), items.slice(middle)];
    return (await Promise.all(halves.map((half) => isolatingFailures(half, work)))).flat();
  }
}
