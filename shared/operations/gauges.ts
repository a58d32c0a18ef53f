import type { Context } from "../context.ts";
import type { Survey } from "../features/history/filing.ts";
import { countBlockedSequences } from "../features/sequences/sequence.store.ts";
import type { Address } from "../matching/address.rules.ts";
import { sumOf } from "../protocol/collections.ts";
import { queueConfig } from "../protocol/config.ts";
import { MINUTE, SECOND } from "../protocol/limits.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { queueId } from "../tasks/address.rules.ts";
import { roomOf, slotsOn, type Worker } from "../workers/worker.rules.ts";

const sizeOf = (addresses: Address[]) => sumOf(addresses, ({ size }) => size);

/**
 * How many parked tasks more workers would start. Those held back on purpose do not count. Those that the live workers
 * cannot run count as one between them, which keeps one worker there to show it.
 */
function demandOf(addresses: Address[]): number {
  const wanted = addresses.filter(({ reason }) => reason !== "QUEUE_PAUSED" && reason !== "RATE_LIMITED");
  const runnable = wanted.filter(({ reason }) => reason !== "POLLERS_INCOMPATIBLE");
  return sizeOf(runnable) + (runnable.length < wanted.length ? 1 : 0);
}

/** Short tasks are seldom running at the instant of a sweep, so those that have ended since the last keep demand above zero. */
function hasRunSince(pool: readonly Worker[], queue: string, since: number): boolean {
  return pool.some(({ queues, endedAt }) => (endedAt[queues.indexOf(queue)] ?? 0) > since);
}

/** The gauges of one queue, or without one, of the whole deployment. */
function emitFigures(ctx: Context, addresses: Address[], workers: Worker[], queue?: QueueRef): void {
  const now = ctx.now();
  const overdue = addresses.filter(({ namespace, queue, unservedSince }) => {
    const { unservedAlarmAfter } = queueConfig(ctx.config, namespace, queue);
    return unservedSince !== undefined && now - unservedSince >= unservedAlarmAfter;
  });
  const ages = addresses.filter(({ reason }) => reason !== "QUEUE_PAUSED").map(({ oldestAt = now }) => now - oldestAt);
  ctx.meter.set("UnservedDispatches", sizeOf(overdue), queue);
  ctx.meter.set("BacklogAge", Math.round(ages.reduce((a, b) => Math.max(a, b), 0) / SECOND), queue);

  const used = sumOf(workers, (worker) => (queue ? slotsOn(worker, queue.queue) : worker.slots).length);
  // A metric is billed for the hours in which it is emitted, so an idle deployment leaves these out.
  if (!queue && addresses.length === 0 && used === 0) return;
  const free = sumOf(workers, (worker) => roomOf(worker, now));
  ctx.meter.set("BacklogSize", sizeOf(addresses), queue);
  ctx.meter.set("SlotsUsed", used, queue);
  ctx.meter.set("SlotsFree", free, queue);
}

/** Emits the metrics that describe a state, from what the address checks and heartbeats last stored. */
export async function emitGauges(ctx: Context, { workers, addresses }: Survey, lastSweepAt = ctx.now()): Promise<void> {
  const since = Math.min(lastSweepAt, ctx.now() - MINUTE);
  ctx.meter.set("BlockedSequences", await countBlockedSequences(ctx.table));
  emitFigures(ctx, addresses, workers);

  const optedIn = ctx.config.queues
    .filter(({ metrics }) => metrics)
    .map(({ namespace, name }) => ({ namespace, queue: name }));
  const measured = new Map(
    [...ctx.platform.resources.demandQueues, ...optedIn].map((queue) => [queueId(queue), queue]),
  );
  for (const [id, queue] of measured) {
    const own = addresses.filter((address) => queueId(address) === id);
    const pool = workers.filter(
      ({ namespace, queues }) => namespace === queue.namespace && queues.includes(queue.queue),
    );
    if (optedIn.includes(queue)) emitFigures(ctx, own, pool, queue);
    const atPresent = demandOf(own) + sumOf(pool, (worker) => slotsOn(worker, queue.queue).length);
    const demand = Math.max(atPresent, hasRunSince(pool, queue.queue, since) ? 1 : 0);
    // Slots beyond a queue's own cap would stand idle.
    const { concurrency = demand } = queueConfig(ctx.config, queue.namespace, queue.queue);
    ctx.meter.set("Demand", Math.min(demand, concurrency), queue);
  }
}
