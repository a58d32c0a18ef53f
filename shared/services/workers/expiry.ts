import { together } from "../../parallel.ts";
import { isoTime } from "../../protocol/clock.ts";
import { interrupt, loseWorker } from "../../rules/attempts.ts";
import { judgeLapse, keepWatch } from "../../rules/lease.ts";
import type { Worker } from "../../rules/worker.ts";
import { leavePools, recordDeparture } from "../../store/pools.ts";
import { closeWorker, deleteWorker, saveWatch } from "../../store/workers.ts";
import { deleteInbox } from "../../transport/inboxes.ts";
import { pingCensus } from "../../transport/ping.ts";
import type { Context } from "../context.ts";
import { raise } from "../events.ts";
import { reviewQueuesOf } from "../queues/review.ts";
import { vacate } from "./reconcile.ts";

/** Clears away a closed worker. Its item goes last: until then, its lease check repeats whatever was left undone. */
async function remove(ctx: Context, worker: Worker): Promise<void> {
  const { id, namespace, queues, node = null, departing, slots } = worker;
  reviewQueuesOf(ctx, worker);
  await recordDeparture(ctx.table, worker);
  await vacate(ctx, worker, slots, (task) => (departing ? interrupt : loseWorker)(task, ctx.terms()));
  await together(leavePools(ctx.table, worker), deleteInbox(ctx.platform, id));
  const detail = { namespace, worker: id, node, queues, tasks: slots.length, lastSeenAt: isoTime(worker.seenAt) };
  if (departing) ctx.log.info("Worker deregistered", detail);
  else if (await raise(ctx, { id: `expired-${id}`, namespace, type: "WorkerExpired", time: ctx.now(), detail })) {
    ctx.log.warn("Worker expired", detail);
  }
  await deleteWorker(ctx.table, id);
}

export async function deregister(ctx: Context, id: string): Promise<void> {
  const worker = await closeWorker(ctx.table, id);
  if (worker) await remove(ctx, worker);
}

/** A worker's lease check. */
export async function checkLease(ctx: Context, worker: Worker): Promise<void> {
  if (worker.state === "closed") return remove(ctx, worker);
  if (worker.leaseUntil > ctx.now()) return void (await saveWatch(ctx.table, worker, keepWatch(worker, ctx.now())));

  const now = ctx.now();
  const answering = await ctx.attempt("reach the census function", () => pingCensus(ctx.platform));
  const verdict = judgeLapse(worker, { now, leaseMs: ctx.config.workerLease, answering });
  if (verdict !== "expire") {
    if (await saveWatch(ctx.table, worker, verdict)) reviewQueuesOf(ctx, worker);
    return;
  }
  const closed = await closeWorker(ctx.table, worker.id, worker.leaseUntil);
  if (closed) return remove(ctx, closed);
  // It has just been heard from.
  await saveWatch(ctx.table, worker, { marks: worker.watch.marks, dueAt: now + ctx.config.workerLease });
}
