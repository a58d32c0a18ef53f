import { inParallel, together } from "../../parallel.ts";
import { groupBy, rotated, sumOf } from "../../protocol/collections.ts";
import { type Address, startableLanes } from "../../rules/address.ts";
import { Dealer, plan } from "../../rules/plan.ts";
import { LEAD_MS, NEW_WORKER_LEAD_MS } from "../../rules/rate.ts";
import { overdueClock } from "../../rules/waiting.ts";
import { roomOf, serves, type Worker } from "../../rules/worker.ts";
import { type Row, rowKey } from "../../store/backlog.ts";
import { EVERYONE, type Turn } from "../../store/gates.ts";
import { type QueueView, readQueue } from "../../store/queues.ts";
import type { Stored } from "../../store/table.ts";
import { readWorkers } from "../../store/workers.ts";
import type { Context } from "../context.ts";
import { enforceWait } from "../queues/waits.ts";
import { readPool } from "../workers/census.ts";
import { assign, type Handover } from "./assign.ts";
import { chooseParked, LaneFront, type Parked } from "./fronts.ts";
import { seekWork } from "./match.ts";
import { Throttle } from "./throttle.ts";

/** From one lane in one pass. */
const MOST_ROWS = 256;

export interface PassResult {
  view: QueueView;
  started: number;
  /** Workers that still have room. */
  spare: Worker[];
  /** This partition may have more for them. */
  more: boolean;
  throttled: boolean;
  /** The addresses that were read, and whether each has nothing left in this partition. */
  read: { address: Stored<Address>; emptied: boolean }[];
}

interface Pick extends Handover {
  row: Row;
  worker: Worker;
}

/** The workers that a turn is for, and that have room, from a random start. */
async function readTakers(ctx: Context, { gate, wanting }: Turn): Promise<Worker[]> {
  const workers = await (wanting.includes(EVERYONE) ? readPool(ctx, gate) : readWorkers(ctx.table, wanting));
  const now = ctx.now();
  const takers = workers.filter((worker) => roomOf(worker, now) > 0);
  // Slots held for parked work may be meant for a queue that their worker ranks higher.
  const spokenFor = takers.filter(
    (worker) => worker.heldUntil > now && worker.queues[0] !== gate.queue && !wanting.includes(worker.id),
  );
  seekWork(ctx, spokenFor);
  const free = takers.filter((worker) => !spokenFor.includes(worker));
  return rotated(free, Math.floor(ctx.random() * free.length));
}

/** Gives the picks their start times, and drops those for which the limit has none. */
async function withStartTimes(throttle: Throttle, picks: Pick[], othersWait: boolean, leadMs: number): Promise<Pick[]> {
  const limited = picks.filter(({ row }) => row.place.lane !== "query");
  const starts = await throttle.take(limited.length, othersWait, leadMs);
  for (const [index, pick] of limited.entries()) pick.notBefore = starts[index];
  return picks.filter((pick) => pick.notBefore !== undefined || !limited.includes(pick));
}

/** Matches the best parked tasks of one partition to the turn's workers, and moves the turn's virtual time on. */
export async function runPass(ctx: Context, turn: Turn): Promise<PassResult> {
  const [view, takers] = await together(readQueue(ctx.table, ctx.config, turn.gate), readTakers(ctx, turn));
  const now = ctx.now();
  const roomFor = (address: Address) => sumOf(takers, (worker) => (serves(worker, address) ? roomOf(worker, now) : 0));
  const addresses = view.addresses.filter(({ doc }) => startableLanes(doc, view).length > 0 && roomFor(doc) > 0);
  if (addresses.length === 0) return { view, started: 0, spare: takers, more: false, throttled: false, read: [] };

  const throttle = view.rateLimit && (await Throttle.read(ctx, view, view.rateLimit));
  const leadMs = takers.some(({ seenAt, registeredAt }) => seenAt === registeredAt) ? NEW_WORKER_LEAD_MS : LEAD_MS;
  const starts = throttle?.available(MOST_ROWS, leadMs) ?? Number.POSITIVE_INFINITY;
  const lanes = addresses.flatMap(({ doc }) => startableLanes(doc, view).map((lane) => ({ doc, lane })));
  const fronts = await inParallel(lanes, ({ doc, lane }) => {
    // One row more than can start shows whether the lane ends there.
    const limit = Math.min(MOST_ROWS, roomFor(doc), lane === "query" ? MOST_ROWS : starts) + 1;
    return new LaneFront(doc, turn.gate.partition, lane).read(ctx, limit);
  });

  const makePlan = () => plan(fronts, new Dealer(takers, (worker) => roomOf(worker, now)), { time: turn.time, starts });
  const overdue: Parked[] = [];
  const inTime = (parked: Parked) => !overdueClock(parked.task, view.control, ctx.now()) || !overdue.push(parked);
  const parked = await chooseParked(ctx, fronts, () => makePlan().picks.map(({ row }) => row), inTime);
  for (const found of overdue) ctx.later(`refuse overdue task ${found.task.id}`, () => enforceWait(ctx, found));

  const planned = makePlan();
  let picks = planned.picks.flatMap(({ row, worker }): Pick[] => {
    const found = parked.get(row);
    return found ? [{ found, next: found.task, row, worker }] : [];
  });
  const unverified = picks.length < planned.picks.length;
  if (throttle) picks = await withStartTimes(throttle, picks, planned.throttled, leadMs);
  if (planned.throttled) ctx.meter.add("Throttles", 1, view);

  const hands = groupBy(picks, ({ worker }) => worker.id);
  await inParallel(hands, (hand) => assign(ctx, hand[0].worker, hand, { from: "backlog" }));
  const started = new Set(picks.filter(({ written }) => written).map(({ row }) => row));
  const unused = picks.flatMap(({ written, notBefore }) => (written || notBefore === undefined ? [] : [notBefore]));
  await together(ctx.table.removeAll([...started].map(rowKey)), throttle?.giveBack(unused));
  turn.time = planned.picks.findLast(({ row }) => started.has(row))?.time ?? turn.time;

  const usedUp = (front: LaneFront) => front.rows.every((row) => started.has(row));
  const given = (worker: Worker) => picks.filter((pick) => pick.worker === worker && pick.written).length;
  return {
    view,
    started: started.size,
    spare: takers.filter((worker) => given(worker) < roomOf(worker, now)),
    more: unverified || started.size < picks.length || fronts.some((front) => front.more && usedUp(front)),
    throttled: planned.throttled,
    read: addresses.map((address) => ({
      address,
      emptied:
        startableLanes(address.doc, view).length === address.doc.lanes.length &&
        fronts.every((front) => front.address !== address.doc || (!front.more && usedUp(front))),
    })),
  };
}
