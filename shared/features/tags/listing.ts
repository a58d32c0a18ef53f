import type { Context } from "../../context.ts";
import { inParallel } from "../../parallel.ts";
import { present } from "../../protocol/collections.ts";
import type { Filter, Position } from "../../tasks/listing.ts";
import { asCandidate, comparisonFor, pageAt, TASKS_PER_PAGE } from "../../tasks/listing.ts";
import { listEntry, spanOf } from "../../tasks/task.store.ts";
import { listTagged } from "./tags.store.ts";

/**
 * Intersects the tags' lists, a page of each at a time. Each round begins where the list that is furthest ahead goes
 * on, so a rare tag skips most of a common one.
 */
export async function* withEveryTag(ctx: Context, namespace: string, filter: Filter, [last]: Position) {
  const compare = comparisonFor(filter);
  const tags = Object.entries(filter.tags ?? {});
  let [doneWith, startAt] = [last, last];
  for (;;) {
    const span = spanOf(pageAt(filter, startAt));
    const entries = await inParallel(tags, (tag) => listTagged(ctx.table, namespace, tag, span));
    const pages = entries.map((page) => page.map(({ order }) => order));
    const [first = [], ...others] = pages;
    const shared = first.filter((order) => order !== doneWith && others.every((page) => page.includes(order)));

    const [horizon] = pages.flatMap((page) => page[TASKS_PER_PAGE] ?? []).sort(compare);
    // Where each list goes on beyond the horizon. Once one of them has ended, nothing more can have every tag.
    const nexts = pages.map(
      (page) => horizon && (page.find((order) => compare(order, horizon) > 0) ?? page[TASKS_PER_PAGE]),
    );
    if (horizon === undefined || !nexts.every(present)) {
      yield shared.map(listEntry).map(asCandidate);
      return;
    }
    // The horizon is a candidate even if it lacks a tag, so that a request that ends here has a position to give.
    yield [...new Set([...shared, horizon])].map(listEntry).map(asCandidate);
    [doneWith, startAt] = [horizon, nexts.sort(compare).at(-1)];
  }
}
