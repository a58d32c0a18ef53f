// A kind's roll call reads all its workers together. Only a worker that has missed a heartbeat gets checks of its own,
// which expire it unless it is heard from again.
import { inParallel, together } from "../../parallel.ts";
import { isoTime } from "../../protocol/clock.ts";
import { interrupt, loseWorker } from "../../rules/attempts.ts";
import { ROSTER_LINGER_MS, type Roster } from "../../rules/kinds.ts";
import { isLagging, judgeLapse, nextRollCall, nextWatch } from "../../rules/lease.ts";
import { isLive, type Profile, roomOf, type Worker } from "../../rules/worker.ts";
import { leavePools, recordDeparture, removePoolKinds, savePoolKinds } from "../../store/pools.ts";
import { ROSTER, rosterList, vacancyList } from "../../store/rosters.ts";
import type { Stored } from "../../store/table.ts";
import { closeWorker, deleteWorker, finalSlots, readWorkers, saveWatch } from "../../store/workers.ts";
import { deleteInbox } from "../../transport/inboxes.ts";
import { pingCensus } from "../../transport/ping.ts";
import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { type Effect, reviewQueuesOf } from "../writes/effect.ts";
import { storeEvents } from "../writes/events.ts";
import { enrol } from "../writes/rosters.ts";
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

/** Clears away a closed worker. Its item and its roster entry go last, so that a check repeats whatever is left undone. */
async function remove(ctx: Context, worker: Worker): Promise<Effect[]> {
  const { table } = ctx;
  await recordDeparture(table, worker);
  const leave = worker.departing ? interrupt : loseWorker;
  const vacated = await vacate(ctx, worker, await finalSlots(table, worker), (task) => leave(task, ctx.forRules()));
  await together(leavePools(table, worker), vacancyList.remove(table, [worker]), deleteInbox(ctx.platform, worker.id));
  const announced = await announceDeparture(ctx, worker);
  await deleteWorker(table, worker);
  await rosterList.remove(table, [worker]);
  return [...vacated.effects, ...announced, ...reviewQueuesOf(worker)];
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
    // A worker that format 1 registered is in no roster, so no roll call would watch it.
    if (!worker.enrolled) await enrol(ctx, worker);
    await saveWatch(ctx.table, worker, nextWatch(worker, now, leaseMs));
    return [];
  }

  const answering = await ctx.attempt("reach the census function", () => pingCensus(ctx.platform));
  const verdict = judgeLapse(worker, { now, leaseMs, answering });
  if (verdict !== "expire") return (await saveWatch(ctx.table, worker, verdict)) ? reviewQueuesOf(worker) : [];
  const closed = await closeWorker(ctx.table, worker.id, worker.leaseUntil);
  if (closed) return remove(ctx, closed);
  // It has just been heard from.
  await saveWatch(ctx.table, worker, { dueAt: now + leaseMs });
  return [];
}

/** Removes a roster that has been empty for long enough. If a worker joins meanwhile, its kind is listed again. */
async function retireRoster(ctx: Context, stored: Stored<Roster>, vacancies: readonly Profile[]): Promise<void> {
  const roster = stored.doc;
  const { emptySince = ctx.now() } = roster;
  await vacancyList.remove(ctx.table, vacancies);
  if (ctx.now() < emptySince + ROSTER_LINGER_MS) {
    await ctx.table.put(ROSTER, stored.key, { ...roster, emptySince, checkAt: emptySince + ROSTER_LINGER_MS }, stored);
    return;
  }
  await removePoolKinds(ctx.table, roster);
  if (!(await ctx.table.remove(stored))) await savePoolKinds(ctx.table, { ...roster, live: undefined });
}

/** Effects that bring the list of vacancies in line with the workers, in case a write to it was lost. */
function mendVacancies(workers: readonly Worker[], vacancies: readonly Profile[], now: number): Effect[] {
  const withRoom = workers.filter((worker) => roomOf(worker, now) > 0);
  const [listedIds, idsWithRoom] = [new Set(vacancies.map(({ id }) => id)), new Set(withRoom.map(({ id }) => id))];
  // A worker whose slots are held is being given parked work at this moment.
  const unlisted = withRoom.filter(({ id, heldUntil }) => !listedIds.has(id) && heldUntil <= now);
  const outdated = vacancies.filter(({ id }) => !idsWithRoom.has(id));
  const effects: Effect[] = [];
  if (unlisted.length > 0) effects.push({ type: "listVacancies", workers: unlisted });
  if (outdated.length > 0) effects.push({ type: "withdrawVacancies", workers: outdated });
  return effects;
}

/** A kind's roll call: it checks every lease, counts the live workers, and sets the time of the next one. */
export async function callRoll(ctx: Context, stored: Stored<Roster>): Promise<Effect[]> {
  const { table } = ctx;
  const roster = stored.doc;
  const leaseMs = ctx.config.workerLease;
  const now = ctx.now();
  const [members, vacancies] = await together(rosterList.read(table, roster), vacancyList.read(table, roster));
  const workers = await readWorkers(
    table,
    members.map(({ id }) => id),
  );
  const present = new Set(workers.map(({ id }) => id));
  await rosterList.remove(
    table,
    members.filter(({ id }) => !present.has(id)),
  );
  if (workers.length === 0) {
    await retireRoster(ctx, stored, vacancies);
    return [];
  }

  const unwatched = workers.filter((worker) => worker.watch.routine && isLagging(worker, now, leaseMs));
  await inParallel(unwatched, (worker) => saveWatch(table, worker, nextWatch(worker, now, leaseMs)));
  const live = workers.filter((worker) => isLive(worker, now)).length;
  const counted = { ...roster, live, emptySince: undefined, checkAt: nextRollCall(workers, now, leaseMs) };
  if (live !== roster.live) await savePoolKinds(table, counted);
  await table.put(ROSTER, stored.key, counted, stored);
  return mendVacancies(workers, vacancies, now);
}
