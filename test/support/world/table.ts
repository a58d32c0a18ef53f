import type { AttributeValue } from "@aws-sdk/client-dynamodb";
import { compareKeysByBytes, dynalitePart } from "../../../infra/local/dynalite-store.ts";
import { expressionViolation, type Item, itemViolation } from "../../../infra/local/dynamodb-limits.ts";
import { TABLE_LAYOUT } from "../../../shared/table/layout.ts";
import { type Call, Refusal, type Reply } from "./call.ts";
import type { Conditions } from "./conditions.ts";
import type { Dice } from "./dice.ts";
import { cacheExpressions } from "./expression-cache.ts";
import { OrderedStore } from "./ordered-store.ts";
import type { Timeline, Timer } from "./timeline.ts";

const dynalite = { db: dynalitePart("db"), validations: dynalitePart("validations") };
cacheExpressions();
compareKeysByBytes();

/** No scans and no transactions: the product must not use them. */
const OPERATIONS = new Map(
  ["GetItem", "PutItem", "UpdateItem", "DeleteItem", "Query", "BatchGetItem", "BatchWriteItem"].map((operation) => {
    const file = dynalite.validations.toLowerFirst(operation);
    return [operation, { act: dynalitePart(`actions/${file}`), ...dynalitePart(`validations/${file}`) }];
  }),
);

export type Watcher = (before: Item | undefined, after: Item | undefined, call: Call | undefined) => void;

const keySchema = ({ partitionKey, sortKey }) => [
  { AttributeName: partitionKey.name, KeyType: "HASH" },
  { AttributeName: sortKey.name, KeyType: "RANGE" },
];

const DEFINITION = {
  KeySchema: keySchema(TABLE_LAYOUT),
  AttributeDefinitions: [TABLE_LAYOUT, ...Object.values(TABLE_LAYOUT.indexes)]
    .flatMap(({ partitionKey, sortKey }) => [partitionKey, sortKey])
    .map(({ name, type }) => ({ AttributeName: name, AttributeType: type })),
  GlobalSecondaryIndexes: Object.entries(TABLE_LAYOUT.indexes).map(([name, index]) => ({
    IndexName: name,
    KeySchema: keySchema(index),
    Projection: { ProjectionType: "KEYS_ONLY" },
  })),
};

/** DynamoDB: dynalite's validation and actions on storage in memory, with lagging indexes, TTL and partial answers. */
export class Table {
  /** Told of every change, at the instant that it is made. `call` is undefined for TTL and `load`. */
  readonly watchers = new Set<Watcher>();
  readonly #items = new OrderedStore<Item>((key, item) => this.#write(key, item));
  readonly #indexes = new Map<string, OrderedStore<Item>>();
  readonly #expiries = new Map<string, Timer>();
  /** dynalite changes the indexes first; they wait here until the item is known to be valid. */
  readonly #indexWrites: (() => void)[] = [];
  readonly #store;
  #serving: Call | undefined;

  constructor(
    readonly name: string,
    private readonly timeline: Timeline,
    private readonly conditions: Conditions,
    private readonly dice: Dice,
  ) {
    for (const index of Object.keys(TABLE_LAYOUT.indexes)) this.#indexes.set(index, this.#laggingIndex());
    const table = { ...DEFINITION, TableName: name };
    this.#store = {
      options: { maxItemSize: dynalite.db.MAX_SIZE },
      getItemDb: () => this.#items,
      getIndexDb: (_kind: string, _table: string, index: string) => this.#indexes.get(index),
      getTable(wanted: string, done) {
        if (wanted !== name) throw new Refusal("ResourceNotFoundException", "Requested resource not found");
        done(null, table);
      },
    };
  }

  /** Every item in DynamoDB's JSON, in key order. */
  dump(): Item[] {
    const key = (item: Item) => `${item.pk.S}\0${item.sk.S}`;
    const items = [...this.#items.values.values()].sort((a, b) => (key(a) < key(b) ? -1 : 1));
    return JSON.parse(JSON.stringify(items));
  }

  /** Every item as plain values, in key order. */
  items() {
    return this.dump().map(plain);
  }

  item(key: Item): Item | undefined {
    return this.#items.values.get(dynalite.db.createKey(key, DEFINITION));
  }

  load(items: Item[]): void {
    for (const Item of items) this.#perform("PutItem", { TableName: this.name, Item });
  }

  serve(call: Call): Reply {
    this.#serving = call;
    try {
      const { operation, request } = call;
      const result =
        call.fault === "partial" ? this.#performPart(operation, request) : this.#perform(operation, request);
      return { status: 200, body: JSON.stringify(result) };
    } finally {
      this.#serving = undefined;
    }
  }

  #perform(operation: string, request) {
    const known = OPERATIONS.get(operation);
    if (!known) throw new Error(`The test world's DynamoDB has no ${operation}.`);
    const violation = expressionViolation(request);
    if (violation) throw new Refusal("ValidationException", violation);
    let outcome = { error: undefined, result: undefined };
    try {
      const data = dynalite.validations.checkTypes(request, known.types);
      dynalite.validations.checkValidations(data, known.types, known.custom, this.#store);
      known.act(this.#store, data, (error, result) => {
        outcome = { error, result };
      });
      if (operation === "Query") (this.#indexes.get(data.IndexName) ?? this.#items).flush();
    } catch (error) {
      outcome.error = error;
    }
    const { error, result } = outcome;
    if (error?.body) throw new Refusal(error.body.__type.split("#")[1], error.body.message ?? error.body.Message);
    if (error) throw error;
    // dynalite shuffles these with Math.random.
    if (operation === "BatchGetItem") this.#shuffle(result.Responses[this.name]);
    return result;
  }

  #shuffle(items: Item[]): void {
    items.sort((a, b) => (a.pk?.S + a.sk?.S < b.pk?.S + b.sk?.S ? -1 : 1));
    for (let index = items.length - 1; index > 0; index--) {
      const other = this.dice.between(0, index);
      [items[index], items[other]] = [items[other], items[index]];
    }
  }

  #performPart(operation: string, request) {
    if (operation === "Query") {
      const from = request.ExclusiveStartKey;
      if (from && this.dice.chance(0.5)) return { Items: [], Count: 0, ScannedCount: 0, LastEvaluatedKey: from };
      return this.#perform(operation, { ...request, Limit: this.dice.between(1, Math.min(3, request.Limit ?? 3)) });
    }
    const batch = request.RequestItems?.[this.name];
    const entries = batch?.Keys ?? batch;
    if (!(entries?.length > 1)) return this.#perform(operation, request);
    // DynamoDB does at least one entry, or else throttles the whole call.
    const done = this.dice.between(0, entries.length - 1);
    const left = new Set(entries.filter((_: unknown, index: number) => index !== done && this.dice.chance(0.6)));
    const part = (isLeft: boolean) => {
      const chosen = entries.filter((entry: unknown) => left.has(entry) === isLeft);
      return chosen.length === 0 ? {} : { [this.name]: batch.Keys ? { ...batch, Keys: chosen } : chosen };
    };
    const result = this.#perform(operation, { ...request, RequestItems: part(false) });
    return { ...result, [batch.Keys ? "UnprocessedKeys" : "UnprocessedItems"]: part(true) };
  }

  #write(key: string, item: Item | undefined): void {
    const indexWrites = this.#indexWrites.splice(0);
    const violation = item && itemViolation(item);
    if (violation) throw new Refusal("ValidationException", violation);
    for (const write of indexWrites) write();
    const before = this.#items.values.get(key);
    if (!before && !item) return;
    this.#items.set(key, item);
    const ttl = item?.[TABLE_LAYOUT.timeToLive]?.N;
    if (ttl !== before?.[TABLE_LAYOUT.timeToLive]?.N) {
      this.#expiries.get(key)?.cancel();
      if (item && ttl !== undefined) {
        const reap = () => this.#perform("DeleteItem", { TableName: this.name, Key: { pk: item.pk, sk: item.sk } });
        const wait = Math.max(0, (Number(ttl) + 1) * 1000 - this.timeline.now) + this.conditions.ttlLag();
        this.#expiries.set(key, this.timeline.after(wait, reap));
      }
    }
    for (const watch of this.watchers) watch(before, item, this.#serving);
  }

  /** Changes to one entry keep their order; different entries overtake each other. */
  #laggingIndex(): OrderedStore<Item> {
    const pending = new Map<string, number>();
    const write = (key: string, entry: Item | undefined) => {
      const lag = this.conditions.indexLag();
      if (lag === 0 && !pending.has(key)) return index.set(key, entry);
      const at = Math.max(this.timeline.now + lag, (pending.get(key) ?? 0) + 1);
      pending.set(key, at);
      this.timeline.after(at - this.timeline.now, () => {
        if (pending.get(key) === at) pending.delete(key);
        index.set(key, entry);
      });
    };
    const index = new OrderedStore<Item>((key, entry) => this.#indexWrites.push(() => write(key, entry)));
    return index;
  }
}

/** An item without DynamoDB's type tags. */
export function plain(item: Item) {
  const value = (attribute: AttributeValue) => {
    if (attribute.N !== undefined) return Number(attribute.N);
    if (attribute.M) return plain(attribute.M);
    if (attribute.L) return attribute.L.map(value);
    return attribute.NULL ? null : Object.values(attribute)[0];
  };
  return Object.fromEntries(Object.entries(item).map(([name, attribute]) => [name, value(attribute)]));
}
