// A queue with a `concurrency` has that many permits. A slot takes one after it has been reserved and before its task is
// written, and keeps it for as long as the slot is taken. So a permit whose slot is gone can always be freed.

import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { queueConfig } from "../protocol/config.ts";
import type { Due } from "../table/due.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import type { TaskIn } from "../tasks/task.rules.ts";
import { traitsOf } from "../tasks/traits.rules.ts";
import { readReadableWorkers } from "../workers/readable.ts";
import type { Profile } from "../workers/worker.rules.ts";
import { findWorkers } from "./find-workers.ts";
import type { SlotRef } from "./queue-permits.store.ts";
import {
  addQueuePermits,
  finishPermitCheck,
  queueOfPermits,
  readQueuePermits,
  removeQueuePermits,
} from "./queue-permits.store.ts";

const capOfQueue = (ctx: Context, { namespace, queue }: QueueRef) =>
  queueConfig(ctx.config, namespace, queue).concurrency;

/** How many more tasks the queue's concurrency lets run. Undefined, and nothing is read, where it has none. */
export async function freePermitsOf(ctx: Context, queue: QueueRef): Promise<number | undefined> {
  const cap = capOfQueue(ctx, queue);
  return cap && Math.max(0, cap - (await readQueuePermits(ctx.table, queue)).length);
}

/** Takes the permits that some tasks of one queue need, all or none. */
export async function takeQueuePermits(ctx: Context, tasks: readonly TaskIn<"running">[]): Promise<boolean> {
  const [first, ...others] = tasks.filter((task) => !traitsOf(task).unrestrained);
  const cap = first && capOfQueue(ctx, first);
  if (!first || cap === undefined) return true;
  return addQueuePermits(ctx.table, first, [first.status, ...others.map(({ status }) => status)], cap);
}

/** What the freeing of a worker's slots asks for, in those of its queues that have a concurrency. */
export function freeingQueuePermits(
  ctx: Context,
  { id, namespace, queues }: Pick<Profile, "id" | "namespace" | "queues">,
  tokens: readonly string[],
): Effect[] {
  if (tokens.length === 0) return [];
  const capped = queues.map((queue) => ({ namespace, queue })).filter((queue) => capOfQueue(ctx, queue));
  const slots = tokens.map((token) => ({ worker: id, token }));
  return capped.map((queue) => ({ type: "freeQueuePermits", queue, slots }));
}

/**
 * The best waiting task may be for any worker. Those are found at once, so that they share a pass with the worker whose
 * slot was freed, which could otherwise keep the permit for its own tasks for ever.
 */
async function handOn(ctx: Context, queue: QueueRef, slots: readonly SlotRef[]): Promise<Effect[]> {
  if (slots.length === 0) return [];
  await removeQueuePermits(ctx.table, queue, slots);
  const scope = { ...queue, allNodes: true } as const;
  return findWorkers(ctx, [{ type: "findWorkers", scope }]).catch((error) => {
    ctx.wakeups.findWorkers(scope);
    throw error;
  });
}

export async function freeQueuePermits(ctx: Context, queue: QueueRef, slots: readonly SlotRef[]): Promise<Effect[]> {
  const held = await readQueuePermits(ctx.table, queue);
  const isFreed = ({ worker, token }: SlotRef) => slots.some((slot) => slot.token === token && slot.worker === worker);
  return handOn(ctx, queue, held.filter(isFreed));
}

/** Frees the permits whose freeing was lost. The workers are read after the permits, so a slot that is missing is gone. */
export async function checkQueuePermits(ctx: Context, { key }: Due): Promise<Effect[]> {
  const queue = queueOfPermits(key);
  const held = await readQueuePermits(ctx.table, queue);
  const { workers, unreadable } = await readReadableWorkers(ctx, [...new Set(held.map(({ worker }) => worker))]);
  const taken = new Set(workers.flatMap(({ slots }) => slots.map(({ token }) => token)));
  const lost = held.filter(({ worker, token }) => !taken.has(token) && !unreadable.includes(worker));
  const effects = await handOn(ctx, queue, lost);
  await finishPermitCheck(ctx.table, queue);
  return effects;
}
