// A worker's own lease checks, and its removal. Only one that has missed a heartbeat is checked often: see roll-call.ts.

import type { Context } from "../context.ts";
import { storeEvents } from "../diagnosis/events.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { type Effect, reviewQueuesOf } from "../effects/effect.ts";
import { fileDeparture } from "../features/history/filing.ts";
import { freeingQueuePermits } from "../matching/queue-permits.ts";
import { together } from "../parallel.ts";
import { deleteQueue } from "../private-queues.ts";
import { isoTime } from "../protocol/clock.ts";
import { interrupt, loseWorker } from "../tasks/attempts.rules.ts";
import { keepCordon } from "../workers/cordons.store.ts";
import { enrol } from "../workers/enrolment.ts";
import { inboxOf } from "../workers/inboxes.ts";
import { judgeLapse, nextWatch } from "../workers/lease.rules.ts";
import { recordDeparture } from "../workers/pools.store.ts";
import { inEveryList, inEveryPool, rosterList, vacancyList } from "../workers/rosters.store.ts";
import { isInTouch } from "../workers/trouble.ts";
import type { Worker } from "../workers/worker.rules.ts";
import { closeLapsed, closeWorker, deleteWorker, finalSlots, saveWatch } from "../workers/worker.store.ts";
import { vacate } from "./reconcile.ts";

async function announceDeparture(ctx: Context, worker: Worker): Promise<Effect[]> {
  const { id, namespace, queues, node = null, slots } = worker;
  const detail = { namespace, worker: id, node, queues, tasks: slots.length, lastSeenAt: isoTime(worker.seenAt) };
  if (worker.departing) {
    ctx.log.info("Worker deregistered", detail);
    return [];
  }
  const effects = await storeEvents(ctx, [
    { id: `expired-${id}`, namespace, type: "WorkerExpired", time: ctx.now(), detail },
  ]);
  if (effects.length > 0) ctx.log.warn("Worker expired", detail);
  return effects;
}

/** Clears away a closed worker. Its item and its roster entries go last, so that a check repeats whatever is left undone. */
async function remove(ctx: Context, worker: Worker): Promise<Effect[]> {
  const { table } = ctx;
  const members = inEveryPool([worker]);
  await together(recordDeparture(table, worker), fileDeparture(ctx, worker));
  if (worker.cordoned && !worker.departing) await keepCordon(table, worker);
  const leave = worker.departing ? interrupt : loseWorker;
  const slots = await finalSlots(table, worker);
  const vacated = await vacate(ctx, worker, slots, (task) => leave(task, ctx.forRules()));
  await together(
    vacancyList.remove(table, inEveryList(members)),
    deleteQueue(ctx.platform, inboxOf(ctx.platform, worker)),
  );
  const announced = await announceDeparture(ctx, worker);
  await deleteWorker(table, worker);
  await rosterList.remove(table, members);
  const freed = freeingQueuePermits(
    ctx,
    worker,
    slots.map(({ token }) => token),
  );
  return [...vacated.effects, ...freed, ...announced, ...reviewQueuesOf(worker)];
}

export async function deregister(ctx: Context, id: string): Promise<void> {
  const worker = await closeWorker(ctx.table, id);
  if (worker) await runEffects(ctx, await remove(ctx, worker));
}

/** A worker's own lease check. */
export async function checkLease(ctx: Context, worker: Worker): Promise<Effect[]> {
  const now = ctx.now();
  const leaseMs = ctx.config.workerLease;
  if (worker.state === "closed") return remove(ctx, worker);
  if (worker.leaseUntil > now) {
    // The routine check makes up for a roster entry that has been lost.
    if (worker.watch.routine) await enrol(ctx.table, inEveryPool([worker]));
    await saveWatch(ctx.table, worker, nextWatch(worker, now, leaseMs));
    return [];
  }

  const answering = await isInTouch(ctx);
  const verdict = judgeLapse(worker, { now, leaseMs, answering });
  if (verdict !== "expire") return (await saveWatch(ctx.table, worker, verdict)) ? reviewQueuesOf(worker) : [];
  const closed = await closeLapsed(ctx.table, worker);
  if (closed) return remove(ctx, closed);
  // It has just been heard from.
  await saveWatch(ctx.table, worker, { dueAt: now + leaseMs });
  return [];
}
