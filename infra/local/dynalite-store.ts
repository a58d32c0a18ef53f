import { createRequire } from "node:module";
import { Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { type Item, itemViolation } from "./dynamodb-limits.ts";

export type Callback<Value = unknown> = (error?: unknown, value?: Value) => void;

type Write = { type: "put"; key: string; value: unknown } | { type: "del"; key: string; value?: undefined };

/** LevelDB, as dynalite wraps it. */
interface Level {
  open(): Promise<void>;
  close(): Promise<void>;
  getSync(key: string): unknown;
  values(range: object): { nextv(count: number): Promise<unknown[]>; close(): Promise<void> };
  batch(writes: Write[]): Promise<void>;
  get(key: string, done: Callback): void;
  put(key: string, value: unknown, done: Callback): void;
  del(key: string, done: Callback): void;
  createValueStream(range: object): Readable;
}

export interface Store {
  db: Level;
  getItemDb(table: string): { lock(key: string, locked: (release: (done: Callback) => Callback) => void): void };
  /** Resolves once every write so far is in LevelDB. Until then, nobody may be told of one. */
  saved(): Promise<void>;
}

/** Loads a part of dynalite, which has no types. Its version is pinned, because these parts are not its public API. */
export const dynalitePart = <Part>(path: string): Part => createRequire(import.meta.url)(`dynalite/${path}`);

type Operand = { S?: string } | undefined;
type Compare = (operator: string, value: Operand, others: Operand | Operand[]) => boolean;

/** DynamoDB orders text by its UTF-8 bytes. dynalite stores keys so, but checks their ranges by UTF-16 code units. */
export function compareKeysByBytes(): void {
  const db = dynalitePart<{ compare: Compare; compareByUnits?: Compare }>("db");
  db.compareByUnits ??= db.compare;
  const { compareByUnits } = db;
  const inBytes = (operand: Operand) => (operand?.S ? { S: Buffer.from(operand.S).toString("latin1") } : operand);
  db.compare = (operator, value, others) => compareByUnits(operator, inBytes(value), [others].flat().map(inBytes));
}

/** Opens dynalite's storage for one table, in a folder or in memory. */
export async function openStore(tableName: string, path?: string): Promise<Store> {
  compareKeysByBytes();
  const store = dynalitePart<{ create(options: object): Store }>("db").create({ path, createTableMs: 0 });
  const { db } = store;
  await db.open();
  store.saved = saveInBatches(db);
  // With reads and writes that answer at once, a change to an item cannot be interleaved.
  store.getItemDb(tableName).lock = (_key, locked) => locked((done) => done);
  // dynalite's own stream never closes its iterator, which leaks memory with every query.
  db.createValueStream = (range) => Readable.from(values(db, range));
  return store;
}

/**
 * Makes reads and writes answer at once, from memory, and saves the writes in atomic batches. Left to itself dynalite
 * writes an item's index entries and then the item, so that a kill between them hides the item from an index for good,
 * and it locks the item across both, so that a busy item falls ever further behind.
 */
function saveInBatches(db: Level): Store["saved"] {
  const unsaved = new Map<string, Write>();
  const tables = new Map<string, unknown>();
  /** They come just before their item's write, and are dropped if the item is refused. */
  const indexWrites: Write[] = [];

  const write = (change: Write, done: Callback) => {
    indexWrites.push(change);
    if (change.key.startsWith("index-")) return done();
    const writes = indexWrites.splice(0);
    const message = change.type === "put" && change.key.startsWith("item-") && itemViolation(change.value as Item);
    if (message) return done({ statusCode: 400, body: { __type: "ValidationException", message } });
    for (const one of writes) unsaved.set(one.key, one);
    tables.delete(change.key);
    done();
  };
  db.put = (key, value, done) => write({ type: "put", key, value }, done);
  db.del = (key, done) => write({ type: "del", key }, done);
  db.get = (key, done) => {
    const value = unsaved.has(key) ? unsaved.get(key)?.value : (tables.get(key) ?? db.getSync(key));
    if (value && key.startsWith("table~")) tables.set(key, value);
    done(null, value);
  };

  let latest: Promise<unknown> = Promise.resolve();
  let next: Promise<void> | undefined;
  async function save(before: Promise<unknown>): Promise<void> {
    await Promise.allSettled([before, setImmediate()]);
    next = undefined;
    const writes = [...unsaved.values()];
    await db.batch(writes);
    for (const one of writes) if (unsaved.get(one.key) === one) unsaved.delete(one.key);
  }
  return async () => {
    if (unsaved.size === 0) return;
    latest = next ??= save(latest);
    await next;
  };
}

async function* values(db: Level, range: object): AsyncGenerator<unknown> {
  const iterator = db.values(range);
  try {
    for (let page = await iterator.nextv(256); page.length > 0; page = await iterator.nextv(256)) yield* page;
  } finally {
    // The answer need not wait for another trip to LevelDB's thread.
    iterator.close().catch(() => {});
  }
}
