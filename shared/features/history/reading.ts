import type { Context } from "../../context.ts";
import { observe } from "../../diagnosis/explain.ts";
import { readQueue } from "../../matching/queues.store.ts";
import { together } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { HISTORY_MS, type HistoryStart, type QueueMinute } from "../../protocol/history.ts";
import { HOUR } from "../../protocol/limits.ts";
import type { Page } from "../../protocol/tasks.ts";
import type { QueueRef } from "../../tasks/address.rules.ts";
import { minuteOf } from "../../workers/tallies.rules.ts";
import { slotsOn } from "../../workers/worker.rules.ts";
import { eachOf, gapAt, includes, type Minutes, noProgress, type Progress } from "./filing.rules.ts";
import { backlogIn, readCounts } from "./filing.ts";
import { readGaps, readSheets } from "./history.store.ts";
import { describeMinute, sheetsOfWorkers } from "./sheets.rules.ts";

const MINUTES_A_PAGE = 24 * 60;

export interface HistoryRequest {
  since?: HistoryStart;
  cursor?: string;
}

function firstAskedFor({ since = { agoMs: HOUR }, cursor }: HistoryRequest, now: number): number {
  if (cursor === undefined) return minuteOf("at" in since ? since.at : now - since.agoMs);
  if (/^\d{1,10}$/.test(cursor)) return Number(cursor);
  throw new TaskberthError("INVALID_REQUEST", "cursor must be the cursor of an earlier page.");
}

/** Reads from the queue and its workers what no sweep has filed yet. */
async function readUnfiled(ctx: Context, ref: QueueRef, minutes: Minutes) {
  const view = await readQueue(ctx.table, ctx.config, ref, "all");
  const { workers, now } = await observe(ctx, view, [], Number.POSITIVE_INFINITY);
  const onQueue = workers.map((worker) => ({ ...worker, slots: slotsOn(worker, ref.queue) }));
  const counts = (await readCounts(ctx, { workers: onQueue, beganAt: now }, minutes)).filter(
    ({ queue }) => queue === ref.queue,
  );
  return {
    sheets: groupBy(counts, ({ worker }) => worker).flatMap(sheetsOfWorkers),
    addresses: view.addresses.map(({ doc }) => doc),
  };
}

/** One page of a queue's minutes, oldest first. `progress` must have been read before this is called. */
export async function readHistory(
  ctx: Context,
  ref: QueueRef,
  request: HistoryRequest,
  progress: Progress = noProgress(ctx.now()),
): Promise<Page<QueueMinute>> {
  const now = ctx.now();
  const present = minuteOf(now);
  const from = Math.max(firstAskedFor(request, now), minuteOf(now - HISTORY_MS), progress.first);
  const last = Math.min(present, from + MINUTES_A_PAGE - 1);
  if (from > last) return { items: [] };

  const [{ sheets, cutAt }, pastGaps] = await together(
    readSheets(ctx.table, ref, { from, to: last }),
    readGaps(ctx.table, from),
  );
  const to = cutAt === undefined ? last : Math.max(from, cutAt - 1);
  // The workers are read after the sheets, so that a run which ends in between is not found in both.
  const unfiled = to > progress.filed ? await readUnfiled(ctx, ref, { from: progress.filed + 1, to }) : undefined;
  const all = groupBy([...sheets, ...(unfiled?.sheets ?? [])], ({ minute }) => String(minute));
  const byMinute = new Map(all.map((own) => [own[0].minute, own]));
  const gaps = [...pastGaps, gapAt(progress, ctx.now())];

  const items = eachOf({ from, to }).map((minute) => {
    const isUnsampled = gaps.some(({ unsampled }) => includes(unsampled, minute));
    const isUncounted = gaps.some(({ uncounted }) => includes(uncounted, minute));
    const backlog = minute > progress.sampled ? backlogIn(unfiled?.addresses ?? [], minute) : 0;
    const incomplete = isUncounted || minute === present || minute === cutAt;
    return describeMinute(minute, byMinute.get(minute) ?? [], { backlog: isUnsampled ? null : backlog, incomplete });
  });
  return { items, cursor: to < present ? String(to + 1) : undefined };
}
