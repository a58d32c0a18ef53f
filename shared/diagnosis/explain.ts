import type { Context } from "../context.ts";
import {
  affinityNeed,
  avoidance,
  capacityOf,
  obstacleToAll,
  type Restraints,
  restraintsOf,
} from "../matching/admission.rules.ts";
import { alternativesTo } from "../matching/avoidance.ts";
import { type Lane, laneOf } from "../matching/backlog.rules.ts";
import { readWaitingAt } from "../matching/gates.store.ts";
import type { QueueSettings } from "../matching/queue.rules.ts";
import { freePermitsOf } from "../matching/queue-permits.ts";
import { BUCKET, bucketKey, readQueue } from "../matching/queues.store.ts";
import { LEAD_MS, nextStart } from "../matching/rate.rules.ts";
import { inParallel, together } from "../parallel.ts";
import { isoTime } from "../protocol/clock.ts";
import { groupBy, sumOf, upTo } from "../protocol/collections.ts";
import { serves } from "../protocol/offers.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { addressId, addressOf } from "../tasks/address.rules.ts";
import { stillAvoidedBy } from "../tasks/attempts.rules.ts";
import type { Task } from "../tasks/task.rules.ts";
import { type Kind, offering } from "../workers/kinds.rules.ts";
import { lastDeparture } from "../workers/pools.store.ts";
import { rosterList } from "../workers/rosters.store.ts";
import { readByIds, readKinds, readRosters, readUntil } from "../workers/search.ts";
import { findVacant } from "../workers/vacancies.ts";
import { readWarmWorkers } from "../workers/warm-workers.ts";
import { type Wish, wishOf } from "../workers/warmth.rules.ts";
import { isLive, roomOf, type Worker } from "../workers/worker.rules.ts";
import { readWorkers } from "../workers/worker.store.ts";
import { type Diagnosis, diagnose, gapAt, type PoolSample, takeCensus } from "./reasons.rules.ts";

/** The control plane's own checks read a pool whole up to this size, and sample a larger one. */
const SMALL_POOL = 8;

/** A queue's workers and restraints at one moment. */
export interface Observation extends PoolSample {
  restraints: Restraints;
}

/** Workers that have room: those with vacancies, and those that went straight to a gate because they saw a backlog. */
async function readSomeWithRoom(ctx: Context, queue: QueueSettings, kinds: readonly Kind[], address: AddressRef) {
  const gates = upTo(queue.config.partitions).map((partition) => ({ ...address, partition }));
  const [vacant, waitingIds] = await together(
    findVacant(ctx, kinds, address, { count: 1, usable: ({ slots }) => !slots.some(({ suspect }) => suspect) }),
    readWaitingAt(ctx.table, gates),
  );
  const first = [...vacant.workers, ...(await readWorkers(ctx.table, waitingIds.slice(0, SMALL_POOL)))];
  // The gates are shared by all the kinds, so the few that suit this address may stand behind many others.
  const hasTaker = first.some((worker) => serves(worker, address) && roomOf(worker, ctx.now()) > 0);
  if (hasTaker || kinds.length === 0) return first;
  return [...first, ...(await readWorkers(ctx.table, waitingIds.slice(SMALL_POOL)))];
}

/** Compatible workers: all of a node that has few, and otherwise those that come nearest to taking a task. */
async function readCompatible(ctx: Context, queue: QueueSettings, kinds: readonly Kind[], address: AddressRef) {
  const { node } = address;
  const readNode = (kind: Kind) => rosterList.read(ctx.table, kind, { node, limit: SMALL_POOL });
  const pages = node === undefined ? [] : await inParallel(kinds, readNode);
  const ofNode = await readByIds(ctx, pages.flat());
  if (node !== undefined && pages.every((page) => page.length < SMALL_POOL)) return ofNode;
  const [withRoom, usable] = await together(
    readSomeWithRoom(ctx, queue, kinds, address),
    readUntil(ctx, kinds, node, (worker) => isLive(worker, ctx.now()) && worker.probe === undefined),
  );
  return [...withRoom, ...usable, ...ofNode];
}

/** The workers of a large pool that decide an address's reason. */
async function sampleFor(ctx: Context, queue: QueueSettings, kinds: readonly Kind[], address: AddressRef) {
  const live = (worker: Worker) => isLive(worker, ctx.now());
  const suitable = offering(kinds, address);
  const compatible = await readCompatible(ctx, queue, suitable, address);
  if (compatible.some((worker) => live(worker) && serves(worker, address))) return compatible;
  const nearestFirst = new Set([...offering(kinds, { activity: address.activity }), ...kinds]);
  const candidates = [...nearestFirst].filter((kind) => address.node !== undefined || !suitable.includes(kind));
  return [...compatible, ...(await readUntil(ctx, candidates, undefined, live))];
}

/** A worker that changed between two reads counts as it was when live, since a search may have stopped at that reading. */
function oneReadingEach(readings: readonly Worker[], now: number): Worker[] {
  return groupBy(readings, ({ id }) => id).map((ofOne) => {
    const live = ofOne.filter((worker) => isLive(worker, now));
    return live.find(({ probe }) => probe === undefined) ?? live[0] ?? ofOne[0];
  });
}

async function samplePool(ctx: Context, queue: QueueSettings, addresses: readonly AddressRef[], wholeUpTo: number) {
  const now = ctx.now();
  const kinds = await readKinds(ctx, queue);
  if (sumOf(kinds, ({ live }) => live || 1) <= wholeUpTo) {
    const members = await readRosters(ctx, kinds, wholeUpTo + 1);
    if (members.length <= wholeUpTo) return { workers: await readByIds(ctx, members), kinds: [] };
  }
  const samples = await inParallel(groupBy(addresses, addressId), ([address]) => sampleFor(ctx, queue, kinds, address));
  return { workers: oneReadingEach(samples.flat(), now), kinds };
}

/** Reads what is needed to say why the tasks of these addresses wait. A pool of up to `wholeUpTo` is read whole. */
export async function observe(
  ctx: Context,
  queue: QueueSettings,
  addresses: readonly AddressRef[],
  wholeUpTo = SMALL_POOL,
): Promise<Observation> {
  const { rateLimit } = queue;
  // The time is taken first, so that a stall cannot make a lease that has since been renewed look lapsed.
  const now = ctx.now();
  const [sample, bucket, permits] = await together(
    samplePool(ctx, queue, addresses, wholeUpTo),
    rateLimit && ctx.table.get(BUCKET, bucketKey(queue)),
    freePermitsOf(ctx, queue),
  );
  const throttled = rateLimit && bucket && nextStart(bucket.doc, rateLimit, ctx.now()) > ctx.now() + LEAD_MS;
  return { ...sample, now, restraints: restraintsOf(queue, { starts: throttled ? 0 : undefined, permits }) };
}

/** Why the tasks in one lane of an address wait, if they have these preferences. The address must be one of those observed. */
export async function explain(
  ctx: Context,
  address: AddressRef,
  lane: Lane,
  seen: Observation,
  { avoid = [], wish }: { avoid?: string[]; wish?: Wish } = {},
): Promise<Diagnosis> {
  const warm = wish && seen.now < wish.until ? await readWarmWorkers(ctx, address, wish.key) : [];
  const pool = oneReadingEach([...seen.workers, ...warm], seen.now).map((worker) => capacityOf(worker, seen.now));
  const alternatives = await alternativesTo(ctx, address, seen.workers, [avoid]);
  const need = { ...address, lane, ...avoidance(avoid, alternatives) };
  const obstacle = obstacleToAll({ ...need, ...affinityNeed(wish, seen.now) }, seen.restraints, pool);
  const waitsForWarm = wish && obstacle !== obstacleToAll(need, seen.restraints, pool);
  const served = pool.some(({ live, worker }) => live && serves(worker, address));
  const departedAt = served ? undefined : await lastDeparture(ctx.table, address);
  const census = takeCensus(address, seen, departedAt);
  const gap = obstacle === "POLLERS_INCOMPATIBLE" ? gapAt(address, seen, census) : undefined;
  const details = {
    ...(gap === undefined ? {} : { gap }),
    ...(waitsForWarm ? { waitsForWarmUntil: isoTime(wish.until) } : {}),
  };
  return { ...diagnose(address, obstacle, census, ctx.config), ...details };
}

/** Why an address's ordinary tasks wait at this moment. */
export async function explainNow(ctx: Context, address: AddressRef, known?: QueueSettings): Promise<Diagnosis> {
  const queue = known ?? (await readQueue(ctx.table, ctx.config, address));
  return explain(ctx, address, "plain", await observe(ctx, queue, [address]));
}

/** Tasks with the same key wait for the same reason, unless a feature holds them back. */
export function caseOf(task: Task, now: number): string {
  const wish = wishOf(task);
  const awaited = wish && now < wish.until ? wish.key : "";
  return `${addressId(addressOf(task))}${laneOf(task)} ${stillAvoidedBy(task, now) ?? ""} ${awaited}`;
}

/** Why each of some parked tasks of one case waits. A task that only its queue holds back has its address's reason. */
export async function explainTasks(
  ctx: Context,
  tasks: readonly [Task, ...Task[]],
  seen: Observation,
): Promise<Map<Task, Diagnosis>> {
  const [first] = tasks;
  const preferences = { avoid: stillAvoidedBy(first, seen.now), wish: wishOf(first) };
  const ofAddress = await explain(ctx, addressOf(first), laneOf(first), seen, preferences);
  const reasons = await ctx.features.reasons(ctx, tasks);
  const diagnosisOf = (task: Task): Diagnosis => {
    const reason = reasons.get(task);
    if (reason) return { reason, census: ofAddress.census };
    const wish = ofAddress.waitsForWarmUntil && wishOf(task);
    return wish ? { ...ofAddress, waitsForWarmUntil: isoTime(wish.until) } : ofAddress;
  };
  return new Map(tasks.map((task) => [task, diagnosisOf(task)]));
}
