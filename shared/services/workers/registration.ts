import type * as z from "zod";
import { inParallel, together } from "../../parallel.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import type { Registered, registration } from "../../protocol/workers.ts";
import { HOLD_MS, type Profile } from "../../rules/worker.ts";
import { joinPools } from "../../store/pools.ts";
import { type QueueView, readQueue } from "../../store/queues.ts";
import { createWorker, openWorker, readWorker } from "../../store/workers.ts";
import { createInbox } from "../../transport/inboxes.ts";
import type { Context } from "../context.ts";
import { seekWork, workFor } from "../matching/match.ts";
import { registerQueue } from "../queues/control.ts";
import { reviewQueuesOf } from "../queues/review.ts";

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
