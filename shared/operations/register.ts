import type * as z from "zod";
import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { findWorkFor, reviewQueuesOf } from "../effects/effect.ts";
import { workFor } from "../matching/find-work.ts";
import { type QueueView, readQueue } from "../matching/queues.store.ts";
import { registerQueue } from "../matching/queues.ts";
import { inParallel, together } from "../parallel.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { namespaceDigest } from "../protocol/names.ts";
import { PACKED_LABEL } from "../protocol/offers.ts";
import type { Registered, registration } from "../protocol/workers.ts";
import { offerOf } from "../tasks/requirement.rules.ts";
import { banksFor } from "../workers/banks.rules.ts";
import { createBanks } from "../workers/banks.store.ts";
import { enrol } from "../workers/enrolment.ts";
import { createInbox } from "../workers/inboxes.ts";
import { inEveryPool } from "../workers/rosters.store.ts";
import { HOLD_MS, type Profile, profileSchema } from "../workers/worker.rules.ts";
import { createWorker, openWorker, readWorker } from "../workers/worker.store.ts";

export function readQueuesOf(ctx: Context, { namespace, queues, node }: Profile): Promise<QueueView[]> {
  return inParallel(queues, (queue) => readQueue(ctx.table, ctx.config, { namespace, queue }, [node]));
}

/** Until when to keep a worker's free slots from newcomers, if there is parked work for it. */
export async function holdFor(ctx: Context, worker: Profile, views: readonly QueueView[]): Promise<number | undefined> {
  const queues = await inParallel(views, (view) => workFor(ctx, view, [worker]));
  return queues.some(({ hasWork }) => hasWork) ? ctx.now() + HOLD_MS : undefined;
}

const idIsSpent = (id: string) =>
  new TaskberthError("INVALID_STATE", `Worker id ${id} has been used. Register again under a new one.`);

/** Stores the worker, and gives its profile. For a repeated request, that is the profile stored by the first. */
async function storeWorker(ctx: Context, profile: Profile, cordoned: boolean): Promise<Profile> {
  if (await createWorker(ctx.table, profile, ctx.now() + ctx.config.workerLease, cordoned)) return profile;
  const earlier = await readWorker(ctx.table, profile.id);
  if (!earlier || earlier.state === "closed" || earlier.namespace !== profile.namespace) throw idIsSpent(profile.id);
  return profileSchema.parse(earlier);
}

/** The worker's item comes first, so that expiry can find and remove whatever a broken registration leaves. */
export async function register(
  ctx: Context,
  namespace: string,
  args: z.output<typeof registration>,
): Promise<Registered> {
  const { worker: id, cordoned = false, labels: own, resources, payloads, ...others } = args;
  const labels = payloads ? { ...own, ...PACKED_LABEL } : own;
  const offer = { ...others, ...offerOf({ labels, resources }) };
  const leaseMs = ctx.config.workerLease;
  const banks = offer.resources ? undefined : banksFor(offer.concurrency);
  const profile = { id, namespace, ...offer, registeredAt: ctx.now(), banks, inboxDigest: namespaceDigest(namespace) };
  const worker = await storeWorker(ctx, profile, cordoned);
  const [inboxUrl, hasFreshBanks] = await together(
    createInbox(ctx.platform, worker),
    createBanks(ctx.table, worker),
    enrol(ctx.table, inEveryPool([worker])),
  );
  if (!inboxUrl || !hasFreshBanks) throw idIsSpent(id);
  const views = await readQueuesOf(ctx, worker);
  await inParallel(views, (view) => registerQueue(ctx, view));
  const heldUntil = await holdFor(ctx, worker, views);
  const opened = await openWorker(ctx.table, id, ctx.now() + leaseMs, heldUntil ?? 0);
  if (!opened) throw idIsSpent(id);
  ctx.log.info("Worker registered", { worker: id, namespace, ...offer });

  const now = ctx.now();
  await runEffects(ctx, [findWorkFor(worker, { view: views[0] }), ...reviewQueuesOf(worker)]);
  return { inboxUrl, leaseMs, now };
}
