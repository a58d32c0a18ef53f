// Reads a pool: all of it, or only as far as the first few workers that will do.

import type { Context } from "../context.ts";
import { inParallel } from "../parallel.ts";
import { batches } from "../protocol/batches.ts";
import type { AddressRef, QueueRef } from "../tasks/address.rules.ts";
import { queueId } from "../tasks/address.rules.ts";
import { type Kind, offering } from "./kinds.rules.ts";
import { readPoolKinds } from "./pools.store.ts";
import { rosterList } from "./rosters.store.ts";
import type { Alternatives } from "./worker.rules.ts";
import { isInGoodStanding, isLive, type Profile, type Worker } from "./worker.rules.ts";
import { readWorkers } from "./worker.store.ts";

const LARGEST_PAGE = 500;
/** A pass waits for its search for live workers while it holds a gate, so that reads several kinds side by side. */
const KINDS_AT_ONCE = 4;

export const readByIds = (ctx: Context, profiles: readonly Profile[]): Promise<Worker[]> =>
  readWorkers(
    ctx.table,
    profiles.map(({ id }) => id),
  );

/** The kinds of a queue's workers. */
export async function readKinds(ctx: Context, queue: QueueRef): Promise<Kind[]> {
  const kinds = await readPoolKinds(ctx.table, queue);
  ctx.memory.kinds.set(queueId(queue), { readAt: ctx.now(), kinds });
  return kinds;
}

/** The workers in these kinds' rosters, up to `limit` of each. */
export async function readRosters(ctx: Context, kinds: readonly Kind[], limit?: number): Promise<Profile[]> {
  return (await inParallel(kinds, (kind) => rosterList.read(ctx.table, kind, { limit }))).flat();
}

/** Every worker registered for a queue, live or not. A read that fails throws: it is never taken for an empty pool. */
export async function readPool(ctx: Context, queue: QueueRef): Promise<Worker[]> {
  return readByIds(ctx, await readRosters(ctx, await readKinds(ctx, queue)));
}

/** Reads rosters, in growing pages, until `count` workers pass `wanted`. Gives all the workers that it read. */
export async function readUntil(
  ctx: Context,
  kinds: readonly Kind[],
  node: string | undefined,
  wanted: (worker: Worker) => boolean,
  count = 1,
): Promise<Worker[]> {
  const workers: Worker[] = [];
  for (const kind of kinds) {
    let after: Profile | undefined;
    let limit = Math.min(LARGEST_PAGE, count);
    do {
      const page = await rosterList.read(ctx.table, kind, { node, after, limit });
      workers.push(...(await readByIds(ctx, page)));
      if (workers.filter(wanted).length >= count) return workers;
      after = page[limit - 1];
      limit = Math.min(LARGEST_PAGE, limit * 8);
    } while (after);
  }
  return workers;
}

/** At least `count` live workers that serve an address and pass `wanted`, or all that there are. */
export async function findLive(
  ctx: Context,
  address: AddressRef,
  count: number,
  wanted: (worker: Worker) => boolean = () => true,
): Promise<Worker[]> {
  const kinds = offering(await readKinds(ctx, address), address);
  const passes = (worker: Worker) => isLive(worker, ctx.now()) && wanted(worker);
  const found: Worker[] = [];
  for (const some of batches(kinds, KINDS_AT_ONCE)) {
    const read = await inParallel(some, (kind) => readUntil(ctx, [kind], address.node, passes, count - found.length));
    found.push(...read.flat().filter(passes));
    if (found.length >= count) break;
  }
  return found;
}

/** Enough of the workers in good standing to tell whether tasks that avoid up to `avoided` of them have another. */
export async function findAlternatives(ctx: Context, address: AddressRef, avoided: number): Promise<Alternatives> {
  const workers = await findLive(ctx, address, avoided + 1, (worker) => isInGoodStanding(worker, address));
  return { ids: workers.map(({ id }) => id), more: workers.length > avoided };
}
