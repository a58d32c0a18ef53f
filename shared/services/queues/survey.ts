import { groupBy, leastBy, sumOf, upTo } from "../../protocol/collections.ts";
import type { Address } from "../../rules/address.ts";
import { estimateSize } from "../../rules/backlog.ts";
import { afterBand, type Row, readRows, readSample } from "../../store/backlog.ts";
import type { Context } from "../context.ts";

export interface Survey {
  size: number;
  estimated: boolean;
  oldest: Row;
  suspectsOnly: boolean;
  byPriority: { priority: number; size: number; oldest: Row }[];
}

const oldestOf = (rows: [Row, ...Row[]]): Row => leastBy(rows, ({ since }) => since) ?? rows[0];

/**
 * Measures a backlog at a cost that does not depend on its size: it counts up to `exact` rows, and beyond that reads
 * the head of each priority and `sample` entries of the sample. Undefined where it is empty.
 */
export async function survey(ctx: Context, address: Address, { exact, sample }: { exact: number; sample: number }) {
  const rows: Row[] = [];
  let estimated = false;
  for (const partition of upTo(address.partitions)) {
    const limit = Math.max(0, exact - rows.length) + 1;
    const page = await readRows(ctx.table, address, partition, { limit });
    rows.push(...page);
    if (page.length < limit) continue;
    estimated = true;
    for (let last = page.at(-1); last; ) {
      [last] = await readRows(ctx.table, address, partition, { ...afterBand(last), limit: 1 });
      if (last) rows.push(last);
    }
  }
  const [first, ...others] = rows;
  if (!first) return undefined;

  const sampled = estimated ? await readSample(ctx.table, address, sample) : [];
  const total = estimateSize(
    sampled.map(({ rank }) => rank),
    sample,
  );
  const byPriority = groupBy(rows, ({ place }) => String(place.priority)).map((seen) => {
    const { priority } = seen[0].place;
    const share = sampled.filter(({ place }) => place.priority === priority).length / Math.max(1, sampled.length);
    return { priority, size: Math.max(seen.length, Math.round(total * share)), oldest: oldestOf(seen) };
  });
  return {
    size: sumOf(byPriority, ({ size }) => size),
    estimated,
    oldest: oldestOf([first, ...others]),
    suspectsOnly: rows.every(({ place }) => place.lane === "suspect"),
    byPriority,
  } satisfies Survey;
}
