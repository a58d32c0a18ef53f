import { inParallel } from "../../parallel.ts";
import {
  type Address,
  type Finding,
  isOpen,
  nextCheck,
  open,
  retiresAt,
  review,
  startableLanes,
} from "../../rules/address.ts";
import { type AddressRef, addressId, classify, lastPollerAge, type Observation } from "../../rules/census.ts";
import { type QueueRef, queueId } from "../../rules/queue.ts";
import { type Profile, roomOf, serves } from "../../rules/worker.ts";
import { ADDRESS, addressIn, type QueueView, readQueue } from "../../store/queues.ts";
import { contended, type Stored } from "../../store/table.ts";
import type { Context } from "../context.ts";
import { hasWaiting } from "../matching/fronts.ts";
import { matchQueue, seekWorkers } from "../matching/match.ts";
import { censusOf, observe } from "../workers/census.ts";
import { closeAddress, flushOutbox } from "./addresses.ts";
import { survey } from "./survey.ts";
import { refuseUnserved } from "./waits.ts";

/** Enough for the metrics, and the same few reads for any backlog. */
const REVIEW_DEPTH = { exact: 128, sample: 64 };
const ATTEMPTS = 6;

function logFinding(ctx: Context, before: Address, { reason, census, size, oldest }: Finding): void {
  if (reason === undefined) return;
  const { namespace, queue, activity, node = null } = before;
  const fields = { namespace, queue, activity, node, reason, census, waiting: size, oldestTaskId: oldest.id };
  ctx.log[reason === before.logged ? "debug" : "warn"](`Dispatch parked: ${reason}`, {
    ...fields,
    lastCompatiblePoller: lastPollerAge(census),
  });
}

/**
 * Classifies one address and records the result; with `rearm`, it also sets the next check. False where the record has
 * changed since `stored` was read, which must have been before the observation, so that no stale census can win.
 */
async function reviewOnce(ctx: Context, view: QueueView, stored: Stored<Address>, seen: Observation, rearm: boolean) {
  const before = stored.doc;
  // A miss that the census contradicts is not recorded, unless there is an old reason to take back.
  const nothingToTakeBack = before.reason === undefined || before.reason === "POLLERS_AT_CAPACITY";
  const glance = classify(before, view, seen);
  if (!rearm && (glance === undefined ? nothingToTakeBack : glance === before.reason)) return true;

  const backlog = (await hasWaiting(ctx, before)) ? await survey(ctx, before, REVIEW_DEPTH) : undefined;
  if (!backlog && isOpen(before)) {
    if (await closeAddress(ctx, view, stored)) seekWorkers(ctx, view);
    return !rearm;
  }
  if (!backlog) return rearm ? retire(ctx, view, stored) : true;
  if (!isOpen(before)) seekWorkers(ctx, view);

  const now = ctx.now();
  const reason = classify(before, view, seen, backlog.suspectsOnly) ?? (nothingToTakeBack ? before.reason : undefined);
  const finding = { ...backlog, reason, census: await censusOf(ctx, before, seen) };
  const next = review(open(before, before, { lanes: [], partitions: 1, now }), view, finding, now);
  const checkAt = Math.min(
    nextCheck(next, view.config, now, view.addresses.length),
    rearm ? Number.POSITIVE_INFINITY : next.checkAt,
  );
  const saved = await ctx.table.put(ADDRESS, stored.key, { ...next, checkAt }, stored);
  if (!saved) return false;
  logFinding(ctx, before, finding);
  await flushOutbox(ctx, saved);
  return true;
}

/** Deletes a record that has been idle for long enough, unless it still owes events or has pointers whose tasks are on their way. */
async function retire(ctx: Context, view: QueueView, stored: Stored<Address>): Promise<boolean> {
  const address = stored.doc;
  const left = await survey(ctx, address, { exact: 1, sample: 1 });
  if (address.outbox.length === 0 && !left && ctx.now() >= retiresAt(address)) return ctx.table.remove(stored);
  // A parker may have died before it recorded its pointer's lane, and only recorded lanes are ever cleared.
  const lanes = left ? [...new Set([...address.lanes, left.oldest.place.lane])] : address.lanes;
  const checkAt = nextCheck(address, view.config, ctx.now(), view.addresses.length);
  return (await ctx.table.put(ADDRESS, stored.key, { ...address, lanes, checkAt }, stored)) !== undefined;
}

/** Reviews one address of a queue, or all that are open. */
async function reviewQueue(ctx: Context, queue: QueueRef, only?: AddressRef, rearm = false): Promise<void> {
  const done = new Set<string>();
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    await ctx.table.backOff(attempt);
    const view = await readQueue(ctx.table, ctx.config, queue);
    const due = view.addresses.filter(
      ({ doc, key }) => !done.has(key.sk) && (rearm || isOpen(doc)) && (!only || addressId(doc) === addressId(only)),
    );
    if (due.length === 0) return;
    const seen = await observe(ctx, view);
    await inParallel(due, async (stored) => {
      if (await reviewOnce(ctx, view, stored, seen, rearm)) done.add(stored.key.sk);
    });
    if (due.every(({ key }) => done.has(key.sk))) return;
  }
  throw contended(`An address of queue ${queueId(queue)}`);
}

/** Reclassifies at the end of the invocation, after any matching that is already queued. */
export function reviewLater(ctx: Context, queue: QueueRef, only?: AddressRef): void {
  ctx.later(`review ${only ? addressId(only) : queueId(queue)}`, () => reviewQueue(ctx, queue, only));
}

/** A worker has come, gone or changed: the reasons in all its queues may have too. */
export function reviewQueuesOf(ctx: Context, { namespace, queues }: Profile): void {
  for (const queue of queues) reviewLater(ctx, { namespace, queue });
}

/** An address's periodic check: whatever wake-up, event or deadline was missed, this makes it good. */
export async function checkAddress(ctx: Context, stored: Stored<Address>): Promise<void> {
  await flushOutbox(ctx, stored);
  const view = await readQueue(ctx.table, ctx.config, stored.doc);
  const current = addressIn(view, stored.doc);
  if (!current) return;
  const address = current.doc;
  const seen = await observe(ctx, view);

  const hasRoom = seen.workers.some((worker) => serves(worker, address) && roomOf(worker, seen.now) > 0);
  const matching = hasRoom && startableLanes(address, view).length > 0;
  if (matching) await ctx.attempt("match parked tasks", () => matchQueue(ctx, view, { workers: [], everyone: true }));
  const refused = await refuseUnserved(ctx, view, address);
  if (matching || refused || !(await reviewOnce(ctx, view, current, seen, true))) {
    await reviewQueue(ctx, view, address, true);
  }
}
