// A review works out why an address's tasks wait, and records that with the events that a change of reason owes.

import type { Context } from "../context.ts";
import { type Effect, effectsOf, findWorkFor, type WithEffects } from "../effects/effect.ts";
import { isQuarantined } from "../features/quarantine/conduct.rules.ts";
import { reparkOutgrown } from "../features/requirements/reparking.ts";
import {
  type Address,
  type Finding,
  isNews,
  isOpen,
  nextCheck,
  review,
  startableLanes,
} from "../matching/address.rules.ts";
import { checkIdleAddress, closeAddress } from "../matching/addresses.ts";
import { hasWaiting, inspect } from "../matching/lanes.ts";
import { ADDRESS, type AddressScope, type QueueView, readScopes, scopeOf } from "../matching/queues.store.ts";
import { listAsOpen } from "../matching/queues.ts";
import { refuseUnserved } from "../matching/waits.ts";
import { inParallel, PARALLEL_CALLS } from "../parallel.ts";
import { serves } from "../protocol/offers.ts";
import { quote } from "../protocol/text.ts";
import { afterWrite } from "../table/outbox.ts";
import type { Stored } from "../table/table.ts";
import { LOST } from "../table/table.ts";
import { requirementId } from "../tasks/address.rules.ts";
import { roomOf } from "../workers/worker.rules.ts";
import { type BacklogSize, glanceAtBacklog, measureBacklog } from "./backlog-size.ts";
import { explain, type Observation, observe } from "./explain.ts";
import { lastPollerAge } from "./reasons.rules.ts";

/** Enough for the metrics, and the same few reads for any backlog. */
const REVIEW_DEPTH = { exact: 128, sample: 64 };

/** `done` is false where the address has to be read and reviewed again. */
type Reviewed = WithEffects<{ done: boolean }>;

/** A check is the review that an address's own timer asks for. Unlike the others, it must set the next one. */
type Occasion = "check" | "change";

function logReview(ctx: Context, before: Address, { reason }: Address, { census, size, oldest }: Finding): void {
  if (reason === undefined) return;
  const { namespace, queue, activity, node = null, requires, needs } = before;
  const fields = {
    namespace,
    queue,
    activity,
    node,
    requires,
    needs,
    reason,
    census,
    waiting: size,
    oldestTaskId: oldest.id,
  };
  const level = reason === before.logged ? "debug" : "warn";
  ctx.log[level](`Dispatch parked: ${reason}`, { ...fields, lastCompatiblePoller: lastPollerAge(census) });
}

/** Where a worker has room beside the backlog, a wake-up may have been lost, and this makes it good. */
function matchAgain(address: Address, { workers, now }: Observation): Effect[] {
  const withRoom = workers.filter((worker) => serves(worker, address) && roomOf(worker, now) > 0);
  if (withRoom.length === 0) return [];
  return [...withRoom.map((worker) => findWorkFor(worker)), { type: "findWorkers", scope: scopeOf(address) }];
}

/**
 * Measures the backlog, or gives undefined where no task is parked. If its first task is not parked, a pass or a parker is
 * probably at work. A check then looks further, but a review after a change gives up, because those can come in crowds.
 */
async function readBacklog(
  ctx: Context,
  address: Address,
  occasion: Occasion,
): Promise<BacklogSize | "in flux" | undefined> {
  const glance = await glanceAtBacklog(ctx, address);
  if (!glance) return undefined;
  const [inspected] = await inspect(ctx, [glance.first]);
  if (inspected?.state === "parked") return glance.whole ?? measureBacklog(ctx, address, REVIEW_DEPTH);
  if (occasion === "change") return "in flux";
  return (await hasWaiting(ctx, address)) ? measureBacklog(ctx, address, REVIEW_DEPTH) : undefined;
}

/** `stored` must have been read before the observation, so that an older observation can never overwrite a newer one. */
async function reviewOne(
  ctx: Context,
  view: QueueView,
  stored: Stored<Address>,
  seen: Observation,
  occasion: Occasion,
): Promise<Reviewed> {
  const before = stored.doc;
  const ordinary = await explain(ctx, before, "plain", seen);
  if (occasion === "change" && !isNews(before, ordinary.reason)) {
    // The worker that these tasks were waiting for may be the one that has gone, which leaves them to one that they avoid.
    const wasAvoiding =
      before.hasRetries ||
      before.hasAffinity ||
      before.earmarked !== undefined ||
      seen.workers.some(({ conduct }) => isQuarantined(conduct, before));
    return { done: true, effects: wasAvoiding ? matchAgain(before, seen) : [] };
  }

  const backlog = await readBacklog(ctx, before, occasion);
  if (backlog === "in flux") return { done: true, effects: [] };
  if (!backlog) return { done: occasion === "change", effects: await closeAddress(ctx, view, stored) };

  const now = ctx.now();
  const { lane, oldest } = backlog;
  const isOrdinary = lane === "plain" && !oldest.avoid && !oldest.wish;
  const diagnosis = isOrdinary ? ordinary : await explain(ctx, before, lane, seen, oldest);
  const finding = { ...diagnosis, size: backlog.size, oldest: backlog.oldest };
  const reviewed = review(before, view, finding, now);
  const usualCheck = nextCheck(
    reviewed,
    view.config,
    now,
    Math.max(view.addresses.length, view.openRequirements.length),
  );
  const checkAt = occasion === "check" ? usualCheck : Math.min(usualCheck, reviewed.checkAt);
  const saved = await ctx.table.put(ADDRESS, stored.key, { ...reviewed, checkAt }, stored);
  if (!saved) return { done: false, effects: [] };

  // Whoever opened the address may have died before listing it.
  if (!view.openRequirements.includes(requirementId(before) ?? "")) await listAsOpen(ctx, before);
  logReview(ctx, before, reviewed, finding);
  // A worker that is kept for tasks which are now held back may have work in its other queues.
  const isNewlyHeldBack = reviewed.reason !== before.reason && startableLanes(before, view).length === 0;
  if (before.earmarked !== undefined && isNewlyHeldBack) ctx.wakeups.findWork(view, [before.earmarked]);
  const heldBack = diagnosis.reason === "QUEUE_PAUSED" && !before.lanes.includes("query");
  const matching = occasion === "check" && !heldBack ? matchAgain(before, seen) : [];
  return { done: true, effects: [...afterWrite(ADDRESS, before, saved), ...matching] };
}

async function reviewEach(
  ctx: Context,
  view: QueueView,
  due: readonly Stored<Address>[],
  occasion: Occasion,
): Promise<Reviewed[]> {
  const open = due.map(({ doc }) => doc).filter(isOpen);
  const seen = open.length > 0 ? await observe(ctx, view, open) : undefined;
  return inParallel(due, async (stored, index) => {
    if (index >= PARALLEL_CALLS && !ctx.hasTime()) {
      // After a change, the address's next check is soon enough. A check itself is sent round again.
      if (occasion === "check") ctx.wakeups.due(stored.key, ctx.now());
      return { done: true, effects: [] };
    }
    return seen && isOpen(stored.doc)
      ? reviewOne(ctx, view, stored, seen, occasion)
      : checkIdleAddress(ctx, view, stored);
  });
}

/** Reviews the addresses in some scopes of one queue. After a change, those that are idle are left out. */
export async function reviewAddresses(
  ctx: Context,
  scopes: [AddressScope, ...AddressScope[]],
  occasion: Occasion = "change",
): Promise<Effect[]> {
  const done = new Set<string>();
  const effects: Effect[] = [];
  const open = await ctx.table.untilHeld(`An address of queue ${quote(scopes[0].queue)}`, async () => {
    const { view, addresses } = await readScopes(ctx.table, ctx.config, scopes);
    const due = addresses.filter(({ doc, key }) => !done.has(key.sk) && (occasion === "check" || isOpen(doc)));
    const results = await reviewEach(ctx, view, due, occasion);
    effects.push(...effectsOf(results));
    for (const [index, { key }] of due.entries()) if (results[index]?.done) done.add(key.sk);
    return results.every((result) => result.done) ? addresses.map(({ doc }) => doc).filter(isOpen) : LOST;
  });
  return [...effects, ...(await reparkOutgrown(ctx, open))];
}

/** The periodic check of some addresses of one queue: whatever wake-up, event or deadline was missed, it makes good. */
export async function checkAddresses(ctx: Context, [first, ...others]: [Address, ...Address[]]): Promise<Effect[]> {
  const refused = await inParallel([first, ...others], (address) => refuseUnserved(ctx, address));
  const reviewed = await reviewAddresses(ctx, [scopeOf(first), ...others.map(scopeOf)], "check");
  return [...refused.flat(), ...reviewed];
}
