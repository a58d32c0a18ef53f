import { inParallel } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { joinRoster, type Kind, kindOf } from "../../rules/kinds.ts";
import { type QueueRef, queueId } from "../../rules/queue.ts";
import type { Profile } from "../../rules/worker.ts";
import { addPoolKind, readMembers, readPoolKinds } from "../../store/pools.ts";
import { ROSTER, rosterKey, rosterList, vacancyList } from "../../store/rosters.ts";
import type { Context } from "../context.ts";

/**
 * Enters workers in the roster of their kind, and makes sure that the roster has its timer. The entries come first, so
 * that a roll call which is about to remove an empty roster either sees them or loses its write.
 */
async function joinRosters(ctx: Context, workers: readonly Profile[]): Promise<Kind[]> {
  await rosterList.add(ctx.table, workers);
  const kinds = groupBy(workers.map(kindOf), ({ id }) => id).map(([kind]) => kind);
  await inParallel(kinds, (kind) =>
    ctx.table.change(ROSTER, rosterKey(kind), (now) => joinRoster(now, kind, ctx.now())),
  );
  return kinds;
}

/**
 * The kinds of a queue's workers. Format 1 had none, so the first reader of a pool that was stored in it enrols its
 * workers. All are listed as vacant, and those that are not are withdrawn when somebody finds that out.
 */
export async function readKinds(ctx: Context, queue: QueueRef): Promise<Kind[]> {
  let kinds = await readPoolKinds(ctx.table, queue);
  if (kinds.length === 0) {
    const unenrolled = (await readMembers(ctx.table, queue)).filter(({ enrolled }) => !enrolled);
    await vacancyList.add(ctx.table, unenrolled);
    kinds = await joinRosters(ctx, unenrolled);
    await inParallel(kinds, (kind) => addPoolKind(ctx.table, kind, queue.queue));
  }
  ctx.memory.kinds.set(queueId(queue), { readAt: ctx.now(), kinds });
  return kinds;
}

/** Makes a worker findable by its kind, from each of its queues. It is safe to repeat. */
export async function enrol(ctx: Context, worker: Profile): Promise<void> {
  await joinRosters(ctx, [worker]);
  const kind = kindOf(worker);
  await inParallel(worker.queues, async (queue) => {
    const listed = await readKinds(ctx, { namespace: worker.namespace, queue });
    if (!listed.some(({ id }) => id === kind.id)) await addPoolKind(ctx.table, kind, queue);
  });
}
