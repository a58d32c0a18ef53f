import type * as z from "zod";
import type { Platform } from "../platform.ts";
import { present } from "../protocol/collections.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { randomId } from "../protocol/ids.ts";
import { SECOND } from "../protocol/limits.ts";
import { quote } from "../protocol/text.ts";
import { FIRST_FORMAT, FORMAT_VERSION } from "../protocol/versions.ts";
import { dueAttributes, type Range, rangeOf } from "./due.ts";
import type { Key } from "./keys.ts";
import type { Outbox } from "./outbox.rules.ts";
import { type Item, keyItem, keyOf, numeric, Requests, text } from "./requests.ts";

/** One type of document: its schema, and what follows from its content. */
export interface ItemType<Doc> {
  schema: z.ZodType<Doc>;
  /** When it needs waking. Saving a new time sends the timer message. */
  dueAt?(doc: Doc): number | undefined;
  /** Its place in the `list` index. */
  listing?(doc: Doc, key: Key): { list: string; order: string } | undefined;
  /** When TTL may remove it. */
  expiresAt?(doc: Doc): number | undefined;
  /** The effects that it owes. An item that has any is also due when its outbox is. */
  outbox?(doc: Doc): Outbox | undefined;
  /** Set where format 1 held it in another shape. */
  format1?: Format1<Doc>;
}

export interface Format1<Doc> {
  /** Turns what was stored into the present shape. */
  read(stored: object): unknown;
  /** The document as format 1 held it, or undefined where that format cannot express it. */
  write(doc: Doc): object | undefined;
}

/** When an item needs waking, for itself or for its outbox. */
export function wakeTimeOf<Doc>(type: ItemType<Doc>, doc: Doc): number | undefined {
  const times = [type.dueAt?.(doc), type.outbox?.(doc)?.dueAt].filter(present);
  return times.length > 0 ? Math.min(...times) : undefined;
}

export interface Stored<Doc> {
  key: Key;
  doc: Doc;
  /** New with every write. */
  rev: string;
  /** Where it stands in the due index. */
  range?: Range;
}

/** What came of `Table.change`. */
export interface Changed<Doc> {
  /** The item as it now stands. */
  stored: Stored<Doc> | undefined;
  /** Whether this call wrote it, and if so, the document that it replaced. */
  changed: boolean;
  before?: Doc;
}

/** Answers undefined, or the same document, to leave an item alone. It may be shown its own earlier decision. */
export type Decide<Doc> = (doc: Doc | undefined) => Doc | undefined | Promise<Doc | undefined>;

export interface ChangeOptions<Doc> {
  /** The item as it was last seen, which saves the first read. */
  known?: { stored: Stored<Doc> | undefined };
  attempts?: number;
  /** Names the item in the error, where every attempt loses. */
  subject?: string;
}

/** A span of sort keys. Both bounds are inclusive. */
export interface Span {
  from?: string;
  to?: string;
  limit?: number;
  descending?: boolean;
}

/** Sorts after any character of a name. */
export const LAST = "\u{10ffff}";
export const withPrefix = (prefix: string): Span => ({ from: prefix, to: prefix + LAST });
/** The least sort key after `sk`, since no key holds a control character. */
export const after = (sk: string): string => `${sk}\u0001`;

/** Told of every change to an item's due time: `at` where it needs a timer message, undefined where it needs none. */
export type Arm = (key: Key, at: number | undefined) => void;

const CHANGE_ATTEMPTS = 12;

/**
 * Checks an item's format version, and parses the JSON in one of its attributes. The schema only checks the value, so
 * fields that a later release has added stay in it, and survive a rewrite.
 */
export function parseAttribute<Doc>(item: Item, attribute: string, { schema, format1 }: ItemType<Doc>): Doc {
  const refuse = (why: string, cause?: unknown) =>
    new TaskberthError("UNSUPPORTED_FORMAT", `The item ${quote(item.pk?.S)} ${quote(item.sk?.S)} ${why}.`, { cause });
  const version = Number(item.v?.N);
  if (version !== FIRST_FORMAT && version !== FORMAT_VERSION) {
    throw refuse(`has format version ${item.v?.N}, and this release reads up to ${FORMAT_VERSION}; deploy a newer one`);
  }
  try {
    const stored = JSON.parse(item[attribute]?.S ?? "");
    const value = version === FIRST_FORMAT && format1 ? format1.read(stored) : stored;
    schema.parse(value);
    return value;
  } catch (cause) {
    throw refuse(`has a damaged ${attribute}`, cause);
  }
}

export function decode<Doc>(type: ItemType<Doc>, item: Item): Stored<Doc> {
  const range = item.dk?.S === undefined ? undefined : item.dk.S.startsWith("near") ? "near" : "far";
  return { key: keyOf(item), doc: parseAttribute(item, "doc", type), rev: item.rev?.S ?? "", range };
}

export const contended = (what: string): TaskberthError =>
  new TaskberthError("UNAVAILABLE", `${what} is being changed by too many writers at once. Try again.`, {
    retryable: true,
  });

function keyCondition(partition: string, sort: string, value: string, { from, to, descending }: Span) {
  const bounds = from && to ? `BETWEEN :from AND :to` : from ? ">= :from" : to ? "<= :to" : undefined;
  return {
    KeyConditionExpression: `${partition} = :partition${bounds ? ` AND ${sort} ${bounds}` : ""}`,
    ExpressionAttributeValues: {
      ":partition": text(value),
      ...(from ? { ":from": text(from) } : {}),
      ...(to ? { ":to": text(to) } : {}),
    },
    ScanIndexForward: !descending,
  };
}

const isEmpty = ({ from, to }: Span) => from && to && Buffer.compare(Buffer.from(from), Buffer.from(to)) > 0;

/** The table as JSON documents, each replaced whole on condition that it has not changed. */
export class Table {
  readonly requests: Requests;
  readonly arm: Arm;
  readonly #platform: Platform;

  constructor(platform: Platform, arm: Arm) {
    this.requests = new Requests(platform);
    this.arm = arm;
    this.#platform = platform;
  }

  now(): number {
    return this.#platform.clock.now();
  }

  async get<Doc>(type: ItemType<Doc>, key: Key): Promise<Stored<Doc> | undefined> {
    const item = await this.requests.get(key);
    return item && decode(type, item);
  }

  async getMany<Doc>(type: ItemType<Doc>, keys: readonly Key[]): Promise<(Stored<Doc> | undefined)[]> {
    return (await this.requests.getMany(keys)).map((item) => item && decode(type, item));
  }

  async query<Doc>(type: ItemType<Doc>, pk: string, span: Span = {}): Promise<Stored<Doc>[]> {
    return (await this.queryItems(pk, span)).map((item) => decode(type, item));
  }

  /** For a span that holds items of several types. */
  async queryItems(pk: string, span: Span = {}): Promise<Item[]> {
    return isEmpty(span) ? [] : this.requests.query(keyCondition("pk", "sk", pk, span), span.limit);
  }

  /** Reads the `list` index, which lags: an entry may be missing, or lead to nothing. */
  async list(list: string, span: Span = {}): Promise<{ key: Key; order: string }[]> {
    if (isEmpty(span)) return [];
    const items = await this.requests.query({ IndexName: "list", ...keyCondition("lk", "ls", list, span) }, span.limit);
    return items.map((item) => ({ key: keyOf(item), order: item.ls?.S ?? "" }));
  }

  /**
   * Replaces `previous`, or creates the item where there is none. Undefined where somebody else wrote first, or wrote
   * between this write and its resend: read the item again before undoing anything that it may rely on.
   */
  async put<Doc>(type: ItemType<Doc>, key: Key, doc: Doc, previous?: Stored<Doc>): Promise<Stored<Doc> | undefined> {
    const dueAt = wakeTimeOf(type, doc);
    const sameTime = dueAt === (previous && wakeTimeOf(type, previous.doc));
    const stored = this.#revise(type, key, doc, sameTime ? previous?.range : undefined);
    const arm = () => sameTime || this.arm(key, stored.range === "near" ? dueAt : undefined);
    const written = await this.requests
      .put(this.#encode(type, stored), {
        ConditionExpression: previous ? "rev IN (:old, :new)" : "attribute_not_exists(pk) OR rev = :new",
        ExpressionAttributeValues: { ":new": text(stored.rev), ...(previous ? { ":old": text(previous.rev) } : {}) },
      })
      .catch((error) => {
        // It may have been applied all the same, and a needless timer does no harm.
        if (dueAt !== undefined) arm();
        throw error;
      });
    if (!written) return undefined;
    arm();
    return stored;
  }

  /** Reads, decides and writes until the write holds. */
  async change<Doc>(
    type: ItemType<Doc>,
    key: Key,
    decide: Decide<Doc>,
    { known, attempts = CHANGE_ATTEMPTS, subject }: ChangeOptions<Doc> = {},
  ): Promise<Changed<Doc>> {
    for (let attempt = 0; attempt < attempts; attempt++) {
      await this.backOff(attempt);
      const current = attempt === 0 && known ? known.stored : await this.get(type, key);
      const next = await decide(current?.doc);
      if (next === undefined || next === current?.doc) return { stored: current, changed: false };
      const stored = await this.put(type, key, next, current);
      if (stored) return { stored, changed: true, before: current?.doc };
    }
    throw contended(subject ?? `The item ${quote(key.pk)}`);
  }

  /** Spreads out writers that keep losing to each other. */
  async backOff(attempt: number): Promise<void> {
    if (attempt > 1) await this.#platform.clock.sleep(this.#platform.random() * 10 * attempt);
  }

  /** Writes without a condition, in batches, and sends no timer messages. */
  async putAll<Doc>(type: ItemType<Doc>, entries: readonly { key: Key; doc: Doc }[]): Promise<void> {
    await this.requests.putAll(entries.map(({ key, doc }) => this.#encode(type, this.#revise(type, key, doc))));
  }

  /** False where the item has changed since it was read. */
  async remove({ key, rev }: Stored<unknown>): Promise<boolean> {
    return this.requests.remove(key, {
      ConditionExpression: "attribute_not_exists(pk) OR rev = :old",
      ExpressionAttributeValues: { ":old": text(rev) },
    });
  }

  removeAll(keys: readonly Key[]): Promise<void> {
    return this.requests.removeAll(keys);
  }

  #revise<Doc>(type: ItemType<Doc>, key: Key, doc: Doc, range?: Range): Stored<Doc> {
    const dueAt = wakeTimeOf(type, doc);
    const rev = randomId(this.#platform.random, 12);
    return { key, doc, rev, range: dueAt === undefined ? undefined : (range ?? rangeOf(dueAt, this.now())) };
  }

  #encode<Doc>(type: ItemType<Doc>, { key, doc, rev, range }: Stored<Doc>): Item {
    const at = wakeTimeOf(type, doc);
    const listing = type.listing?.(doc, key);
    const expiresAt = type.expiresAt?.(doc);
    const asFormat1 = type.format1 ? type.format1.write(doc) : doc;
    return {
      ...keyItem(key),
      v: numeric(asFormat1 === undefined ? FORMAT_VERSION : FIRST_FORMAT),
      rev: text(rev),
      doc: text(JSON.stringify(asFormat1 ?? doc)),
      ...(at !== undefined && range ? dueAttributes({ key, at }, range) : {}),
      ...(listing ? { lk: text(listing.list), ls: text(listing.order) } : {}),
      ...(expiresAt === undefined ? {} : { ttl: numeric(Math.ceil(expiresAt / SECOND)) }),
    };
  }
}
