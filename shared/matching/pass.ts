import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { withRequirementsFor } from "../features/requirements/comparison.ts";
import { updateEarmarks, withoutStaleEarmark, withoutWorkerKept } from "../features/requirements/earmarks.ts";
import { inParallel, together } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import { groupBy, rotated, sumOf } from "../protocol/collections.ts";
import { serves } from "../protocol/offers.ts";
import type { Stored } from "../table/table.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { requirementId } from "../tasks/address.rules.ts";
import { hasRequirement } from "../tasks/requirement.rules.ts";
import { allWritten } from "../tasks/writes.ts";
import { readReadableWorkers } from "../workers/readable.ts";
import { noteWarmth } from "../workers/warm-workers.ts";
import { type Profile, roomOf, type Worker } from "../workers/worker.rules.ts";
import { type Address, startableLanes } from "./address.rules.ts";
import { capacityOf, isRestrained, restraintsOf } from "./admission.rules.ts";
import { absentAmong, allowForAffinity, betterWorkers, type WarmWorkers, wakeAtLapse } from "./affinity.ts";
import { assign, type Handover } from "./assign.ts";
import { allowForAvoidance } from "./avoidance.ts";
import type { VirtualTime } from "./backlog.rules.ts";
import { type Pointer, removePointersOf } from "./backlog.store.ts";
import type { HeldGate } from "./gates.store.ts";
import { CLEARED_AT_ONCE, type LaneHead, readOn, removeDead, type Scan, scanHeads, unreadHead } from "./lanes.ts";
import { type Plan, plan } from "./plan.rules.ts";
import { freePermitsOf } from "./queue-permits.ts";
import { type QueueView, readQueue, withNodes } from "./queues.store.ts";
import { LEAD_MS, leadFor } from "./rate.rules.ts";
import { Throttle } from "./throttle.ts";
import { overdueClock } from "./waiting.rules.ts";
import { enforceWaits } from "./waits.ts";

/** How many tasks one pass starts from one lane, at the most. */
const MOST_PER_LANE = 256;

export interface PassResult {
  gate: HeldGate;
  view: QueueView;
  started: number;
  /** The partition's virtual time after those starts. */
  time: VirtualTime;
  /** The requirement that the next pass is to compare whatever its turn. */
  leader?: string;
  /** When a message is to come for a task that waits for a warm worker. */
  lapseAt?: number;
  /** Workers that still have room. */
  spare: Worker[];
  /** The other workers that the pass was for. */
  full: Worker[];
  /** This partition may have more for them. */
  more: boolean;
  /** A limit of the queue's own held a task back. Whatever lifts that limit has workers found again. */
  limited: boolean;
  /** The addresses that were read, and whether each has nothing left in this partition. */
  read: { address: Stored<Address>; emptied: boolean }[];
  effects: Effect[];
}

interface Pick extends Handover {
  pointer: Pointer;
  worker: Profile;
}

/** Reads the queue, and those of the gate's workers that have room, from a random start. */
async function readTakers(ctx: Context, gate: HeldGate) {
  const [queue, read] = await together(
    readQueue(ctx.table, ctx.config, gate),
    readReadableWorkers(ctx, gate.workerIds),
  );
  const workers = await inParallel(read.workers, (worker) => withoutStaleEarmark(ctx, worker));
  const nodes = workers.map(({ node }) => node);
  const takers = workers.filter((worker) => roomOf(worker, ctx.now()) > 0);
  const withTheirNodes = await withNodes(ctx.table, queue, nodes);
  const { view, leftOut } = await withRequirementsFor(ctx, withTheirNodes, takers, gate.leader);
  return { workers, view, leftOut, takers: rotated(takers, Math.floor(ctx.random() * takers.length)) };
}

/** The planned starts whose tasks have been read. */
function picksOf(planned: Plan<Pointer>, { startable }: Scan): Pick[] {
  return planned.picks.flatMap(({ pointer, worker, isTrial }) => {
    const found = startable.get(pointer);
    return found ? [{ change: { found, next: found.task, newRefs: [] }, pointer, worker, isTrial }] : [];
  });
}

/** Gives the picks their start times, and drops those for which the limit has none. */
async function withStartTimes(throttle: Throttle, picks: Pick[], othersWait: boolean, leadMs: number): Promise<Pick[]> {
  const limited = picks.filter(({ pointer }) => isRestrained(pointer.place.lane));
  const starts = await throttle.take(limited.length, othersWait, leadMs);
  const timed = picks.map((pick) => ({ ...pick, notBefore: starts[limited.indexOf(pick)] }));
  return timed.filter(({ pointer, notBefore }) => notBefore !== undefined || !isRestrained(pointer.place.lane));
}

/** Starts the picks and removes their pointers. Start times that went unused go back to the rate limit. */
async function startPicks(ctx: Context, picks: Pick[], throttle: Throttle | undefined) {
  const hands = groupBy(picks, ({ worker }) => worker.id);
  const assigned = await inParallel(hands, (hand) => assign(ctx, hand[0].worker, hand, { from: "backlog" }));
  const { saved, effects } = allWritten(assigned);
  const savedChanges = new Set(saved.map(({ change }) => change));
  const started = picks.filter(({ change }) => savedChanges.has(change));
  const unusedTimes = picks
    .filter(({ change }) => !savedChanges.has(change))
    .flatMap(({ notBefore }) => notBefore ?? []);
  await together(removePointersOf(ctx.table, started), throttle?.giveBack(unusedTimes));
  return { started, effects };
}

/** Removes the dead pointers that a scan crossed, and fails the overdue tasks, so that the next pass need not cross them. */
async function clearPassedOver(ctx: Context, { passedOver }: Scan): Promise<Effect[]> {
  await removeDead(ctx, passedOver);
  const overdue = passedOver.flatMap((inspected) => (inspected.state === "parked" ? [inspected.found] : []));
  const effects: Effect[] = [];
  for (const batch of batches(overdue, 4 * CLEARED_AT_ONCE)) {
    effects.push(...(await enforceWaits(ctx, batch)).effects);
    if (!ctx.hasTime()) break;
  }
  return effects;
}

/**
 * Matches the best parked tasks of one partition to the gate's workers: read, plan, reserve, start, and clear up. Where
 * other workers suit some tasks' affinity better, it begins once more with those too, and with what it has `known`.
 */
export async function runPass(ctx: Context, gate: HeldGate, known?: WarmWorkers): Promise<PassResult> {
  const { view, workers, takers, leftOut } = await readTakers(ctx, gate);
  const now = ctx.now();
  const roomFor = (address: AddressRef) =>
    sumOf(takers, (worker) => (serves(worker, address) ? roomOf(worker, now) : 0));
  const addresses = view.addresses.filter(({ doc }) => startableLanes(doc, view).length > 0 && roomFor(doc) > 0);

  const { rateLimit } = view;
  const hasWork = addresses.length > 0;
  const [throttle, permits] = await together(
    hasWork && rateLimit ? Throttle.read(ctx, view, rateLimit) : undefined,
    hasWork ? freePermitsOf(ctx, view) : undefined,
  );
  const leadMs = Math.max(LEAD_MS, ...takers.map(leadFor));
  const restraints = restraintsOf(view, { starts: throttle?.available(MOST_PER_LANE, leadMs), permits });
  const unread = addresses.flatMap(({ doc }) =>
    startableLanes(doc, view).map((lane) => unreadHead(doc, gate.partition, lane)),
  );
  const firstHeads = await inParallel(unread, (head) => {
    const starts = isRestrained(head.lane) ? Math.min(restraints.starts, restraints.permits) : MOST_PER_LANE;
    // One pointer more than can start shows whether the lane ends there.
    return readOn(ctx, head, Math.min(MOST_PER_LANE, roomFor(head.address), starts) + 1);
  });

  const docs = addresses.map(({ doc }) => doc);
  const [{ heads: unavoided, alternatives }, mayEarmark] = await together(
    allowForAvoidance(ctx, firstHeads, takers),
    withoutWorkerKept(ctx, docs),
  );
  const warm: WarmWorkers = known ?? new Map();
  const heads = await allowForAffinity(ctx, view, unavoided, takers, warm);
  const pool = [...takers.map((worker) => capacityOf(worker, now)), ...absentAmong(warm, takers, now)];
  const situation = { pool, restraints, time: gate.time, now: ctx.now(), alternatives, mayEarmark };
  const mayInvite = !known && warm.size > 0;
  const better = mayInvite ? await betterWorkers(ctx, view, { heads, takers, warm }, plan(heads, situation).picks) : [];
  if (better.length > 0) {
    return runPass(ctx, { ...gate, workerIds: [...new Set([...gate.workerIds, ...better.map(({ id }) => id)])] }, warm);
  }

  const choose = (current: readonly LaneHead[]) => plan(current, situation).picks.map(({ pointer }) => pointer);
  const scan = await scanHeads(ctx, heads, choose, ({ task }) => !overdueClock(task, view.control, ctx.now()));
  const planned = plan(scan.heads, situation);
  const isThrottled = planned.limitedBy === "RATE_LIMITED";
  if (isThrottled) ctx.meter.add("Throttles", 1, view);

  const untimed = picksOf(planned, scan);
  const picks = throttle ? await withStartTimes(throttle, untimed, isThrottled, leadMs) : untimed;
  const { started, effects } = await startPicks(ctx, picks, throttle);
  await ctx.attempt("update earmarks", () => updateEarmarks(ctx, takers, started, planned));
  await ctx.attempt("note warm workers", () => noteWarmth(ctx, takers, started));
  const cleared = await clearPassedOver(ctx, scan);

  const gone = new Set(started.map(({ pointer }) => pointer));
  const usedUp = (head: LaneHead) => head.pointers.every((pointer) => gone.has(pointer));
  const isEmptied = (address: Address) =>
    startableLanes(address, view).length === address.lanes.length &&
    scan.heads.every((head) => head.address !== address || (!head.more && usedUp(head)));
  const givenTo = ({ id }: Worker) => started.filter(({ worker }) => worker.id === id).length;
  const spare = takers.filter((worker) => givenTo(worker) < roomOf(worker, now));
  const read = addresses.map((address) => ({ address, emptied: isEmptied(address.doc) }));
  const isCutShort =
    !scan.complete || started.length < picks.length || scan.heads.some((head) => head.more && usedUp(head));
  // Another pass is worth while only if this one has changed something. A worker that retries avoid has been shown all
  // that it could take, so others' starts must not keep it from its next queue.
  const hasCleared = scan.passedOver.some(({ state }) => state !== "coming");
  const hasClosedOne = read.some(({ address, emptied }) => emptied && hasRequirement(address.doc));
  // A start may have warmed a worker for which the rest of a head now waits.
  const hasNewWaiters = started.length > 0 && planned.lapseAt !== undefined && scan.heads.some((head) => head.more);
  const hasProgressed = started.length > 0 || hasCleared || hasClosedOne;
  return {
    gate,
    view,
    started: started.length,
    time: planned.picks.findLast(({ pointer }) => gone.has(pointer))?.time ?? gate.time,
    leader: (started[0] && requirementId(started[0].pointer.address)) ?? gate.leader,
    lapseAt: wakeAtLapse(ctx, gate, planned.lapseAt),
    spare,
    full: workers.filter((worker) => !spare.includes(worker)),
    more: isCutShort || hasNewWaiters || (leftOut && hasProgressed) || (planned.skipped && hasCleared),
    limited: planned.limitedBy !== undefined,
    read,
    effects: [...effects, ...cleared],
  };
}
