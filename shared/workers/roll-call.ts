import type { Context } from "../context.ts";
import { type Effect, withdrawing } from "../effects/effect.ts";
import { inParallel, together } from "../parallel.ts";
import type { Stored } from "../table/table.ts";
import { OUTLASTS_FUNCTION_MS } from "../wiring.ts";
import type { Kind } from "./kinds.rules.ts";
import { isLagging, nextRollCall, nextWatch } from "./lease.rules.ts";
import { KIND } from "./pools.store.ts";
import { readReadableWorkers } from "./readable.ts";
import { inPool, listsOf, type Member, rosterList, vacancyList } from "./rosters.store.ts";
import { isLive, isVacant, type Worker } from "./worker.rules.ts";
import { saveWatch } from "./worker.store.ts";

/** Removes a kind that has had no workers for long enough. A worker that joins meanwhile makes the write lose. */
async function retireKind(ctx: Context, stored: Stored<Kind>): Promise<void> {
  const { emptySince = ctx.now() } = stored.doc;
  // By then no registration that saw the kind is still under way.
  const checkAt = emptySince + OUTLASTS_FUNCTION_MS;
  if (ctx.now() >= checkAt) await ctx.table.remove(stored);
  else await ctx.table.put(KIND, stored.key, { ...stored.doc, live: 0, emptySince, checkAt }, stored);
}

async function readVacancies(ctx: Context, kind: Kind): Promise<Member[]> {
  const lists = await inParallel(listsOf(kind), async (resource) => {
    const workers = await vacancyList.read(ctx.table, kind, { resource });
    return workers.map((worker) => ({ worker, queue: kind.queue, resource }));
  });
  return lists.flat();
}

/** Effects that bring a kind's vacancies in line with its workers, in case a write to that list was lost. */
function mendVacancies(kind: Kind, workers: readonly Worker[], vacancies: readonly Member[], now: number): Effect[] {
  const nameOf = ({ worker, resource }: Omit<Member, "queue">) => JSON.stringify([worker.id, resource]);
  const deserved = listsOf(kind).flatMap((resource) =>
    workers.filter((worker) => isVacant(worker, resource, now)).map((worker) => ({ worker, resource })),
  );
  const listedNames = new Set(vacancies.map(nameOf));
  const deservedNames = new Set(deserved.map(nameOf));
  const missing = deserved.filter((vacancy) => !listedNames.has(nameOf(vacancy)));
  // A worker whose slots are held is being given parked work at this moment.
  const unlisted = missing.map(({ worker }) => worker).filter(({ heldUntil }) => heldUntil <= now);
  const outdated = vacancies.filter((vacancy) => !deservedNames.has(nameOf(vacancy)));
  const listing: Effect[] = unlisted.length > 0 ? [{ type: "listVacancies", workers: unlisted }] : [];
  return [...listing, ...withdrawing(outdated)];
}

/**
 * A kind's roll call reads all its workers together. It gives each that has missed a heartbeat a lease check of its own,
 * counts the live ones, and sets the time of the next roll call.
 */
export async function callRoll(ctx: Context, stored: Stored<Kind>): Promise<Effect[]> {
  const { table } = ctx;
  const kind = stored.doc;
  const leaseMs = ctx.config.workerLease;
  const now = ctx.now();
  const [members, vacancies] = await together(rosterList.read(table, kind), readVacancies(ctx, kind));
  const memberIds = members.map(({ id }) => id);
  const { workers, unreadable } = await readReadableWorkers(ctx, memberIds);
  const present = new Set([...workers.map(({ id }) => id), ...unreadable]);
  const gone = members.filter(({ id }) => !present.has(id));
  await rosterList.remove(table, inPool(gone, kind));
  if (present.size === 0) {
    await vacancyList.remove(table, vacancies);
    await retireKind(ctx, stored);
    return [];
  }

  const unwatched = workers.filter((worker) => worker.watch.routine && isLagging(worker, now, leaseMs));
  await inParallel(unwatched, (worker) => saveWatch(table, worker, nextWatch(worker, now, leaseMs)));
  const live = workers.filter((worker) => isLive(worker, now)).length;
  const checkAt = nextRollCall(workers, now, leaseMs);
  await table.put(KIND, stored.key, { ...kind, live, emptySince: undefined, checkAt }, stored);
  return mendVacancies(kind, workers, vacancies, now);
}
