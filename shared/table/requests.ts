import {
  BatchGetItemCommand,
  BatchWriteItemCommand,
  DeleteItemCommand,
  GetItemCommand,
  PutItemCommand,
  QueryCommand,
  UpdateItemCommand,
  type WriteRequest,
} from "@aws-sdk/client-dynamodb";
import { inParallel } from "../parallel.ts";
import type { Platform } from "../platform.ts";
import { batches } from "../protocol/batches.ts";
import { present } from "../protocol/collections.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import type { Clauses, Item, Update } from "./expression.ts";
import { conditionFields, keyConditionFields, text, updateFields } from "./expression.ts";
import { type Key, keyId } from "./keys.ts";
import { isThrottle } from "./throttling.ts";

export const keyItem = ({ pk, sk }: Key): Item => ({ pk: text(pk), sk: text(sk) });
export const keyOf = (item: Item): Key => ({ pk: item.pk?.S ?? "", sk: item.sk?.S ?? "" });

interface Query {
  index?: "due" | "list";
  /** The conditions on the partition key and the sort key. */
  keys: Clauses;
  descending?: boolean;
  limit?: number;
  /** Ends the query between two of DynamoDB's pages, each of which has up to a megabyte. */
  enough?(items: readonly Item[]): boolean;
}

type Send<Output> = (client: Platform["dynamodb"]) => Promise<Output>;

const BATCH_ATTEMPTS = 8;
/** The longest wait before each further attempt at a call that was throttled. */
const THROTTLE_WAITS_MS = [250, 500, 1000, 2000, 2000];
/** How far the latest call moves the running average. */
const PACE_WEIGHT = 0.25;

const isOfEarlierFormat = (item: Item | undefined) => Number(item?.v?.N) < FORMAT_VERSION;

/**
 * DynamoDB's calls, made whole: reads are consistent, pages are followed, throttled calls and unprocessed items are
 * sent again, and items of earlier formats are upgraded.
 */
export class Requests {
  readonly #platform: Platform;
  readonly #name: string;
  readonly #upgrade: (item: Item) => Promise<Item | undefined>;
  /** How long a call has been taking lately, in milliseconds. It is 0 until the first has ended. */
  paceMs = 0;
  #throttles = 0;
  #writes = 0;

  constructor(platform: Platform, upgrade: (item: Item) => Promise<Item | undefined>) {
    this.#upgrade = upgrade;
    this.#platform = platform;
    this.#name = platform.resources.tableName;
  }

  /** Whether any call has been throttled, even one that then got through. */
  get wasThrottled(): boolean {
    return this.#throttles > 0;
  }

  /** Whether there have been more throttles than writes, which shows that it is not just one busy key or moment. */
  get isStarved(): boolean {
    return this.#throttles > this.#writes;
  }

  async get(key: Key): Promise<Item | undefined> {
    const command = new GetItemCommand({ TableName: this.#name, Key: keyItem(key), ConsistentRead: true });
    const { Item } = await this.#call((client) => client.send(command));
    return this.#inPresentFormat(Item);
  }

  /** In the order asked. A key may be asked for twice. */
  async getMany(keys: readonly Key[]): Promise<(Item | undefined)[]> {
    if (keys.length === 1 && keys[0]) return [await this.get(keys[0])];
    const found = new Map<string, Item>();
    const distinct = [...new Map(keys.map((key) => [keyId(key), keyItem(key)])).values()];
    await this.#inBatches(distinct, 100, async (Keys) => {
      const command = new BatchGetItemCommand({ RequestItems: { [this.#name]: { Keys, ConsistentRead: true } } });
      const { Responses, UnprocessedKeys } = await this.#call((client) => client.send(command));
      for (const item of Responses?.[this.#name] ?? []) found.set(keyId(keyOf(item)), item);
      return UnprocessedKeys?.[this.#name]?.Keys ?? [];
    });
    const items = keys.map((key) => found.get(keyId(key)));
    return items.some(isOfEarlierFormat) ? inParallel(items, (item) => this.#inPresentFormat(item)) : items;
  }

  /** Without `enough`, fewer than `limit` items means that there are no more. */
  async query({ index, keys, descending = false, limit = Number.POSITIVE_INFINITY, enough }: Query): Promise<Item[]> {
    const items: Item[] = [];
    let from: Item | undefined;
    do {
      const command = new QueryCommand({
        TableName: this.#name,
        IndexName: index,
        ...keyConditionFields(keys),
        ScanIndexForward: !descending,
        ConsistentRead: index === undefined,
        Limit: Number.isFinite(limit) ? limit - items.length : undefined,
        ExclusiveStartKey: from,
      });
      const page = await this.#call((client) => client.send(command));
      for (const item of page.Items ?? []) items.push(item);
      from = page.LastEvaluatedKey;
    } while (from && items.length < limit && !enough?.(items));
    if (!items.some(isOfEarlierFormat)) return items;

    // Several items of an earlier format may have become one.
    const upgraded = await inParallel(items, (item) => this.#inPresentFormat(item));
    return [...new Map(upgraded.filter(present).map((item) => [keyId(keyOf(item)), item])).values()];
  }

  /** False where the condition failed. */
  async put(item: Item, when: Clauses = []): Promise<boolean> {
    const command = new PutItemCommand({ TableName: this.#name, Item: item, ...conditionFields(when) });
    return (await this.#unlessRefused((client) => client.send(command))) !== undefined;
  }

  /** The item that the update asks for, or undefined where the condition failed. */
  async update(key: Key, update: Update): Promise<Item | undefined> {
    const command = new UpdateItemCommand({ TableName: this.#name, Key: keyItem(key), ...updateFields(update) });
    const output = await this.#unlessRefused((client) => client.send(command));
    return output && (output.Attributes ?? {});
  }

  /** False where the condition failed. */
  async remove(key: Key, when: Clauses = []): Promise<boolean> {
    const command = new DeleteItemCommand({ TableName: this.#name, Key: keyItem(key), ...conditionFields(when) });
    return (await this.#unlessRefused((client) => client.send(command))) !== undefined;
  }

  async putAll(items: readonly Item[]): Promise<void> {
    await this.#write(items.map((Item) => ({ PutRequest: { Item } })));
  }

  async removeAll(keys: readonly Key[]): Promise<void> {
    const distinct = new Map(keys.map((key) => [keyId(key), { DeleteRequest: { Key: keyItem(key) } }]));
    await this.#write([...distinct.values()]);
  }

  async #inPresentFormat(item: Item | undefined): Promise<Item | undefined> {
    return item && isOfEarlierFormat(item) ? this.#upgrade(item) : item;
  }

  /** Undefined where the write's condition failed. */
  async #unlessRefused<Output>(write: Send<Output>): Promise<Output | undefined> {
    try {
      const output = await this.#call(write);
      this.#writes++;
      return output;
    } catch (error) {
      if (error instanceof Error && error.name === "ConditionalCheckFailedException") return undefined;
      throw error;
    }
  }

  async #call<Output>(send: Send<Output>): Promise<Output> {
    const { clock, random, dynamodb } = this.#platform;
    const sentAt = clock.now();
    try {
      for (let attempt = 0; ; attempt++) {
        try {
          return await send(dynamodb);
        } catch (error) {
          if (!isThrottle(error)) throw error;
          this.#throttles++;
          const waitMs = THROTTLE_WAITS_MS[attempt];
          if (waitMs === undefined) throw error;
          await clock.sleep(random() * waitMs);
        }
      }
    } finally {
      const tookMs = clock.now() - sentAt;
      this.paceMs = this.paceMs === 0 ? tookMs : this.paceMs + (tookMs - this.paceMs) * PACE_WEIGHT;
    }
  }

  #write(writes: WriteRequest[]): Promise<void> {
    return this.#inBatches(writes, 25, async (batch) => {
      const command = new BatchWriteItemCommand({ RequestItems: { [this.#name]: batch } });
      return (await this.#call((client) => client.send(command))).UnprocessedItems?.[this.#name] ?? [];
    });
  }

  /** `send` answers with what was left unprocessed. Only attempts that make no headway count against the limit. */
  async #inBatches<Entry>(entries: Entry[], size: number, send: (batch: Entry[]) => Promise<Entry[]>): Promise<void> {
    const { clock, random } = this.#platform;
    await inParallel(batches(entries, size), async (batch) => {
      let stalls = 0;
      for (let left: Entry[] = batch; ; ) {
        const unprocessed = await send(left);
        if (unprocessed.length === 0) return;
        if (unprocessed.length === left.length && ++stalls === BATCH_ATTEMPTS) {
          throw new Error(`DynamoDB left ${left.length} items of a batch unprocessed ${stalls} times`);
        }
        left = unprocessed;
        await clock.sleep(random() * 20 * 2 ** stalls);
      }
    });
  }
}
