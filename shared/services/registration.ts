import type * as z from "zod";
import { inParallel, together } from "../parallel.ts";
import { isoTime } from "../protocol/clock.ts";
import { TaskberthError } from "../protocol/errors.ts";
import type { Registered, registration } from "../protocol/workers.ts";
import { interrupt, loseWorker } from "../rules/attempts.ts";
import { judgeLapse, keepWatch } from "../rules/lease.ts";
import { HOLD_MS, type Profile, type Worker } from "../rules/worker.ts";
import { joinPools, leavePools, recordDeparture } from "../store/pools.ts";
import { type QueueView, readQueue } from "../store/queues.ts";
import { closeWorker, createWorker, deleteWorker, openWorker, readWorker, saveWatch } from "../store/workers.ts";
import { createInbox, deleteInbox } from "../transport/inboxes.ts";
import { pingCensus } from "../transport/ping.ts";
import type { Context } from "./context.ts";
import { raise } from "./events.ts";
import { seekWork, workFor } from "./match.ts";
import { registerQueue } from "./queues.ts";
import { vacate } from "./reconcile.ts";
import { reviewQueuesOf } from "./review.ts";

export function readQueuesOf(ctx: Context, { namespace, queues }: Profile): Promise<QueueView[]> {
  return inParallel(queues, (queue) => readQueue(ctx.table, ctx.config, { namespace, queue }));
}

/** Until when to keep a worker's free slots from newcomers, if there is parked work for it. */
export function holdFor(ctx: Context, worker: Profile, views: readonly QueueView[]): number | undefined {
  const waiting = views.some((view) => workFor(view, { workers: [worker], everyone: false }).length > 0);
  return waiting ? ctx.now() + HOLD_MS : undefined;
}

/** The worker's item comes first, so that expiry can find and remove whatever a broken registration leaves. */
export async function register(
  ctx: Context,
  namespace: string,
  args: z.output<typeof registration>,
): Promise<Registered> {
  const { worker: id, cordoned = false, ...offer } = args;
  const leaseMs = ctx.config.workerLease;
  const spent = () =>
    new TaskberthError("INVALID_STATE", `Worker id ${id} has been used. Register again under a new one.`);

  const fresh = { id, namespace, ...offer, registeredAt: ctx.now() };
  let profile: Profile = fresh;
  if (!(await createWorker(ctx.table, fresh, ctx.now() + leaseMs, cordoned))) {
    const earlier = await readWorker(ctx.table, id);
    if (!earlier || earlier.state === "closed" || earlier.namespace !== namespace) throw spent();
    const { queues, activities, node, concurrency, registeredAt } = earlier;
    profile = { id, namespace, queues, activities, node, concurrency, registeredAt };
  }
  const [inboxUrl] = await together(createInbox(ctx.platform, id), joinPools(ctx.table, profile));
  const views = await readQueuesOf(ctx, profile);
  await inParallel(views, (view) => registerQueue(ctx, view));
  if (!(await openWorker(ctx.table, id, ctx.now() + leaseMs, holdFor(ctx, profile, views) ?? 0))) throw spent();

  ctx.log.info("Worker registered", { worker: id, namespace, ...offer });
  seekWork(ctx, [profile]);
  reviewQueuesOf(ctx, profile);
  return { inboxUrl, leaseMs, now: ctx.now() };
}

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
