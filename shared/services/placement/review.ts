// A review works out why an address's tasks wait, and records that with the events that a change of reason owes.
import { inParallel } from "../../parallel.ts";
import { type Address, type Finding, isNews, isOpen, nextCheck, open, review } from "../../rules/address.ts";
import { lastPollerAge } from "../../rules/census.ts";
import { queueId } from "../../rules/queue.ts";
import { roomOf, serves } from "../../rules/worker.ts";
import { ADDRESS, type AddressScope, type QueueView, readScope } from "../../store/queues.ts";
import { contended, type Stored } from "../../store/table.ts";
import type { Context } from "../context.ts";
import { type Effect, effectsOf, findWorkFor, type WithEffects } from "../writes/effect.ts";
import { afterWrite } from "../writes/outbox.ts";
import { closeAddress, retireAddress } from "./addresses.ts";
import { measureBacklog } from "./backlog-size.ts";
import { explain, type Observation, observe } from "./census.ts";
import { hasWaiting } from "./lanes.ts";
import { refuseUnserved } from "./waits.ts";

/** Enough for the metrics, and the same few reads for any backlog. */
const REVIEW_DEPTH = { exact: 128, sample: 64 };
const ATTEMPTS = 6;

/** `done` is false where the address has to be read and reviewed again. */
type Reviewed = WithEffects<{ done: boolean }>;

/** A check is the review that an address's own timer asks for. Unlike the others, it must set the next one. */
type Occasion = "check" | "change";

const scopeOf = ({ namespace, queue, activity, node }: Address): AddressScope => ({ namespace, queue, activity, node });

function logReview(ctx: Context, before: Address, { reason }: Address, { census, size, oldest }: Finding): void {
  if (reason === undefined) return;
  const { namespace, queue, activity, node = null } = before;
  const fields = { namespace, queue, activity, node, reason, census, waiting: size, oldestTaskId: oldest.id };
  const level = reason === before.logged ? "debug" : "warn";
  ctx.log[level](`Dispatch parked: ${reason}`, { ...fields, lastCompatiblePoller: lastPollerAge(census) });
}

/** Where a worker has room beside the backlog, a wake-up may have been lost, and this makes it good. */
function matchAgain(address: Address, { workers, now }: Observation): Effect[] {
  const withRoom = workers.filter((worker) => serves(worker, address) && roomOf(worker, now) > 0);
  if (withRoom.length === 0) return [];
  return [...withRoom.map((worker) => findWorkFor(worker)), { type: "findWorkers", scope: scopeOf(address) }];
}

async function reviewEmpty(
  ctx: Context,
  view: QueueView,
  stored: Stored<Address>,
  occasion: Occasion,
): Promise<Reviewed> {
  if (isOpen(stored.doc)) return { done: occasion === "change", effects: await closeAddress(ctx, view, stored) };
  return { done: occasion === "change" || (await retireAddress(ctx, view, stored)), effects: [] };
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
  if (occasion === "change" && !isNews(before, ordinary.reason)) return { done: true, effects: [] };

  const backlog = (await hasWaiting(ctx, before)) ? await measureBacklog(ctx, before, REVIEW_DEPTH) : undefined;
  if (!backlog) return reviewEmpty(ctx, view, stored, occasion);

  const now = ctx.now();
  const diagnosis = backlog.lane === "plain" ? ordinary : await explain(ctx, before, backlog.lane, seen);
  const finding = { ...diagnosis, size: backlog.size, oldest: backlog.oldest };
  const reviewed = review(open(before, before, { lanes: [], partitions: 1, now }), view, finding, now);
  const usualCheck = nextCheck(reviewed, view.config, now, view.addresses.length);
  const checkAt = occasion === "check" ? usualCheck : Math.min(usualCheck, reviewed.checkAt);
  const saved = await ctx.table.put(ADDRESS, stored.key, { ...reviewed, checkAt }, stored);
  if (!saved) return { done: false, effects: [] };

  logReview(ctx, before, reviewed, finding);
  const heldBack = diagnosis.reason === "QUEUE_PAUSED" && !before.lanes.includes("query");
  const matching = occasion === "check" && !heldBack ? matchAgain(before, seen) : [];
  return { done: true, effects: [...afterWrite(ADDRESS, before, saved), ...matching] };
}

/** Reviews the addresses in a scope. After a change, those that are idle are left out. */
export async function reviewAddresses(
  ctx: Context,
  scope: AddressScope,
  occasion: Occasion = "change",
): Promise<Effect[]> {
  const done = new Set<string>();
  const effects: Effect[] = [];
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    await ctx.table.backOff(attempt);
    const { view, addresses } = await readScope(ctx.table, ctx.config, scope);
    const due = addresses.filter(({ doc, key }) => !done.has(key.sk) && (occasion === "check" || isOpen(doc)));
    if (due.length === 0) return effects;
    const docs = due.map(({ doc }) => doc);
    const seen = await observe(ctx, view, docs);
    const results = await inParallel(due, (stored) => reviewOne(ctx, view, stored, seen, occasion));
    effects.push(...effectsOf(results));
    for (const [index, { key }] of due.entries()) if (results[index]?.done) done.add(key.sk);
    if (results.every((result) => result.done)) return effects;
  }
  throw contended(`An address of queue ${queueId(scope)}`);
}

/** An address's periodic check: whatever wake-up, event or deadline was missed, this makes it good. */
export async function checkAddress(ctx: Context, { doc: address }: Stored<Address>): Promise<Effect[]> {
  const refused = await refuseUnserved(ctx, address);
  return [...refused, ...(await reviewAddresses(ctx, scopeOf(address), "check"))];
}
