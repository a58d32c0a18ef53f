// Sets a worker aside for one activity, and restores it.

import type { Context } from "../../context.ts";
import { storeEvents } from "../../diagnosis/events.ts";
import { reviewQueuesOf, type WithEffects } from "../../effects/effect.ts";
import { inParallel } from "../../parallel.ts";
import { queueConfig } from "../../protocol/config.ts";
import { SECOND } from "../../protocol/limits.ts";
import { serves } from "../../protocol/offers.ts";
import type { AddressRef } from "../../tasks/address.rules.ts";
import { addressId } from "../../tasks/address.rules.ts";
import { findLive } from "../../workers/search.ts";
import { isLive, type Worker } from "../../workers/worker.rules.ts";
import { readWorkers } from "../../workers/worker.store.ts";
import {
  isQuarantined,
  newQuarantine,
  recover,
  type Streak,
  streakAt,
  type Work,
  withStreak,
} from "./conduct.rules.ts";
import { changeConduct } from "./conduct.ts";
import { quarantineEvent } from "./events.rules.ts";
import { type Verdict, withVerdict } from "./verdicts.rules.ts";
import { VERDICTS, verdictsKey } from "./verdicts.store.ts";

export type Judged = WithEffects<{ worker: Worker }>;

/** A verdict is stored before its worker is marked. For this long it counts whatever the worker's item says. */
const MARKING_MS = 30 * SECOND;

/** The address that every worker of an activity serves. */
const poolOf = ({ namespace, queue, activity }: AddressRef): AddressRef => ({ namespace, queue, activity });

/** The verdicts whose workers are set aside at present, and those workers. */
async function stillStanding(ctx: Context, pool: AddressRef, verdicts: readonly Verdict[]) {
  const open = verdicts.filter(({ over }) => !over);
  const workers = await readWorkers(
    ctx.table,
    open.map(({ worker }) => worker),
  );
  const isAside = (worker: Worker) => isLive(worker, ctx.now()) && isQuarantined(worker.conduct, pool);
  const asideIds = workers.filter(isAside).map(({ id }) => id);
  const standing = open.filter(({ worker, at }) => asideIds.includes(worker) || ctx.now() - at < MARKING_MS);
  return { standing, aside: workers.filter(({ id }) => standing.some(({ worker }) => worker === id)) };
}

/** Whether one more of the workers that serve an address can be set aside, leaving at least half of them. */
async function canSpareOne(ctx: Context, address: AddressRef, aside: readonly Worker[]): Promise<boolean> {
  const needed = 2 * (aside.filter((worker) => serves(worker, address)).length + 1);
  return (await findLive(ctx, address, needed)).length >= needed;
}

/** Stores a verdict, unless that would set aside more than half of the live workers of the address, or of its activity. */
async function passVerdict(ctx: Context, address: AddressRef, verdict: Verdict): Promise<Verdict | undefined> {
  const pool = poolOf(address);
  if (!queueConfig(ctx.config, pool.namespace, pool.queue).quarantine) return undefined;
  const isSame = ({ worker, from }: Verdict) => worker === verdict.worker && from === verdict.from;
  const { changed, stored } = await ctx.table.change(VERDICTS, verdictsKey(pool), async (doc) => {
    const all = doc?.verdicts ?? [];
    const onOthers = all.filter(({ worker }) => worker !== verdict.worker);
    const { standing, aside } = await stillStanding(ctx, pool, onOthers);
    const addresses = addressId(address) === addressId(pool) ? [pool] : [pool, address];
    const isAllowed = (await inParallel(addresses, (one) => canSpareOne(ctx, one, aside))).every(Boolean);
    // An earlier verdict on this streak may never have reached its worker, which has then gone on failing tasks.
    const at = Math.max(verdict.at, all.find(isSame)?.at ?? 0);
    return isAllowed ? withVerdict(all, standing, { ...verdict, at }, ctx.now()) : undefined;
  });
  return changed ? stored?.doc.verdicts.find(isSame) : undefined;
}

/** The event is stored before the worker is marked, so that no crash can leave a worker set aside in silence. */
export async function quarantine(
  ctx: Context,
  worker: Worker,
  work: AddressRef,
  streak: Streak,
  evidence: string,
): Promise<Judged> {
  const verdict = await passVerdict(ctx, work, {
    worker: worker.id,
    from: streak.firstAt,
    at: Math.ceil(ctx.now()),
  });
  if (!verdict) return { worker, effects: [] };
  const terms = newQuarantine(worker.node ?? worker.id, streak, evidence, verdict.at);
  const event = quarantineEvent("WorkerQuarantined", worker, work, { ...terms, episode: streak.firstAt }, ctx.now());
  const effects = await storeEvents(ctx, [event]);
  if (effects.length > 0) ctx.log.warn("Worker quarantined", event.detail);
  const marked = await changeConduct(ctx, worker, (conduct) =>
    isQuarantined(conduct, work)
      ? conduct
      : withStreak(conduct, work, { ...(streakAt(conduct, work) ?? streak), quarantine: terms }, ctx.now()),
  );
  // Retries that were waiting for this worker may now have to go to one that they avoid.
  return { worker: marked ?? worker, effects: [...effects, ...reviewQueuesOf(worker)] };
}

/** Ends a quarantine. `why` completes the sentence "It was restored because …". */
export async function restore(ctx: Context, worker: Worker, work: Work, why: string): Promise<Judged> {
  const terms = streakAt(worker.conduct, work)?.quarantine;
  if (!terms) return { worker, effects: [] };
  const summary = `${worker.node ?? worker.id} was restored because ${why}`;
  const event = quarantineEvent("WorkerRestored", worker, work, { episode: terms.since, summary }, ctx.now());
  const effects = await storeEvents(ctx, [event]);
  if (effects.length > 0) ctx.log.info("Worker restored", event.detail);
  const restored = await changeConduct(ctx, worker, (conduct) => recover(conduct, work, ctx.now()));
  return { worker: restored ?? worker, effects };
}

/** After a failed trial, the worker stays aside only if its queue and the size of its pool still allow that. */
export async function reconsider(
  ctx: Context,
  worker: Worker,
  work: AddressRef,
  { firstAt, quarantine: terms }: Streak,
): Promise<Judged> {
  const verdict = { worker: worker.id, from: firstAt, at: terms?.since ?? ctx.now() };
  if (await passVerdict(ctx, poolOf(work), verdict)) return { worker, effects: [] };
  return restore(ctx, worker, work, "its queue can no longer set it aside");
}
