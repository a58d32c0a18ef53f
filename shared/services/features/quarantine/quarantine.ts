// Sets a worker aside for one activity, and restores it.
import { queueConfig } from "../../../protocol/config.ts";
import { SECOND } from "../../../protocol/limits.ts";
import type { AddressRef } from "../../../rules/census.ts";
import {
  isQuarantined,
  newQuarantine,
  recover,
  type Streak,
  streakAt,
  type Work,
  withStreak,
} from "../../../rules/conduct.ts";
import { quarantineEvent } from "../../../rules/events.ts";
import { type Verdict, withVerdict } from "../../../rules/verdicts.ts";
import { isLive, type Worker } from "../../../rules/worker.ts";
import { VERDICTS, verdictsKey } from "../../../store/verdicts.ts";
import { readWorkers } from "../../../store/workers.ts";
import type { Context } from "../../context.ts";
import { findLive } from "../../placement/rosters.ts";
import { changeConduct } from "../../writes/conduct.ts";
import type { WithEffects } from "../../writes/effect.ts";
import { storeEvents } from "../../writes/events.ts";

export type Judged = WithEffects<{ worker: Worker }>;

/** A verdict is stored before its worker is marked. For this long it counts whatever the worker's item says. */
const MARKING_MS = 30 * SECOND;

export const poolOf = ({ namespace }: Worker, { queue, activity }: Work): AddressRef => ({
  namespace,
  queue,
  activity,
});

async function stillStanding(ctx: Context, pool: AddressRef, verdicts: readonly Verdict[]): Promise<Verdict[]> {
  const open = verdicts.filter(({ over }) => !over);
  const workers = await readWorkers(
    ctx.table,
    open.map(({ worker }) => worker),
  );
  const isAside = (worker: Worker) => isLive(worker, ctx.now()) && isQuarantined(worker.conduct, pool);
  const asideIds = workers.filter(isAside).map(({ id }) => id);
  return open.filter(({ worker, at }) => asideIds.includes(worker) || ctx.now() - at < MARKING_MS);
}

/** Stores a verdict, unless more than half of the activity's live workers would then be set aside. */
async function passVerdict(ctx: Context, pool: AddressRef, verdict: Verdict): Promise<Verdict | undefined> {
  if (!queueConfig(ctx.config, pool.namespace, pool.queue).quarantine) return undefined;
  const isSame = ({ worker, from }: Verdict) => worker === verdict.worker && from === verdict.from;
  const { changed, stored } = await ctx.table.change(VERDICTS, verdictsKey(pool), async (doc) => {
    const all = doc?.verdicts ?? [];
    const standing = await stillStanding(
      ctx,
      pool,
      all.filter(({ worker }) => worker !== verdict.worker),
    );
    const needed = 2 * (standing.length + 1);
    const isAllowed = (await findLive(ctx, pool, needed)).length >= needed;
    const { at } = all.find(isSame) ?? verdict;
    return isAllowed ? withVerdict(all, standing, { ...verdict, at }, ctx.now()) : undefined;
  });
  return changed ? stored?.doc.verdicts.find(isSame) : undefined;
}

/** The event is stored before the worker is marked, so that no crash can leave a worker set aside in silence. */
export async function quarantine(
  ctx: Context,
  worker: Worker,
  work: Work,
  streak: Streak,
  evidence: string,
): Promise<Judged> {
  const verdict = await passVerdict(ctx, poolOf(worker, work), {
    worker: worker.id,
    from: streak.firstAt,
    at: Math.ceil(ctx.now()),
  });
  if (!verdict) return { worker, effects: [] };
  const terms = newQuarantine(worker.node ?? worker.id, streak, evidence, verdict.at);
  const event = quarantineEvent("WorkerQuarantined", worker, work, terms, ctx.now());
  const effects = await storeEvents(ctx, [event]);
  if (effects.length > 0) ctx.log.warn("Worker quarantined", event.detail);
  const marked = await changeConduct(ctx, worker, (conduct) =>
    isQuarantined(conduct, work)
      ? conduct
      : withStreak(conduct, work, { ...(streakAt(conduct, work) ?? streak), quarantine: terms }, ctx.now()),
  );
  return { worker: marked ?? worker, effects };
}

/** Ends a quarantine. `why` completes the sentence "It was restored because …". */
export async function restore(ctx: Context, worker: Worker, work: Work, why: string): Promise<Judged> {
  const terms = streakAt(worker.conduct, work)?.quarantine;
  if (!terms) return { worker, effects: [] };
  const summary = `${worker.node ?? worker.id} was restored because ${why}`;
  const event = quarantineEvent("WorkerRestored", worker, work, { ...terms, summary }, ctx.now());
  const effects = await storeEvents(ctx, [event]);
  if (effects.length > 0) ctx.log.info("Worker restored", event.detail);
  const restored = await changeConduct(ctx, worker, (conduct) => recover(conduct, work, ctx.now()));
  return { worker: restored ?? worker, effects };
}

/** After a failed trial, the worker stays aside only if its queue and the size of its pool still allow that. */
export async function reconsider(
  ctx: Context,
  worker: Worker,
  work: Work,
  { firstAt, quarantine: terms }: Streak,
): Promise<Judged> {
  const verdict = { worker: worker.id, from: firstAt, at: terms?.since ?? ctx.now() };
  if (await passVerdict(ctx, poolOf(worker, work), verdict)) return { worker, effects: [] };
  return restore(ctx, worker, work, "its queue can no longer set it aside");
}
