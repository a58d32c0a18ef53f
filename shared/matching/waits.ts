// The limits on how long a task stays parked: its own clocks, and its queue's `availabilityTimeout`.

import type { Context } from "../context.ts";
import { addressEvent, type Waiting } from "../diagnosis/events.rules.ts";
import { storeEvents } from "../diagnosis/events.ts";
import { caseOf, explainNow, explainTasks, observe } from "../diagnosis/explain.ts";
import { type Diagnosis, lastPollerAge } from "../diagnosis/reasons.rules.ts";
import { type Effect, effectsOf, type WithEffects } from "../effects/effect.ts";
import { outgrownAmong } from "../features/requirements/reparking.ts";
import { inParallel } from "../parallel.ts";
import { groupBy, upTo } from "../protocol/collections.ts";
import { queueConfig } from "../protocol/config.ts";
import { MINUTE } from "../protocol/limits.ts";
import { nobodyServes } from "../protocol/queues.ts";
import type { Span } from "../table/table.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import { addressOf, queueId } from "../tasks/address.rules.ts";
import { fail } from "../tasks/endings.rules.ts";
import { type Draft, isIn, type TaskIn } from "../tasks/task.rules.ts";
import type { Found } from "../tasks/task.store.ts";
import { offering } from "../workers/kinds.rules.ts";
import { readKinds, readUntil } from "../workers/search.ts";
import { isInTouch } from "../workers/trouble.ts";
import type { Worker } from "../workers/worker.rules.ts";
import type { Address } from "./address.rules.ts";
import { afterBand, afterPointer, type Pointer, readPointers } from "./backlog.store.ts";
import { holdsPlace, inspect, type Parked, removeDead } from "./lanes.ts";
import type { QueueSettings } from "./queue.rules.ts";
import { readQueue } from "./queues.store.ts";
import { changeTasks } from "./transitions.ts";
import { laterCheck, mayEndWait, unavailable, waitError } from "./waiting.rules.ts";

const PAGE = 200;

/**
 * Stores a DispatchRefused event, once for each `episode` of an address: by default, once a minute. It comes before the
 * refusal itself, so that no crash can lose it.
 */
export async function announceRefusal(
  ctx: Context,
  address: AddressRef,
  diagnosis: Diagnosis,
  { oldest, episode }: { oldest?: Waiting; episode?: string } = {},
): Promise<Effect[]> {
  const { namespace, queue, activity, node = null } = address;
  const now = ctx.now();
  const config = queueConfig(ctx.config, namespace, queue);
  const circumstances = { ...diagnosis, config, now, oldest, episode: episode ?? Math.floor(now / MINUTE) };
  const effects = await storeEvents(ctx, [addressEvent("DispatchRefused", address, circumstances)]);
  const fields = {
    namespace,
    queue,
    activity,
    node,
    ...diagnosis,
    lastCompatiblePoller: lastPollerAge(diagnosis.census),
  };
  ctx.log[effects.length > 0 ? "warn" : "debug"](`Dispatch refused: ${diagnosis.reason}`, fields);
  return effects;
}

/** The task with a later time for reading its clocks, if that time has come. */
function withLaterCheck(task: TaskIn<"parked">, { control }: QueueSettings, now: number): Draft | undefined {
  const { checkAt } = task.status;
  if (checkAt === undefined || checkAt > now) return undefined;
  return { ...task, status: { ...task.status, checkAt: laterCheck(task, control, now) } };
}

/** Reads the clocks of tasks in one lane of one address. They share one census and one event. */
async function enforceInLane(ctx: Context, queue: QueueSettings, parked: [Parked, ...Parked[]]) {
  const now = ctx.now();
  const address = addressOf(parked[0].task);
  const [first, ...others] = parked.map(({ task }) => task).filter((task) => mayEndWait(task, queue.control, now));
  const explained = first ? await explainTasks(ctx, [first, ...others], await observe(ctx, queue, [address])) : [];
  const diagnoses = new Map([...explained].map(([{ id }, diagnosis]) => [id, diagnosis]));
  const errorFor = (task: TaskIn<"parked">) => {
    const diagnosis = diagnoses.get(task.id);
    return diagnosis && waitError(task, queue, diagnosis, now);
  };

  const firstRefused = parked.map(({ task }) => task).find(errorFor);
  const diagnosis = firstRefused && diagnoses.get(firstRefused.id);
  const oldest = firstRefused && { id: firstRefused.id, since: firstRefused.status.since };
  const announced = diagnosis ? await announceRefusal(ctx, address, diagnosis, { oldest }) : [];
  const { results, effects } = await changeTasks(ctx, parked, ({ task }) => {
    if (!isIn(task, "parked")) return undefined;
    const error = errorFor(task);
    return error ? fail(task, error, ctx.forRules()) : withLaterCheck(task, queue, now);
  });
  return { founds: results.map(({ found }) => found), effects: [...announced, ...effects] };
}

/**
 * Reads parked tasks' own clocks: it fails those for which one has run out, and otherwise sets when to read them again.
 * Gives the tasks as they then stand, in no particular order.
 */
export async function enforceWaits(ctx: Context, parked: readonly Parked[]): Promise<WithEffects<{ founds: Found[] }>> {
  const byQueue = await inParallel(
    groupBy(parked, ({ task }) => queueId(task)),
    async (ofQueue) => {
      const queue = await readQueue(ctx.table, ctx.config, ofQueue[0].task);
      const lanes = groupBy(ofQueue, ({ task }) => caseOf(task, ctx.now()));
      return inParallel(lanes, (ofLane) => enforceInLane(ctx, queue, ofLane));
    },
  );
  const results = byQueue.flat();
  return { founds: results.flatMap(({ founds }) => founds), effects: effectsOf(results) };
}

/** Pages of the pointers that parked by `cutoff`. Outside the keyed lane they are in order of age, so the rest is skipped. */
async function* parkedBy(ctx: Context, address: Address, cutoff: number): AsyncGenerator<Pointer[]> {
  for (const partition of upTo(address.partitions)) {
    for (let span: Span = {}; ctx.hasTime(); ) {
      const page = await readPointers(ctx.table, address, partition, { ...span, limit: PAGE });
      // Priority 0 is for tasks whose callers have set a deadline of their own.
      yield page.filter(({ since, place }) => since <= cutoff && place.priority > 0);
      const last = page[PAGE - 1];
      if (!last) break;
      span = last.place.lane !== "keyed" && last.place.arrival.time > cutoff ? afterBand(last) : afterPointer(last);
    }
  }
}

/**
 * Whether an address's workers are missing through no fault of the control plane's. That is not known of a silent one until
 * its lease checks have expired it, and one that rests does so at the control plane's bidding.
 */
async function isAbsenceProven(ctx: Context, address: Address): Promise<boolean> {
  const mayReturn = ({ state, leaseUntil }: Worker) =>
    state === "resting" || (state !== "closed" && leaseUntil <= ctx.now());
  const workers = await readUntil(ctx, offering(await readKinds(ctx, address), address), address.node, mayReturn);
  return !workers.some(mayReturn) && isInTouch(ctx);
}

/** Fails the tasks that nobody could have served for their queue's `availabilityTimeout`. */
export async function refuseUnserved(ctx: Context, address: Address): Promise<Effect[]> {
  const { availabilityTimeout } = queueConfig(ctx.config, address.namespace, address.queue);
  const { unservedSince } = address;
  if (availabilityTimeout === undefined || unservedSince === undefined) return [];
  const cutoff = ctx.now() - availabilityTimeout;
  if (unservedSince > cutoff || (await outgrownAmong(ctx, [address])).length > 0) return [];

  const effects: Effect[] = [];
  let isProven = false;
  for await (const page of parkedBy(ctx, address, cutoff)) {
    const inspected = await inspect(ctx, page);
    await removeDead(ctx, inspected);
    const parked = inspected.filter(({ state }) => state === "parked");
    const oldest = parked[0]?.pointer;
    if (!oldest) continue;
    const diagnosis = await explainNow(ctx, address);
    if (!nobodyServes(diagnosis.reason)) break;
    isProven ||= await isAbsenceProven(ctx, address);
    if (!isProven) break;
    effects.push(...(await announceRefusal(ctx, address, diagnosis, { oldest, episode: `since ${unservedSince}` })));
    const founds = parked.map(({ found }) => found);
    const refused = await changeTasks(ctx, founds, ({ task }, index) => {
      const pointer = parked[index]?.pointer;
      if (!pointer || !holdsPlace(task, pointer)) return undefined;
      return fail(task, unavailable(task, diagnosis, "availabilityTimeout", ctx.now() - pointer.since), ctx.forRules());
    });
    effects.push(...refused.effects);
  }
  return effects;
}
