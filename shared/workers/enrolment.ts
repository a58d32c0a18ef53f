import type { Context } from "../context.ts";
import { type QueueRef, queueId } from "../matching/queue.rules.ts";
import { inParallel } from "../parallel.ts";
import { groupBy } from "../protocol/collections.ts";
import { joinKind, type Kind, kindOf } from "./kinds.rules.ts";
import { KIND, kindKey, markEnrolled, readMembers, readPoolKinds } from "./pools.store.ts";
import { inPool, type Member, rosterList, vacancyList } from "./rosters.store.ts";
import type { Profile } from "./worker.rules.ts";

/**
 * Enters workers in the rosters of their kinds, and makes sure that each kind exists. The entries come first, so that a
 * roll call which is about to remove a kind either sees them or loses its write. It is safe to repeat.
 */
export async function enrol(ctx: Context, members: readonly Member[]): Promise<void> {
  await rosterList.add(ctx.table, members);
  const refs = members.map(({ worker, queue }) => kindOf(worker, queue));
  await inParallel(
    groupBy(refs, ({ id }) => id),
    ([ref]) => ctx.table.change(KIND, kindKey(ref), (kind) => joinKind(kind, ref, ctx.now())),
  );
}

/**
 * Format 1 had no kinds, so the first reader of a pool enrols the workers that were stored in it. All are listed as
 * vacant, and those that are not are withdrawn when somebody finds that out.
 */
async function enrolEarlierWorkers(ctx: Context, queue: QueueRef, workers: readonly Profile[]): Promise<void> {
  const unenrolled = workers.filter(({ enrolled }) => !enrolled);
  const members = inPool(unenrolled, queue);
  await vacancyList.add(ctx.table, members);
  await enrol(ctx, members);
  await markEnrolled(ctx.table, queue);
}

/** Readies a pool for a worker that is about to join it, so that the pool's readers need not look for earlier ones. */
export async function preparePool(ctx: Context, queue: QueueRef): Promise<void> {
  const { enrolled } = await readPoolKinds(ctx.table, queue);
  if (!enrolled) await enrolEarlierWorkers(ctx, queue, await readMembers(ctx.table, queue));
}

/** The kinds of a queue's workers. */
export async function readKinds(ctx: Context, queue: QueueRef): Promise<Kind[]> {
  let pool = await readPoolKinds(ctx.table, queue);
  const workers = pool.enrolled ? [] : await readMembers(ctx.table, queue);
  if (workers.length > 0) {
    await enrolEarlierWorkers(ctx, queue, workers);
    pool = await readPoolKinds(ctx.table, queue);
  }
  ctx.memory.kinds.set(queueId(queue), { readAt: ctx.now(), kinds: pool.kinds });
  return pool.kinds;
}
