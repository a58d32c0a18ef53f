/**
 * Maps with at most `limit` calls under way. Every call settles before the first failure is thrown, since Lambda
 * freezes whatever is still running when a handler returns.
 */
export async function inParallel<Item, Result>(
  items: readonly Item[],
  work: (item: Item, index: number) => Promise<Result>,
  limit = 32,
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
