// Workers' tallies last for a few minutes. The sweep files them as sheets, and so does a worker's removal.

import type { Context } from "../../context.ts";
import type { Address } from "../../matching/address.rules.ts";
import { together } from "../../parallel.ts";
import { groupBy, sumOf } from "../../protocol/collections.ts";
import { SECOND } from "../../protocol/limits.ts";
import { queueId } from "../../tasks/address.rules.ts";
import { isIn, runsUnder, type Task } from "../../tasks/task.rules.ts";
import { withTasks } from "../../tasks/task.store.ts";
import { minuteOf } from "../../workers/tallies.rules.ts";
import { handedOverAt, type Slot, type Worker } from "../../workers/worker.rules.ts";
import { type Count, startCounts, started, talliedBy } from "./counts.rules.ts";
import { eachOf, includes, type Minutes, noProgress, type Progress, planFiling } from "./filing.rules.ts";
import { saveBacklogs, saveDeparted, saveFiled, saveGap } from "./history.store.ts";
import { type Sheet, sheetsOfWorkers, type WorkerCount } from "./sheets.rules.ts";

/** A group's rate can put a start off for a little, after its slot has been written. */
const LATEST_START_MS = 10 * SECOND;

/** A report writes its task, and within about this time its tallies. */
const REPORT_MS = 200;

/**
 * The start of the run that had a slot when its worker was read, and so was in no tally then. A fault can leave a slot
 * behind a run that has been tallied, so one that had completed before `untalliedSince` does not count.
 */
function startIn(slot: Slot, task: Task | undefined, handedOver: number, untalliedSince: number): Count[] {
  if (runsUnder(task, slot.token)) return startCounts(task);
  const hasJustCompleted = isIn(task, "completed") && task.receipt === slot.token && task.status.at > untalliedSince;
  // A slot's time is rounded up to a second, which may leave the minute in doubt.
  const isMinuteSure = minuteOf(handedOver - SECOND) === minuteOf(handedOver);
  return hasJustCompleted && isMinuteSure ? [started(task, handedOver)] : [];
}

/** What workers have done in some minutes: the runs in their tallies, and the starts of those that are still under way. */
export async function readCounts(
  ctx: Context,
  { workers, beganAt }: Pick<Survey, "workers" | "beganAt">,
  minutes: Minutes,
): Promise<WorkerCount[]> {
  const runs = workers.flatMap((worker) =>
    worker.slots.map((slot) => ({ worker, slot, at: handedOverAt(slot, ctx.config.workerLease) })),
  );
  const recent = runs.filter(({ at }) =>
    [at - SECOND, at + LATEST_START_MS].some((time) => includes(minutes, minuteOf(time))),
  );
  const read = await withTasks(ctx.table, recent, ({ worker, slot }) => ({
    namespace: worker.namespace,
    id: slot.taskId,
  }));
  const of = ({ id }: Worker, counts: Count[]) => counts.map((count) => ({ ...count, worker: id }));
  const underWay = read.flatMap(({ worker, slot, found, at }) =>
    of(worker, startIn(slot, found.task, at, Math.min(worker.seenAt, beganAt - REPORT_MS))),
  );
  const ended = workers.flatMap((worker) => of(worker, talliedBy(worker)));
  return [...ended, ...underWay].filter(({ minute }) => includes(minutes, minute));
}

/** The backlog that addresses had in this minute or the last, as far as their latest reviews show. */
export function backlogIn(addresses: readonly Address[], minute: number): number {
  const waiting = addresses.filter(({ oldestAt = 0 }) => minuteOf(oldestAt) <= minute);
  return sumOf(waiting, ({ size }) => size);
}

function backlogSheets(addresses: readonly Address[], minutes: Minutes): Sheet[] {
  const sheets = groupBy(addresses, queueId).flatMap((own) => {
    const [{ namespace, queue }] = own;
    return eachOf(minutes).map((minute) => ({
      namespace,
      queue,
      minute,
      entries: [],
      backlog: backlogIn(own, minute),
    }));
  });
  return sheets.filter(({ backlog }) => backlog > 0);
}

/** What a sweep has read of the whole deployment, and when it began to. */
export interface Survey {
  beganAt: number;
  workers: Worker[];
  /** Those that are open. */
  addresses: Address[];
}

/** Files the minutes that have ended since the last sweep, and the backlogs. An idle deployment makes no request. */
export async function fileHistory(ctx: Context, survey: Survey, progress = noProgress(ctx.now())): Promise<Progress> {
  const { table } = ctx;
  const { filing, sampling, gap, next } = planFiling(progress, survey.beganAt, ctx.now());
  const counts = await readCounts(ctx, survey, filing);
  await together(
    saveFiled(table, sheetsOfWorkers(counts)),
    saveBacklogs(table, backlogSheets(survey.addresses, sampling)),
    gap && saveGap(table, gap),
  );
  return next;
}

/** Keeps the tallies of a closed worker, which can grow no more. */
export function fileDeparture(ctx: Context, worker: Worker): Promise<void> {
  const counts = talliedBy(worker).map((count) => ({ ...count, worker: worker.id }));
  return saveDeparted(ctx.table, worker.id, sheetsOfWorkers(counts));
}
