// Matching has two ways in. A worker that gets room finds work, and an address that opens finds workers, which then
// find work. Either way, passes are run for particular workers.

import type { Context } from "../context.ts";
import { type Effect, type EffectOf, effectsOf } from "../effects/effect.ts";
import { quarantinesIn } from "../features/quarantine/conduct.rules.ts";
import { openRequirementsFor, withSomeOf } from "../features/requirements/comparison.ts";
import { inParallel } from "../parallel.ts";
import { groupBy, sumOf, upTo } from "../protocol/collections.ts";
import { serves } from "../protocol/offers.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { addressId, queueId } from "../tasks/address.rules.ts";
import { inEveryList, inEveryPool, vacancyList } from "../workers/rosters.store.ts";
import type { Profile, Worker } from "../workers/worker.rules.ts";
import { type Address, isSelective, startableLanes } from "./address.rules.ts";
import { closeAddress } from "./addresses.ts";
import { FEWEST_VACANCIES } from "./find-workers.ts";
import { leaveToDispatch, passAtGate, passesAllowed } from "./gate.ts";
import { choosePartition, partitionAfter, partitionForRefused, peek } from "./partitions.ts";
import type { PassResult } from "./pass.ts";
import { addressIn, type QueueView, readQueue, scopeOf } from "./queues.store.ts";

type Search = EffectOf<"findWork">;

/** The most vacancies that are read for an address at a time, once the first few have all been filled. */
const MOST_VACANCIES = 128;

/** Whether a queue has work for any of the workers, and the open addresses at which to look for it first. */
export async function workFor(ctx: Context, view: QueueView, workers: readonly Profile[]) {
  const required = await openRequirementsFor(ctx, view, workers);
  // That such an address is listed says enough, unless its lanes or its partitions matter.
  const mustRead = view.paused || view.rateLimit?.perSecond === 0 || view.control.partitions > 1;
  const addresses = (mustRead ? await withSomeOf(ctx, view, required) : view).addresses
    .map(({ doc }) => doc)
    .filter((address) => startableLanes(address, view).length > 0)
    .filter((address) => workers.some((worker) => serves(worker, address)));
  return { view, addresses, hasWork: addresses.length > 0 || (!mustRead && required.length > 0) };
}

/** An old view that shows work will do, since the pass reads again. One that shows none proves nothing. */
async function lookAtQueue(ctx: Context, { queue }: Search, workers: readonly Profile[], old: QueueView | undefined) {
  const known = old && (await workFor(ctx, old, workers));
  if (known?.hasWork) return known;
  const nodes = workers.map(({ node }) => node);
  return workFor(ctx, await readQueue(ctx.table, ctx.config, queue, nodes), workers);
}

const distinct = <One extends Profile>(workers: readonly One[]) => groupBy(workers, ({ id }) => id).map(([one]) => one);

/** What a search of one queue has learnt so far. */
interface Progress {
  /** The workers that still have room. */
  workers: readonly Profile[];
  /** Whether the queue may have more for them. */
  more: boolean;
  /** Where to go next, if only some partitions have anything that they could take. */
  next?: number;
  /** Partitions that gave these workers nothing. */
  exhausted: ReadonlySet<number>;
  /** By address, the partitions in which tasks were left waiting. */
  leftIn: ReadonlyMap<string, readonly number[]>;
  /** The addresses that were closed. */
  closed: readonly string[];
  passes: readonly PassResult[];
  effects: Effect[];
}

/** Whether a pass has left all its spare workers beside tasks that they serve, and that admission keeps from them. */
function hasRefused({ spare, read, more }: PassResult): boolean {
  const left = read.filter(({ emptied }) => !emptied);
  return !more && spare.every((worker) => left.some(({ address }) => serves(worker, address.doc)));
}

/** Closes the addresses that the passes at one partition emptied, and works out whether to go on. */
async function afterPasses(ctx: Context, before: Progress, partition: number, passes: PassResult[]): Promise<Progress> {
  const lastWord = (worker: Worker) => passes.findLast(({ gate }) => gate.workerIds.includes(worker.id));
  const workers = passes.flatMap((pass) => pass.spare.filter((worker) => lastWord(worker) === pass));
  const wantElsewhere = workers.length > 0 && !passes.some(({ limited }) => limited);
  const deciding = passes.filter(({ spare }) => spare.some((worker) => workers.includes(worker)));
  const refusal = wantElsewhere && deciding.every(hasRefused) ? deciding.at(-1) : undefined;
  // Workers who joined at the gate have not tried the partitions that gave the first ones nothing.
  const sameWorkers = workers.every(({ id }) => before.workers.some((worker) => worker.id === id));
  const exhausted = sameWorkers ? before.exhausted : new Set<number>();
  const visited = new Set([...exhausted, partition]);

  const readings = passes.flatMap(({ read, view }) => read.map((reading) => ({ ...reading, view })));
  const latest = [...new Map(readings.map((reading) => [reading.address.key.sk, reading])).values()];
  const outcomes = await inParallel(latest, async ({ address, emptied, view }) => {
    const id = addressId(address.doc);
    const elsewhere = (before.leftIn.get(id) ?? []).filter((other) => other !== partition);
    const leftIn = emptied ? elsewhere : [...elsewhere, partition];
    const hasHeads =
      (emptied || (wantElsewhere && !refusal)) && (await peek(ctx, view, [address.doc], visited)).length > 0;
    const closing = leftIn.length === 0 && !hasHeads;
    return { id, leftIn, hasHeads, closing, effects: closing ? await closeAddress(ctx, view, address) : [] };
  });

  const addresses = latest.map(({ address }) => address.doc);
  const next = refusal && (await partitionForRefused(ctx, refusal.view, addresses, workers, visited));
  const isMoreElsewhere = refusal ? next !== undefined : outcomes.some(({ hasHeads }) => hasHeads);
  const fruitless = passes.every(({ started, more }) => started === 0 && !more);
  return {
    workers,
    more: deciding.some(({ more }) => more) || isMoreElsewhere,
    next,
    exhausted: fruitless ? visited : exhausted,
    leftIn: new Map([...before.leftIn, ...outcomes.map(({ id, leftIn }) => [id, leftIn] as const)]),
    closed: [...before.closed, ...outcomes.filter(({ closing }) => closing).map(({ id }) => id)],
    passes: [...before.passes, ...passes],
    effects: [...before.effects, ...effectsOf(passes), ...effectsOf(outcomes)],
  };
}

async function nextPartition(ctx: Context, view: QueueView, addresses: Address[], progress: Progress) {
  const { workers, exhausted, passes } = progress;
  const partitions = Math.max(1, ...addresses.map((address) => address.partitions));
  if (partitions === 1) return 0;
  const heads = await peek(ctx, view, addresses, exhausted);
  const slots = sumOf(workers, ({ concurrency }) => concurrency);
  const last = passes.at(-1);
  const hasSlotsOver = last !== undefined && !last.more && slots > 1;
  if (hasSlotsOver && heads.length > 0) return partitionAfter(last.gate.partition, heads);
  // With no head anywhere, a pass on any partition finds the addresses empty, and they are closed.
  return choosePartition(ctx, addresses, heads, slots) ?? upTo(partitions).find((one) => !exhausted.has(one)) ?? 0;
}

/** Where a pool may have vacancies that nobody has read, asks for them on behalf of the addresses that could use more. */
async function findMoreWorkers(ctx: Context, { passes, workers, closed }: Progress): Promise<Effect[]> {
  const last = passes.at(-1);
  if (!last || last.limited || !passes.some(({ gate }) => gate.moreVacancies)) return [];
  const started = sumOf(passes, (pass) => pass.started);
  const count = Math.min(MOST_VACANCIES, FEWEST_VACANCIES * Math.max(1, started));
  const open = passes.flatMap(({ view }) => view.addresses.filter(({ doc }) => startableLanes(doc, view).length > 0));
  const full = passes.flatMap((pass) => pass.full);
  const required = await openRequirementsFor(ctx, last.view, [...full, ...workers]);
  const unread = required.filter((address) => !passes.some(({ view }) => addressIn(view, address)));
  const selective = new Set<AddressRef>(open.map(({ doc }) => doc).filter(isSelective));
  const hasQuarantined = passes.some(({ spare }) => spare.some(({ conduct }) => quarantinesIn(conduct).length > 0));
  // An address is asked for again only if it has used up a worker, so a search that achieves nothing ends here.
  const couldUseMore = (address: AddressRef) => {
    const servedBy = (some: readonly Profile[]) => some.some((worker) => serves(worker, address));
    const mayRefuseRoom = selective.has(address) || address.needs !== undefined || hasQuarantined;
    return (servedBy(full) && !servedBy(workers)) || (started > 0 && mayRefuseRoom);
  };
  return [...open.map(({ doc }) => doc), ...unread]
    .filter((address) => !closed.includes(addressId(address)) && couldUseMore(address))
    .map((address) => ({ type: "findWorkers", scope: scopeOf(address), count }));
}

/** Lists the vacancies of workers whose search is broken off, so that the census does not take them for full. */
async function listMeanwhile(ctx: Context, workers: readonly Profile[]): Promise<void> {
  await ctx.attempt("list vacancies", () => vacancyList.add(ctx.table, inEveryList(inEveryPool(workers))));
}

/** Matches in one queue until the workers are full or it has nothing for them. Gives those that should look further. */
async function searchQueue(
  ctx: Context,
  search: Search,
): Promise<{ spare: readonly Profile[]; listed: boolean; effects: Effect[] }> {
  const { namespace, queue } = search.queue;
  const empty = { exhausted: new Set<number>(), leftIn: new Map(), closed: [], passes: [], effects: [] };
  let progress: Progress = { ...empty, workers: search.workers, more: true };
  for (let round = 0; progress.more && progress.workers.length > 0; round++) {
    const { workers } = progress;
    const request = {
      workerIds: workers.map(({ id }) => id),
      moreVacancies: round === 0 && search.moreVacancies === true,
    };
    if (round > 0 && (round >= passesAllowed(ctx) + progress.exhausted.size || !ctx.hasTime())) {
      leaveToDispatch(ctx, search.queue, request);
      await listMeanwhile(ctx, workers);
      progress = { ...progress, workers: [] };
      break;
    }
    const { view, addresses, hasWork } = await lookAtQueue(ctx, search, workers, round === 0 ? search.view : undefined);
    if (!hasWork) break;

    const partition = progress.next ?? (await nextPartition(ctx, view, addresses, progress));
    const passes = await passAtGate(ctx, { namespace, queue, partition }, request);
    const started = sumOf(passes, (pass) => pass.started);
    const firstPartition = progress.passes[0]?.gate.partition ?? partition;
    if (started > 0 && partition !== firstPartition) ctx.meter.add("CrossPartitionMatches", started, view);
    progress = await afterPasses(ctx, progress, partition, passes);
  }
  // A pass may have taken on other workers, of whose vacancies nothing is known.
  const listed = search.listed === true && progress.passes.length === 0;
  return { spare: progress.workers, listed, effects: [...progress.effects, ...(await findMoreWorkers(ctx, progress))] };
}

/** One search for several that were asked for on the same queue. */
function combine(searches: [Search, ...Search[]]): Search {
  if (searches.length === 1) return searches[0];
  return {
    type: "findWork",
    queue: searches[0].queue,
    workers: distinct(searches.flatMap(({ workers }) => workers)),
    listed: searches.every(({ listed }) => listed),
    moreVacancies: searches.some(({ moreVacancies }) => moreVacancies),
  };
}

/** Finds parked tasks for workers, in one queue after another. A worker that is left with room lists its vacancy. */
export async function findWork(ctx: Context, searches: readonly Search[]): Promise<Effect[]> {
  const byQueue = groupBy(searches, ({ queue }) => queueId(queue)).map(combine);
  const effects = await inParallel(byQueue, async (search) => {
    const { namespace, queue } = search.queue;
    const { spare, listed, effects } = await searchQueue(ctx, search).catch(async (error) => {
      await listMeanwhile(ctx, search.workers);
      throw error;
    });
    const nextQueue = ({ queues }: Profile) => queues[queues.indexOf(queue) + 1];
    const onward = spare.flatMap((worker): Search[] => {
      const next = nextQueue(worker);
      return next === undefined
        ? []
        : [{ type: "findWork", queue: { namespace, queue: next }, workers: [worker], listed }];
    });
    const idle = spare.filter((worker) => nextQueue(worker) === undefined);
    const listing: Effect[] = idle.length > 0 && !listed ? [{ type: "listVacancies", workers: idle }] : [];
    return [...effects, ...listing, ...(ctx.hasTime() ? await findWork(ctx, onward) : onward)];
  });
  return effects.flat();
}
