// The candidates of a listing of tasks, and those that the queues' own lists give by the time of submission.

import type * as z from "zod";
import type { Context } from "../context.ts";
import { inParallel } from "../parallel.ts";
import { TaskberthError } from "../protocol/errors.ts";
import type { taskFilter } from "../protocol/tasks.ts";
import type { QueueRef } from "./address.rules.ts";
import type { ListEntry, ListRange } from "./task.store.ts";
import { readTaskList, taskLists } from "./task.store.ts";

export type Filter = z.output<typeof taskFilter>;

export type Position = string[];

/** A task that may pass the filter, and the position from which a listing goes on after it. */
export interface Candidate {
  id: string;
  createdAt?: number;
  at: Position;
}

export const TASKS_PER_PAGE = 100;

export function readPosition<Value>(schema: z.ZodType<Value>, json: string): Value {
  try {
    return schema.parse(JSON.parse(json));
  } catch (cause) {
    throw new TaskberthError("INVALID_REQUEST", "Invalid request: cursor is not from an earlier page.", { cause });
  }
}

export const asCandidate = ({ id, createdAt, order }: ListEntry): Candidate => ({ id, createdAt, at: [order] });

/** Compares two places in the listing's order. Sort keys are ordered by their UTF-8 bytes. */
export function comparisonFor({ order }: Filter): (a: string, b: string) => number {
  const direction = order === "oldest" ? 1 : -1;
  return (a, b) => direction * Buffer.compare(Buffer.from(a), Buffer.from(b));
}

/** A page and one entry more, since the first may be the one with which the last page ended. */
export function pageAt({ since, until, order }: Filter, startAt: string | undefined): ListRange {
  return { since, until, oldestFirst: order === "oldest", startAt, limit: TASKS_PER_PAGE + 1 };
}

/** Merges the queues' lists. Each is read a page at a time, and again only once the merge has used that page up. */
export async function* ofQueues(
  ctx: Context,
  queues: (QueueRef & { partitions: number })[],
  filter: Filter,
  [last]: Position,
) {
  const compare = comparisonFor(filter);
  const readPage = async (list: string, after?: string) => {
    const page = await readTaskList(ctx.table, list, pageAt(filter, after));
    return { list, entries: page.filter(({ order }) => order !== after), readTo: page[TASKS_PER_PAGE]?.order };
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
