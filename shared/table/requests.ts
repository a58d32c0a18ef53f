import {
  type AttributeValue,
  BatchGetItemCommand,
  BatchWriteItemCommand,
  DeleteItemCommand,
  GetItemCommand,
  PutItemCommand,
  QueryCommand,
  type QueryCommandInput,
  UpdateItemCommand,
  type UpdateItemCommandInput,
  type WriteRequest,
} from "@aws-sdk/client-dynamodb";
import { inParallel } from "../parallel.ts";
import type { Platform } from "../platform.ts";
import { batches } from "../protocol/batches.ts";
import { type Key, keyId } from "./keys.ts";

export type Item = Record<string, AttributeValue>;

export const text = (S: string): AttributeValue => ({ S });
export const numeric = (value: number): AttributeValue => ({ N: String(value) });
export const keyItem = ({ pk, sk }: Key): Item => ({ pk: text(pk), sk: text(sk) });
export const keyOf = (item: Item): Key => ({ pk: item.pk?.S ?? "", sk: item.sk?.S ?? "" });

type Condition = Pick<UpdateItemCommandInput, "ConditionExpression" | "ExpressionAttributeValues">;

const BATCH_ATTEMPTS = 8;
/** How far the latest call moves the running average. */
const PACE_WEIGHT = 0.25;

/** Undefined where the write's condition failed. */
async function unlessRefused<Output>(write: Promise<Output>): Promise<Output | undefined> {
  try {
    return await write;
  } catch (error) {
    if (error instanceof Error && error.name === "ConditionalCheckFailedException") return undefined;
    throw error;
  }
}

/** DynamoDB's calls, made whole: reads are consistent, pages are followed, and unprocessed items are sent again. */
export class Requests {
  readonly #platform: Platform;
  readonly #name: string;
  /** How long a call has been taking lately, in milliseconds. It is 0 until the first has ended. */
  paceMs = 0;

  constructor(platform: Platform) {
    this.#platform = platform;
    this.#name = platform.resources.tableName;
  }

  async get(key: Key): Promise<Item | undefined> {
    const command = new GetItemCommand({ TableName: this.#name, Key: keyItem(key), ConsistentRead: true });
    return (await this.#timed(this.#platform.dynamodb.send(command))).Item;
  }

  /** In the order asked. A key may be asked for twice. */
  async getMany(keys: readonly Key[]): Promise<(Item | undefined)[]> {
    if (keys.length === 1 && keys[0]) return [await this.get(keys[0])];
    const found = new Map<string, Item>();
    const distinct = [...new Map(keys.map((key) => [keyId(key), keyItem(key)])).values()];
    await this.#inBatches(distinct, 100, async (Keys) => {
      const command = new BatchGetItemCommand({ RequestItems: { [this.#name]: { Keys, ConsistentRead: true } } });
      const { Responses, UnprocessedKeys } = await this.#timed(this.#platform.dynamodb.send(command));
      for (const item of Responses?.[this.#name] ?? []) found.set(keyId(keyOf(item)), item);
      return UnprocessedKeys?.[this.#name]?.Keys ?? [];
    });
    return keys.map((key) => found.get(keyId(key)));
  }

  /** Fewer than `limit` items means that there are no more. */
  async query(input: Omit<QueryCommandInput, "TableName" | "Limit">, limit = Number.POSITIVE_INFINITY) {
    const items: Item[] = [];
    let from: Item | undefined;
    do {
      const command = new QueryCommand({
        ...input,
        TableName: this.#name,
        ConsistentRead: input.IndexName === undefined,
        Limit: Number.isFinite(limit) ? limit - items.length : undefined,
        ExclusiveStartKey: from,
      });
      const page = await this.#timed(this.#platform.dynamodb.send(command));
      for (const item of page.Items ?? []) items.push(item);
      from = page.LastEvaluatedKey;
    } while (from && items.length < limit);
    return items;
  }

  /** False where the condition failed. */
  async put(item: Item, condition: Condition = {}): Promise<boolean> {
    const command = new PutItemCommand({ TableName: this.#name, Item: item, ...condition });
    return (await unlessRefused(this.#timed(this.#platform.dynamodb.send(command)))) !== undefined;
  }

  /** The attributes asked for, or undefined where the condition failed. */
  async update(key: Key, input: Omit<UpdateItemCommandInput, "TableName" | "Key">): Promise<Item | undefined> {
    const command = new UpdateItemCommand({ TableName: this.#name, Key: keyItem(key), ...input });
    const output = await unlessRefused(this.#timed(this.#platform.dynamodb.send(command)));
    return output && (output.Attributes ?? {});
  }

  /** False where the condition failed. */
  async remove(key: Key, condition: Condition = {}): Promise<boolean> {
    const command = new DeleteItemCommand({ TableName: this.#name, Key: keyItem(key), ...condition });
    return (await unlessRefused(this.#timed(this.#platform.dynamodb.send(command)))) !== undefined;
  }

  async putAll(items: readonly Item[]): Promise<void> {
    await this.#write(items.map((Item) => ({ PutRequest: { Item } })));
  }

  async removeAll(keys: readonly Key[]): Promise<void> {
    const distinct = new Map(keys.map((key) => [keyId(key), { DeleteRequest: { Key: keyItem(key) } }]));
    await this.#write([...distinct.values()]);
  }

  async #timed<Output>(call: Promise<Output>): Promise<Output> {
    const { clock } = this.#platform;
    const sentAt = clock.now();
    try {
      return await call;
    } finally {
      const tookMs = clock.now() - sentAt;
      this.paceMs = this.paceMs === 0 ? tookMs : this.paceMs + (tookMs - this.paceMs) * PACE_WEIGHT;
    }
  }

  #write(writes: WriteRequest[]): Promise<void> {
    return this.#inBatches(writes, 25, async (batch) => {
      const command = new BatchWriteItemCommand({ RequestItems: { [this.#name]: batch } });
      return (await this.#timed(this.#platform.dynamodb.send(command))).UnprocessedItems?.[this.#name] ?? [];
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
