import { createRequire } from "node:module";
import { Readable } from "node:stream";
import { type Item, itemViolation } from "./dynamodb-limits.ts";

export type Callback<Value = unknown> = (error?: unknown, value?: Value) => void;

type Write = { type: "put"; key: string; value: unknown } | { type: "del"; key: string };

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
}

/** Loads a part of dynalite, which has no types. Its version is pinned, because these parts are not its public API. */
export const dynalitePart = <Part>(path: string): Part => createRequire(import.meta.url)(`dynalite/${path}`);

/** Opens dynalite's storage in a folder, or in memory. */
export async function openStore(path?: string): Promise<Store> {
  const store = dynalitePart<{ create(options: object): Store }>("db").create({ path, createTableMs: 0 });
  const { db } = store;
  await db.open();
  writeAtomically(db);
  db.get = (key, done) => done(null, db.getSync(key));
  // dynalite's own stream never closes its iterator, which leaks memory with every query.
  db.createValueStream = (range) => Readable.from(values(db, range));
  return store;
}

/**
 * dynalite writes an item's index entries and then the item, so a kill between them would hide the item from an
 * index for good. Here the entries are held back and acknowledged at once, which brings the item's own write in the
 * same tick, and all go to disk in one batch.
 */
function writeAtomically(db: Level): void {
  const held: Write[] = [];
  const write = (change: Write, done: Callback) => {
    held.push(change);
    if (change.key.startsWith("index-")) return done();
    const writes = held.splice(0);
    const message = change.type === "put" && change.key.startsWith("item-") && itemViolation(change.value as Item);
    if (message) return done({ statusCode: 400, body: { __type: "ValidationException", message } });
    db.batch(writes).then(() => done(), done);
  };
  db.put = (key, value, done) => write({ type: "put", key, value }, done);
  db.del = (key, done) => write({ type: "del", key }, done);
}

async function* values(db: Level, range: object): AsyncGenerator<unknown> {
  const iterator = db.values(range);
  try {
    for (let page = await iterator.nextv(256); page.length > 0; page = await iterator.nextv(256)) yield* page;
  } finally {
    await iterator.close();
  }
}
