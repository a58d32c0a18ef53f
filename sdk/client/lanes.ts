const LANES = 8;

/** Works through some items, a few at a time. The first failure starts no more, and is thrown once the rest have ended. */
export async function inLanes<Item>(items: Iterable<Item>, work: (item: Item) => Promise<void>): Promise<void> {
  // The lanes share one generator, which the first failure closes for them all.
  const remaining = (function* () {
    yield* items;
  })();
  const lanes = Array.from({ length: LANES }, async () => {
    for (const item of remaining) await work(item);
  });
  await Promise.allSettled(lanes);
  await Promise.all(lanes);
}
