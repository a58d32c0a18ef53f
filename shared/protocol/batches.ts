/** Splits items, in order, into batches of at most `count` items and, unless one alone is larger, `bytes` bytes. */
export function batches<T>(
  items: readonly T[],
  count: number,
  size?: { bytes: number; of: (item: T) => number },
): [T, ...T[]][] {
  const all: [T, ...T[]][] = [];
  let bytes = 0;
  for (const item of items) {
    const itemBytes = size?.of(item) ?? 0;
    const last = all.at(-1);
    if (last && last.length < count && (!size || bytes + itemBytes <= size.bytes)) {
      last.push(item);
      bytes += itemBytes;
    } else {
      all.push([item]);
      bytes = itemBytes;
    }
  }
  return all;
}
