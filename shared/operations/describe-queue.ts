import type { Context } from "../context.ts";
import { measureBacklog } from "../diagnosis/backlog-size.ts";
import { explain, observe } from "../diagnosis/explain.ts";
import { type HistoryRequest, readHistory } from "../features/history/reading.ts";
import { isOpen } from "../matching/address.rules.ts";
import { listAddresses, listControls, type QueueView, readQueue } from "../matching/queues.store.ts";
import { inParallel, together } from "../parallel.ts";
import { isoTime } from "../protocol/clock.ts";
import { compareText, groupBy, present, sumOf } from "../protocol/collections.ts";
import { declaredQueue } from "../protocol/config.ts";
import { MINUTE, SECOND } from "../protocol/limits.ts";
import type { QueueDescription, QueueSummary } from "../protocol/queues.ts";
import { type QueueRef, queueId } from "../tasks/address.rules.ts";
import { type ListEntry, readTaskList, taskLists } from "../tasks/task.store.ts";
import { dispatchRate, slotsOn } from "../workers/worker.rules.ts";
import { readLastSweep } from "./sweep.store.ts";
import { describeWorker } from "./workers.ts";

const DESCRIBE_DEPTH = { exact: 1000, sample: 400 };
const RATE_SAMPLE = 200;

const rounded = (rate: number) => Math.round(rate * 100) / 100;

/** How many tasks of a list were created in the last minute. Beyond a sample, the newest ones' pace stands for the rest. */
async function addedToList(ctx: Context, list: string): Promise<number> {
  const since = ctx.now() - MINUTE;
  const newest = await readTaskList(ctx.table, list, { since, limit: RATE_SAMPLE });
  const lastSampled = newest[RATE_SAMPLE - 1];
  if (!lastSampled) return newest.length;
  const [oldest = lastSampled] = await readTaskList(ctx.table, list, { since, oldestFirst: true, limit: 1 });
  const ageOf = ({ createdAt }: ListEntry) => Math.max(SECOND / 10, ctx.now() - createdAt);
  return (RATE_SAMPLE * ageOf(oldest)) / ageOf(lastSampled);
}

/** Tasks a second over the whole of the last minute, however new the queue is. */
async function addRate(ctx: Context, view: QueueView): Promise<number> {
  const added = await inParallel(taskLists(view, view.control.partitions), (list) => addedToList(ctx, list));
  return rounded((sumOf(added, (count) => count) * SECOND) / MINUTE);
}

export async function describeQueue(ctx: Context, queue: QueueRef): Promise<QueueDescription> {
  const view = await readQueue(ctx.table, ctx.config, queue, "all");
  const [seen, added] = await together(observe(ctx, view, [], Number.POSITIVE_INFINITY), addRate(ctx, view));
  const measured = await inParallel(view.addresses, async ({ doc: address }) => {
    const backlog = await measureBacklog(ctx, address, DESCRIBE_DEPTH);
    return backlog && { address, backlog, diagnosis: await explain(ctx, address, backlog.lane, seen, backlog.oldest) };
  });
  const waiting = measured.filter(present);
  const now = ctx.now();
  const figures = (parts: { size: number; oldest: { since: number } }[]) => ({
    size: sumOf(parts, ({ size }) => size),
    oldestAgeMs: Math.max(0, ...parts.map(({ oldest }) => now - oldest.since)),
  });
  const bands = waiting.flatMap(({ backlog }) => backlog.byPriority);
  const workers = seen.workers.filter(({ state }) => state !== "closed");
  return {
    name: queue.queue,
    namespace: queue.namespace,
    declared: declaredQueue(ctx.config, queue.namespace, queue.queue) !== undefined,
    policy: view.config.policy,
    paused: view.paused,
    partitions: view.config.partitions,
    defaults: Object.keys(view.config.defaults).length > 0 ? view.config.defaults : undefined,
    concurrency: view.config.concurrency ?? null,
    rateLimit: view.rateLimit ? { ...view.rateLimit, source: view.control.rateLimit ? "override" : "config" } : null,
    backlog: {
      ...figures(bands),
      estimated: waiting.some(({ backlog }) => backlog.estimated),
      byPriority: groupBy(bands, ({ priority }) => String(priority))
        .map((band) => ({ priority: band[0].priority, ...figures(band) }))
        .sort((a, b) => a.priority - b.priority),
    },
    rates: { added, dispatched: rounded(sumOf(workers, (worker) => dispatchRate(worker, queue.queue, now))) },
    running: sumOf(workers, (worker) => slotsOn(worker, queue.queue).length),
    workers: workers.map((worker) => describeWorker(worker, now)),
    unserved: waiting.map(({ address, backlog, diagnosis }) => ({
      activity: address.activity,
      node: address.node ?? null,
      requires: address.requires,
      needs: address.needs,
      earmarkedWorker: address.earmarked,
      ...diagnosis,
      waiting: backlog.size,
      since: isoTime(
        address.reason === undefined
          ? backlog.oldest.since
          : (address.reason === diagnosis.reason && address.reasonSince) || now,
      ),
      oldestTaskId: backlog.oldest.id,
      oldestWaitMs: figures([backlog]).oldestAgeMs,
    })),
  };
}

export async function queueHistory(ctx: Context, queue: QueueRef, request: HistoryRequest) {
  return readHistory(ctx, queue, request, (await readLastSweep(ctx.table))?.history);
}

/** The queues that have been used, less those that have been forgotten and have no task parked. */
async function usedQueues(ctx: Context, namespace: string) {
  const controls = await listControls(ctx.table, namespace);
  // A retry can park a task without registering its queue.
  const addresses = controls.some(({ forgotten }) => forgotten) ? await listAddresses(ctx.table) : [];
  const waitedOn = new Set(addresses.filter(isOpen).map(queueId));
  return controls.filter((control) => !control.forgotten || waitedOn.has(queueId(control)));
}

/** The declared queues of a namespace, and any others that are in use. */
export async function listQueues(ctx: Context, namespace: string): Promise<QueueSummary[]> {
  const controls = new Map((await usedQueues(ctx, namespace)).map((control) => [control.queue, control]));
  const declared = new Set(ctx.config.queues.filter((queue) => queue.namespace === namespace).map(({ name }) => name));
  return [...new Set([...declared, ...controls.keys()])]
    .sort(compareText)
    .map((name) => ({ name, declared: declared.has(name), paused: controls.get(name)?.pausedSince !== undefined }));
}
