import * as z from "zod";
import { together } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import { sumOf } from "../../protocol/collections.ts";
import type { Appended } from "../../protocol/sequences.ts";
import { joinKey, type Key, sortable } from "../../table/keys.ts";
import { type ItemType, LAST, type Table } from "../../table/table.ts";
import { type Batch, batchSchema, type Staged, stagedSchema } from "./progress.rules.ts";
import type { IncarnationRef } from "./sequence.rules.ts";

/** Starting an item reads its whole chunk, which at this size costs two read units. */
const CHUNK_BYTES = 7000;
const BATCHES_PER_COLLECTION = 200;
const ITEMS_PER_PURGE = 250;

const CHUNK: ItemType<unknown[]> = { schema: z.array(z.unknown()) };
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

/** Stores an append's inputs, given as JSON text. They have no indexes yet. */
export async function stageInputs(table: Table, begun: Omit<AppendAttempt, "ends">, texts: string[]) {
  const chunks = batches(texts, texts.length, { bytes: CHUNK_BYTES, of: (text) => Buffer.byteLength(text) + 1 });
  const ends = chunks.map((_, at) => sumOf(chunks.slice(0, at + 1), (chunk) => chunk.length));
  const staged: AppendAttempt = { ...begun, ends };
  await table.put(APPEND_ATTEMPT, attemptKey(staged), staged);
  const entries = chunkKeys(staged, staged).map((key, at) => ({ key, doc: JSON.parse(`[${chunks[at]}]`) }));
  await table.putAll(CHUNK, entries);
  return staged;
}

export function discardInputs(table: Table, staged: AppendAttempt): Promise<void> {
  return table.removeAll(chunkKeys(staged, staged));
}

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

/**
 * The inputs of ascending indexes. One that `advance` made has none.
 * Throws where a chunk is gone, which means that the sequence has moved on since it was read.
 */
export async function loadInputs(table: Table, sequence: IncarnationRef, indexes: number[]): Promise<unknown[]> {
  const [from = 0, to = from] = [indexes[0], indexes.at(-1)];
  const span = { from: batchSk(from), to: joinKey("B", LAST), limit: to - from + 1 };
  const filed = (await table.query(BATCH, partition(sequence), span)).map(({ doc }) => doc);
  const locations = indexes.map((index) => {
    const batch = filed.find(({ first, last }) => first <= index && index <= last);
    if (!batch) return undefined;
    const chunk = batch.ends.findIndex((end) => index - batch.first < end);
    const [key] = chunkKeys(sequence, { staging: batch.staging, ends: batch.ends.slice(chunk, chunk + 1) });
    return key && { key, offset: index - batch.first - (batch.ends[chunk - 1] ?? 0) };
  });
  const keys = locations.flatMap((location) => (location ? [location.key] : []));
  const chunks = new Map((await table.getMany(CHUNK, keys)).map((chunk) => [chunk?.key.sk, chunk?.doc]));
  return locations.map((location) => {
    if (location && !chunks.has(location.key.sk))
      throw new Error("a sequence's inputs were removed while they were being read");
    return location && chunks.get(location.key.sk)?.[location.offset];
  });
}

/** Removes some of the appends that lie wholly at or below `checkpoint`. True once none is left. */
export async function collectInputs(table: Table, sequence: IncarnationRef, checkpoint: number): Promise<boolean> {
  const span = { from: batchSk(0), to: batchSk(checkpoint), limit: BATCHES_PER_COLLECTION };
  const done = await table.query(BATCH, partition(sequence), span);
  await table.removeAll(done.flatMap(({ doc }) => [...chunkKeys(sequence, doc), filedKey(sequence, doc)]));
  await table.removeAll(done.map(({ key }) => key));
  return done.length < BATCHES_PER_COLLECTION;
}

/** Removes some of what a deleted sequence stored. True once nothing is left. */
export async function purgeInputs(table: Table, sequence: IncarnationRef): Promise<boolean> {
  const rows = await table.query({ schema: z.unknown() }, partition(sequence), { limit: ITEMS_PER_PURGE });
  await table.removeAll(rows.map(({ key }) => key));
  return rows.length < ITEMS_PER_PURGE;
}
