import type * as z from "zod";
import type { Platform } from "../platform.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { randomId } from "../protocol/ids.ts";
import { SECOND } from "../protocol/limits.ts";
import { quote } from "../protocol/text.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import { dueAttributes, type Range, rangeOf } from "./due.ts";
import type { Key } from "./keys.ts";
import { type Item, keyItem, keyOf, numeric, Requests, text } from "./requests.ts";

/** One kind of document: its schema, and what follows from its content. */
export interface Kind<Doc> {
  schema: z.ZodType<Doc>;
  /** When it needs waking. Saving a new time sends the timer message. */
  dueAt?(doc: Doc): number | undefined;
  /** Its place in the `list` index. */
  listing?(doc: Doc, key: Key): { list: string; order: string } | undefined;
  /** When TTL may remove it. */
  expiresAt?(doc: Doc): number | undefined;
}

export interface Stored<Doc> {
  key: Key;
  doc: Doc;
  /** New with every write. */
  rev: string;
  /** Where it stands in the due index. */
  range?: Range;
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

/** Checks an item's format version, and parses the JSON in one of its attributes. */
export function parseAttribute<Doc>(item: Item, attribute: string, schema: z.ZodType<Doc>): Doc {
  const refuse = (why: string, cause?: unknown) =>
    new TaskberthError("UNSUPPORTED_FORMAT", `The item ${quote(item.pk?.S)} ${quote(item.sk?.S)} ${why}.`, { cause });
  if (Number(item.v?.N) !== FORMAT_VERSION) {
    throw refuse(`has format version ${item.v?.N}, and this release reads ${FORMAT_VERSION}; deploy a newer one`);
  }
  try {
    return schema.parse(JSON.parse(item[attribute]?.S ?? ""));
  } catch (cause) {
    throw refuse(`has a damaged ${attribute}`, cause);
  }
}

export function decode<Doc>(kind: Kind<Doc>, item: Item): Stored<Doc> {
  const range = item.dk?.S === undefined ? undefined : item.dk.S.startsWith("near") ? "near" : "far";
  return { key: keyOf(item), doc: parseAttribute(item, "doc", kind.schema), rev: item.rev?.S ?? "", range };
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

  async get<Doc>(kind: Kind<Doc>, key: Key): Promise<Stored<Doc> | undefined> {
    const item = await this.requests.get(key);
    return item && decode(kind, item);
  }

  async getMany<Doc>(kind: Kind<Doc>, keys: readonly Key[]): Promise<(Stored<Doc> | undefined)[]> {
    return (await this.requests.getMany(keys)).map((item) => item && decode(kind, item));
  }

  async query<Doc>(kind: Kind<Doc>, pk: string, span: Span = {}): Promise<Stored<Doc>[]> {
    if (isEmpty(span)) return [];
    const items = await this.requests.query(keyCondition("pk", "sk", pk, span), span.limit);
    return items.map((item) => decode(kind, item));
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
  async put<Doc>(kind: Kind<Doc>, key: Key, doc: Doc, previous?: Stored<Doc>): Promise<Stored<Doc> | undefined> {
    const dueAt = kind.dueAt?.(doc);
    const sameTime = dueAt === (previous && kind.dueAt?.(previous.doc));
    const stored = this.#revise(kind, key, doc, sameTime ? previous?.range : undefined);
    const arm = () => sameTime || this.arm(key, stored.range === "near" ? dueAt : undefined);
    const written = await this.requests
      .put(this.#encode(kind, stored), {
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

  /**
   * Reads, decides and writes until the write holds, and gives the item as it then stands. `decide` answers undefined,
   * or the same document, to leave it alone; it may be shown the result of its own earlier decision.
   * `known` saves the first read, and `subject` names the item where every attempt loses.
   */
  async change<Doc>(
    kind: Kind<Doc>,
    key: Key,
    decide: (doc: Doc | undefined) => Doc | undefined | Promise<Doc | undefined>,
    known?: { stored: Stored<Doc> | undefined },
    { attempts = CHANGE_ATTEMPTS, subject }: { attempts?: number; subject?: string } = {},
  ): Promise<Stored<Doc> | undefined> {
    for (let attempt = 0; attempt < attempts; attempt++) {
      await this.backOff(attempt);
      const current = attempt === 0 && known ? known.stored : await this.get(kind, key);
      const next = await decide(current?.doc);
      if (next === undefined || next === current?.doc) return current;
      const written = await this.put(kind, key, next, current);
      if (written) return written;
    }
    throw contended(subject ?? `The item ${quote(key.pk)}`);
  }

  /** Spreads out writers that keep losing to each other. */
  async backOff(attempt: number): Promise<void> {
    if (attempt > 1) await this.#platform.clock.sleep(this.#platform.random() * 10 * attempt);
  }

  /** Writes without a condition, in batches, and sends no timer messages. */
  async putAll<Doc>(kind: Kind<Doc>, entries: readonly { key: Key; doc: Doc }[]): Promise<void> {
    await this.requests.putAll(entries.map(({ key, doc }) => this.#encode(kind, this.#revise(kind, key, doc))));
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

  #revise<Doc>(kind: Kind<Doc>, key: Key, doc: Doc, range?: Range): Stored<Doc> {
    const dueAt = kind.dueAt?.(doc);
    const rev = randomId(this.#platform.random, 12);
    return { key, doc, rev, range: dueAt === undefined ? undefined : (range ?? rangeOf(dueAt, this.now())) };
  }

  #encode<Doc>(kind: Kind<Doc>, { key, doc, rev, range }: Stored<Doc>): Item {
    const at = kind.dueAt?.(doc);
    const listing = kind.listing?.(doc, key);
    const expiresAt = kind.expiresAt?.(doc);
    return {
      ...keyItem(key),
      v: numeric(FORMAT_VERSION),
      rev: text(rev),
      doc: text(JSON.stringify(doc)),
      ...(at !== undefined && range ? dueAttributes({ key, at }, range) : {}),
      ...(listing ? { lk: text(listing.list), ls: text(listing.order) } : {}),
      ...(expiresAt === undefined ? {} : { ttl: numeric(Math.ceil(expiresAt / SECOND)) }),
    };
  }
}
