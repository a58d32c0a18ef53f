// Each affinity key has a list of the workers that are warm for it, so that finding them reads no more in a larger pool.
// The list is a hint. A worker's own item says what it is warm for.

import * as z from "zod";
import type { Context } from "../context.ts";
import { inParallel, together } from "../parallel.ts";
import { groupBy, present, rotated } from "../protocol/collections.ts";
import { joinKey, type Key } from "../table/keys.ts";
import type { ItemType } from "../table/table.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { readReadableWorkers } from "./readable.ts";
import { afterKeys, keysIn, WARM_FOR_MS } from "./warmth.rules.ts";
import type { Worker } from "./worker.rules.ts";
import { saveWarmth } from "./worker.store.ts";

const ENTRY: ItemType<{ at: number }> = {
  schema: z.object({ at: z.number() }),
  expiresAt: ({ at }) => at + WARM_FOR_MS,
};

/** A worker is in the list of each of its queues, so that the workers of other queues never crowd a list. */
export const warmList = ({ namespace, queue }: QueueRef, key: string): string => joinKey("WK", namespace, queue, key);

const entriesOf = ({ id, namespace, queues }: Worker, key: string): Key[] =>
  queues.map((queue) => ({ pk: warmList({ namespace, queue }, key), sk: id }));

const MOST_LISTED = 128;
/** Where more workers are warm for a key, this many are taken at random. */
const MOST_READ = 16;

/** Some of the workers of a queue that are warm for a key. Entries that are out of date are removed on the way. */
export async function readWarmWorkers(ctx: Context, queue: QueueRef, key: string): Promise<Worker[]> {
  const entries = await ctx.table.query(ENTRY, warmList(queue, key), { limit: MOST_LISTED });
  const sample = rotated(entries, Math.floor(ctx.random() * entries.length)).slice(0, MOST_READ);
  const { workers } = await readReadableWorkers(
    ctx,
    sample.map((entry) => entry.key.sk),
  );
  const warm = workers.filter((worker) => keysIn(worker.warm, ctx.now()).includes(key));
  const outdated = sample.map((entry) => entry.key).filter(({ sk }) => !warm.some(({ id }) => id === sk));
  await ctx.attempt("tidy a list of warm workers", () => ctx.table.removeAll(outdated));
  return warm;
}

/** The worker's item comes first, since a reader removes any entry that the item does not bear out. */
async function warmUp(ctx: Context, worker: Worker, given: readonly string[]): Promise<void> {
  const warmth = afterKeys(worker.warm, given, ctx.now(), worker.warmKeys);
  if (JSON.stringify(warmth) === JSON.stringify(worker.warm)) return;
  await saveWarmth(ctx.table, worker.id, warmth);

  const [before, after] = [new Map(worker.warm), new Map(warmth)];
  const renewed = warmth.filter(([key, at]) => before.get(key) !== at);
  const added = renewed.flatMap(([key, at]) => entriesOf(worker, key).map((entry) => ({ key: entry, doc: { at } })));
  const removed = [...before.keys()].filter((key) => !after.has(key)).flatMap((key) => entriesOf(worker, key));
  for (const { pk } of removed) ctx.memory.busyWarm.delete(pk);
  await together(ctx.table.putAll(ENTRY, added), ctx.table.removeAll(removed));
}

/** Notes that some of these workers have been given tasks with affinity keys. */
export async function noteWarmth(
  ctx: Context,
  workers: readonly Worker[],
  started: readonly { worker: { id: string }; pointer: { wish?: { key: string } } }[],
): Promise<void> {
  await inParallel(
    groupBy(started, ({ worker }) => worker.id),
    async (starts) => {
      const worker = workers.find(({ id }) => id === starts[0].worker.id);
      const keys = starts.map(({ pointer }) => pointer.wish?.key).filter(present);
      if (worker && keys.length > 0) await warmUp(ctx, worker, keys);
    },
  );
}
