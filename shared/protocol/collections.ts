export function groupBy<Item>(items: Iterable<Item>, keyOf: (item: Item) => string): [Item, ...Item[]][] {
  const groups = new Map<string, [Item, ...Item[]]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return [...groups.values()];
}

/** The first item with the least measure. */
export function leastBy<Item>(items: Iterable<Item>, measure: (item: Item) => number | string): Item | undefined {
  let least: { item: Item; value: number | string } | undefined;
  for (const item of items) {
    const value = measure(item);
    if (!least || value < least.value) least = { item, value };
  }
  return least?.item;
}

export function sumOf<Item>(items: readonly Item[], measure: (item: Item) => number): number {
  return items.reduce((sum, item) => sum + measure(item), 0);
}

/** The same items, starting at `start` and wrapping round. */
export function rotated<Item>(items: readonly Item[], start: number): Item[] {
  const cut = start % Math.max(1, items.length);
  return [...items.slice(cut), ...items.slice(0, cut)];
}

export const upTo = (count: number): number[] => Array.from({ length: count }, (_, index) => index);

export const present = <Item>(item: Item | undefined): item is Item => item !== undefined;

/** Orders text by code unit, whatever the locale. */
export const compareText = (a: string, b: string): number => (a < b ? -1 : a > b ? 1 : 0);
