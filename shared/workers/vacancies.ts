// A worker that has room lists a vacancy, so that finding a free slot takes a few reads however large the pool is.

import type { Context } from "../context.ts";
import { type Effect, findWorkFor } from "../effects/effect.ts";
import { scarcest } from "../features/requirements/units.rules.ts";
import { inParallel, PARALLEL_CALLS, together } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import { groupBy, rotated } from "../protocol/collections.ts";
import { SECOND } from "../protocol/limits.ts";
import type { AddressRef, QueueRef } from "../tasks/address.rules.ts";
import { addressId, queueId } from "../tasks/address.rules.ts";
import { type Kind, offering } from "./kinds.rules.ts";
import { readReadableWorkers } from "./readable.ts";
import { inEveryList, inEveryPool, type Member, vacancyList } from "./rosters.store.ts";
import { readKinds } from "./search.ts";
import { isVacant, type Profile, type Worker } from "./worker.rules.ts";

/** About as many vacancies as one read unit holds. */
const PAGE = 24;
/** A new task tries this many kinds. If none has room it parks, and the search that follows tries them all. */
const KINDS_TRIED = 4;
const KINDS_CACHE_MS = 5 * SECOND;

/** The part of a kind's vacancies in which the tasks of an address look. */
const listFor = (kind: Kind, { node, needs }: AddressRef) => ({ node, resource: scarcest(kind, needs) });
const nameOfList = (kind: Kind, address: AddressRef) => JSON.stringify([kind.id, listFor(kind, address)]);

/** Reads one page of a list. Each read by a container takes up where its last one ended, so that work is spread. */
async function readNextPage(ctx: Context, kind: Kind, address: AddressRef): Promise<Profile[]> {
  const list = listFor(kind, address);
  const name = nameOfList(kind, address);
  const after = ctx.memory.lastVacancies.get(name);
  const page = await vacancyList.read(ctx.table, kind, { ...list, after, limit: PAGE });
  ctx.memory.lastVacancies.set(name, page[PAGE - 1]);
  return page.length === 0 && after ? vacancyList.read(ctx.table, kind, { ...list, limit: PAGE }) : page;
}

async function readPages(ctx: Context, kinds: readonly Kind[], addresses: readonly AddressRef[]): Promise<Profile[]> {
  const inTurn = rotated(kinds, ctx.memory.nextTurn("kinds", ctx.random));
  const wanted = groupBy(addresses, addressId).flatMap(([address]) =>
    offering(inTurn, address)
      .slice(0, KINDS_TRIED)
      .map((kind) => ({ kind, address })),
  );
  const lists = groupBy(wanted, ({ kind, address }) => nameOfList(kind, address));
  const pages = await inParallel(lists, ([{ kind, address }]) => readNextPage(ctx, kind, address));
  const distinct = groupBy(pages.flat(), ({ id }) => id).map(([worker]) => worker);
  return distinct.sort((a, b) => (a.id < b.id ? -1 : 1));
}

/** Some workers that probably have room for tasks of these addresses of one queue. It is only a hint. */
export async function likelyVacant(
  ctx: Context,
  queue: QueueRef,
  addresses: readonly AddressRef[],
): Promise<Profile[]> {
  if (addresses.length === 0) return [];
  const cached = ctx.memory.kinds.get(queueId(queue));
  if (!cached || addresses.some((address) => offering(cached.kinds, address).length === 0)) {
    return readPages(ctx, await readKinds(ctx, queue), addresses);
  }
  // Reading the kinds beside the vacancies, for the sake of the next task, adds no time to this one.
  const stale = Math.abs(ctx.now() - cached.readAt) >= KINDS_CACHE_MS;
  const [vacant] = await together(readPages(ctx, cached.kinds, addresses), stale && readKinds(ctx, queue));
  return vacant;
}

export interface VacantWorkers {
  /** Workers that were just seen to have room. */
  workers: Worker[];
  /** The vacancies that are out of date. */
  outdated: Member[];
  /** Whether there may be vacancies that were not looked at. */
  more: boolean;
}

interface Wanted {
  /** How many vacancies to read at first. */
  count: number;
  usable(worker: Worker): boolean;
  /** How many usable workers are enough; by default, one. */
  least?: number;
}

const isEnough = (workers: readonly Worker[], { usable, least = 1 }: Wanted) => workers.filter(usable).length >= least;

async function findInKind(ctx: Context, kind: Kind, address: AddressRef, wanted: Wanted): Promise<VacantWorkers> {
  const { node, resource } = listFor(kind, address);
  const workers: Worker[] = [];
  const outdated: Member[] = [];
  let after: Profile | undefined;
  let limit = wanted.count;
  do {
    const page = await vacancyList.read(ctx.table, kind, { resource, node, after, limit });
    const members = page.map((worker) => ({ worker, queue: kind.queue, resource }));
    const withRoom = await readThoseVacant(ctx, members);
    workers.push(...withRoom);
    outdated.push(...members.filter(({ worker }) => !withRoom.some(({ id }) => id === worker.id)));
    after = page[limit - 1];
    limit = Math.max(limit, PAGE);
    // Enough time must be left to withdraw the outdated ones, or the next search would cross them again.
  } while (after && !isEnough(workers, wanted) && ctx.hasTime(6));
  return { workers, outdated, more: after !== undefined };
}

/** Goes through an address's vacancies until it has found enough workers that have room and are `usable`. */
export async function findVacant(
  ctx: Context,
  kinds: readonly Kind[],
  address: AddressRef,
  wanted: Wanted,
): Promise<VacantWorkers> {
  const candidates = offering(kinds, address);
  const found: VacantWorkers[] = [];
  for (const some of batches(candidates, PARALLEL_CALLS)) {
    found.push(...(await inParallel(some, (kind) => findInKind(ctx, kind, address, wanted))));
    const soFar = found.flatMap(({ workers }) => workers);
    if (isEnough(soFar, wanted)) break;
  }
  return {
    workers: found.flatMap(({ workers }) => workers),
    outdated: found.flatMap(({ outdated }) => outdated),
    more: found.length < candidates.length || found.some(({ more }) => more),
  };
}

/** The workers that bear out any of these vacancies. */
async function readThoseVacant(ctx: Context, members: readonly Member[]): Promise<Worker[]> {
  const { workers } = await readReadableWorkers(ctx, [...new Set(members.map(({ worker }) => worker.id))]);
  return workers.filter((worker) =>
    members.some((member) => member.worker.id === worker.id && isVacant(worker, member.resource, ctx.now())),
  );
}

/**
 * Lists the vacancies that are missing. Whoever parked a task just before could not find those workers, so they then
 * look at their queues.
 */
export async function listVacancies(ctx: Context, workers: readonly Profile[]): Promise<Effect[]> {
  const missing = await vacancyList.missing(ctx.table, inEveryList(inEveryPool(workers)));
  await vacancyList.add(ctx.table, missing);
  const newlyListed = new Set(missing.map(({ worker }) => worker));
  return [...newlyListed].map((worker) => findWorkFor(worker, { listed: true }));
}

/**
 * Removes vacancies, and then looks at their workers again. One that has got room meanwhile may have seen its old
 * vacancy and relied on it, so that one is listed again.
 */
export async function withdrawVacancies(ctx: Context, members: readonly Member[]): Promise<Effect[]> {
  await vacancyList.remove(ctx.table, members);
  const withRoom = await readThoseVacant(ctx, members);
  return withRoom.length > 0 ? [{ type: "listVacancies", workers: withRoom }] : [];
}
