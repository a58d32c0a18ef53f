import * as z from "zod";
import type { Context } from "../../context.ts";
import { inParallel, together } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import { present, sumOf } from "../../protocol/collections.ts";
import { objectIn } from "../../protocol/packing.ts";
import type { Appended } from "../../protocol/sequences.ts";
import { joinKey, type Key, sortable } from "../../table/keys.ts";
import { type ItemType, LAST, type Table } from "../../table/table.ts";
import { holdObjects, removeWithHolds } from "../../tasks/payloads.ts";
import { type Batch, batchSchema, type Staged, stagedSchema } from "./progress.rules.ts";
import type { IncarnationRef } from "./sequence.rules.ts";

/** Starting an item reads its whole chunk, which at this size costs two read units. */
const CHUNK_BYTES = 7000;
const BATCHES_PER_COLLECTION = 200;
const ITEMS_PER_PURGE = 250;

const chunkSchema = z.object({ inputs: z.array(z.unknown()), holds: z.array(z.string()).optional() });
const CHUNK: ItemType<z.output<typeof chunkSchema>> = { schema: chunkSchema };
const BATCH: ItemType<Batch> = { schema: batchSchema };

/** The answer to an append, for when it is sent again. It outlasts the inputs. */
const RECEIPT: ItemType<Appended & { expiresAt: number }> = {
  schema: z.object({ first: z.number(), last: z.number(), expiresAt: z.number() }),
  expiresAt: ({ expiresAt }) => expiresAt,
};

/** Says that staged inputs were given indexes, for as long as they are kept. */
const FILED: ItemType<true> = { schema: z.literal(true) };

const attempt = stagedSchema.extend({
  namespace: z.string(),
  name: z.string(),
  incarnation: z.string(),
  dueAt: z.number(),
});
export type AppendAttempt = z.output<typeof attempt>;

/** Leads to staged inputs until they are filed, so that those of an append that was given up can be removed. */
export const APPEND_ATTEMPT: ItemType<AppendAttempt> = { schema: attempt, dueAt: ({ dueAt }) => dueAt };

const partition = ({ namespace, name, incarnation }: IncarnationRef) => joinKey("SI", namespace, name, incarnation);
const batchSk = (last: number) => joinKey("B", sortable(last, 11));
const receiptKey = (sequence: IncarnationRef, id: string): Key => ({ pk: partition(sequence), sk: joinKey("R", id) });
const filedKey = (sequence: IncarnationRef, { staging }: Staged): Key => ({
  pk: partition(sequence),
  sk: joinKey("F", staging),
});
const attemptKey = ({ staging }: Staged): Key => ({ pk: joinKey("SA", staging), sk: "SA" });

function chunkKeys(sequence: IncarnationRef, { staging, ends }: Omit<Staged, "id">): Key[] {
  return ends.map((end) => ({ pk: partition(sequence), sk: joinKey("C", staging, end) }));
}

/** Stores an append's inputs, as they travel. They have no indexes yet. */
export async function stageInputs(ctx: Context, begun: Omit<AppendAttempt, "ends">, inputs: readonly unknown[]) {
  const size = { bytes: CHUNK_BYTES, of: (input: unknown) => Buffer.byteLength(JSON.stringify(input)) + 1 };
  const chunks = batches(inputs, inputs.length, size);
  const ends = chunks.map((_, at) => sumOf(chunks.slice(0, at + 1), (chunk) => chunk.length));
  const staged: AppendAttempt = { ...begun, ends, holdsObjects: inputs.some(objectIn) || undefined };
  await ctx.table.put(APPEND_ATTEMPT, attemptKey(staged), staged);
  const entries = await inParallel(chunkKeys(staged, staged), async (key, at) => {
    const some = chunks[at] ?? [];
    return { key, doc: { inputs: some, holds: await holdObjects(ctx, { ...key, namespace: begun.namespace }, some) } };
  });
  await ctx.table.putAll(CHUNK, entries);
  return staged;
}

/** Only the chunks of appends that have objects are read before they go. */
async function removeChunks(ctx: Context, sequence: IncarnationRef, appends: readonly Staged[], more: Key[] = []) {
  const holding = appends.filter(({ holdsObjects }) => holdsObjects).flatMap((one) => chunkKeys(sequence, one));
  await removeWithHolds(ctx, (await ctx.table.requests.getMany(holding)).filter(present));
  await ctx.table.removeAll([...appends.flatMap((one) => chunkKeys(sequence, one)), ...more]);
}

export const discardInputs = (ctx: Context, staged: AppendAttempt) => removeChunks(ctx, staged, [staged]);

/** Makes committed appends findable, by index, by id and by staging. */
export async function fileBatches(table: Table, sequence: IncarnationRef, committed: Batch[], expiresAt: number) {
  const pk = partition(sequence);
  const byIndex = committed.map((doc) => ({ key: { pk, sk: batchSk(doc.last) }, doc }));
  const byId = committed.map(({ id, first, last }) => ({
    key: receiptKey(sequence, id),
    doc: { first, last, expiresAt },
  }));
  const byStaging = committed.map((batch) => ({ key: filedKey(sequence, batch), doc: true as const }));
  await together(table.putAll(BATCH, byIndex), table.putAll(RECEIPT, byId), table.putAll(FILED, byStaging));
  await table.removeAll(committed.map(attemptKey));
}

export async function isFiled(table: Table, staged: AppendAttempt): Promise<boolean> {
  return (await table.get(FILED, filedKey(staged, staged))) !== undefined;
}

export async function readReceipt(table: Table, sequence: IncarnationRef, id: string): Promise<Appended | undefined> {
  return (await table.get(RECEIPT, receiptKey(sequence, id)))?.doc;
}

/** Where the inputs of ascending indexes are stored. */
async function locate(table: Table, sequence: IncarnationRef, indexes: number[]) {
  const [from = 0, to = from] = [indexes[0], indexes.at(-1)];
  const span = { from: batchSk(from), to: joinKey("B", LAST), limit: to - from + 1 };
  const filed = (await table.query(BATCH, partition(sequence), span)).map(({ doc }) => doc);
  return indexes.map((index) => {
    const batch = filed.find(({ first, last }) => first <= index && index <= last);
    if (!batch) return undefined;
    const chunk = batch.ends.findIndex((end) => index - batch.first < end);
    const [key] = chunkKeys(sequence, { staging: batch.staging, ends: batch.ends.slice(chunk, chunk + 1) });
    return key && { key, offset: index - batch.first - (batch.ends[chunk - 1] ?? 0) };
  });
}

/**
 * The inputs of ascending indexes. One that `advance` made has none.
 * Throws where a chunk is gone, which means that the sequence has moved on since it was read.
 */
export async function loadInputs(table: Table, sequence: IncarnationRef, indexes: number[]): Promise<unknown[]> {
  const locations = await locate(table, sequence, indexes);
  const keys = locations.flatMap((location) => (location ? [location.key] : []));
  const chunks = new Map((await table.getMany(CHUNK, keys)).map((chunk) => [chunk?.key.sk, chunk?.doc.inputs]));
  return locations.map((location) => {
    if (location && !chunks.has(location.key.sk))
      throw new Error("a sequence's inputs were removed while they were being read");
    return location && chunks.get(location.key.sk)?.[location.offset];
  });
}

/** Takes the input of an item that is done out of its chunk, which stays until the checkpoint has passed all its items. */
export async function eraseInput(ctx: Context, sequence: IncarnationRef, index: number): Promise<void> {
  const [location] = await locate(ctx.table, sequence, [index]);
  if (!location) return;
  const { key, offset } = location;
  await ctx.table.change(CHUNK, key, async (chunk) => {
    if (!chunk || chunk.inputs[offset] === null) return undefined;
    const inputs = chunk.inputs.with(offset, null);
    const holds = chunk.holds && (await holdObjects(ctx, { ...key, namespace: sequence.namespace }, inputs));
    await ctx.payloads.remove(chunk.holds?.filter((ref) => !holds?.includes(ref)) ?? []);
    return { inputs, holds };
  });
}

/** Removes some of the appends that lie wholly at or below `checkpoint`. True once none is left. */
export async function collectInputs(ctx: Context, sequence: IncarnationRef, checkpoint: number): Promise<boolean> {
  const span = { from: batchSk(0), to: batchSk(checkpoint), limit: BATCHES_PER_COLLECTION };
  const done = await ctx.table.query(BATCH, partition(sequence), span);
  const appends = done.map(({ doc }) => doc);
  const marks = appends.map((append) => filedKey(sequence, append));
  await removeChunks(ctx, sequence, appends, marks);
  await ctx.table.removeAll(done.map(({ key }) => key));
  return done.length < BATCHES_PER_COLLECTION;
}

/** Removes some of what a deleted sequence stored. True once nothing is left. */
export async function purgeInputs(ctx: Context, sequence: IncarnationRef): Promise<boolean> {
  const items = await ctx.table.queryItems(partition(sequence), { limit: ITEMS_PER_PURGE });
  await removeWithHolds(ctx, items);
  return items.length < ITEMS_PER_PURGE;
}
