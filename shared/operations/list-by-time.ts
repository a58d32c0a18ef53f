// The candidates of a listing that goes by the time of submission: those of queues' lists, or of tags'.
import type * as z from "zod";
import type { Context } from "../context.ts";
import { listTagged } from "../features/tags/tags.store.ts";
import type { Control } from "../matching/queue.rules.ts";
import { inParallel } from "../parallel.ts";
import { present } from "../protocol/collections.ts";
import { TaskberthError } from "../protocol/errors.ts";
import type { taskFilter } from "../protocol/tasks.ts";
import { type ListEntry, type ListRange, listEntry, readTaskList, spanOf, taskLists } from "../tasks/task.store.ts";

export type Filter = z.output<typeof taskFilter>;
export type Position = string[];

/** A task that may pass the filter, and the position from which a listing goes on after it. */
export interface Candidate {
  id: string;
  createdAt?: number;
  at: Position;
}

export const PAGE_SIZE = 100;

export function readPosition<Value>(schema: z.ZodType<Value>, json: string): Value {
  try {
    return schema.parse(JSON.parse(json));
  } catch (cause) {
    throw new TaskberthError("INVALID_REQUEST", "Invalid request: cursor is not from an earlier page.", { cause });
  }
}

const asCandidate = ({ id, createdAt, order }: ListEntry): Candidate => ({ id, createdAt, at: [order] });

/** Compares two places in the listing's order. Sort keys are ordered by their UTF-8 bytes. */
function comparisonFor({ order }: Filter): (a: string, b: string) => number {
  const direction = order === "oldest" ? 1 : -1;
  return (a, b) => direction * Buffer.compare(Buffer.from(a), Buffer.from(b));
}

/** A page and one entry more, since the first may be the one with which the last page ended. */
function pageAt({ since, until, order }: Filter, startAt: string | undefined): ListRange {
  return { since, until, oldestFirst: order === "oldest", startAt, limit: PAGE_SIZE + 1 };
}

/** Merges the queues' lists. Each is read a page at a time, and again only once the merge has used that page up. */
export async function* ofQueues(ctx: Context, queues: Control[], filter: Filter, [last]: Position) {
  const compare = comparisonFor(filter);
  const readPage = async (list: string, after?: string) => {
    const page = await readTaskList(ctx.table, list, pageAt(filter, after));
    return { list, entries: page.filter(({ order }) => order !== after), readTo: page[PAGE_SIZE]?.order };
  };
  const lists = queues.flatMap((queue) => taskLists(queue, queue.partitions, filter.state));
  let pages = await inParallel(lists, (list) => readPage(list, last));
  for (;;) {
    // Beyond the first of the places at which lists were cut short, an entry that was not read may come first.
    const [horizon] = pages.flatMap(({ readTo }) => readTo ?? []).sort(compare);
    const isCertain = ({ order }: ListEntry) => horizon === undefined || compare(order, horizon) <= 0;
    const certain = pages.flatMap(({ entries }) => entries.filter(isCertain));
    yield certain.sort((a, b) => compare(a.order, b.order)).map(asCandidate);
    if (horizon === undefined) return;
    pages = await inParallel(pages, async (page) =>
      page.readTo === horizon
        ? readPage(page.list, horizon)
        : { ...page, entries: page.entries.filter((entry) => !isCertain(entry)) },
    );
  }
}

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

    const [horizon] = pages.flatMap((page) => page[PAGE_SIZE] ?? []).sort(compare);
    // Where each list goes on beyond the horizon. Once one of them has ended, nothing more can have every tag.
    const nexts = pages.map(
      (page) => horizon && (page.find((order) => compare(order, horizon) > 0) ?? page[PAGE_SIZE]),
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
