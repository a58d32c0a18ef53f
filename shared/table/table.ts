import type * as z from "zod";
import type { Platform } from "../platform.ts";
import { present } from "../protocol/collections.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { randomId } from "../protocol/ids.ts";
import { SECOND } from "../protocol/limits.ts";
import { quote } from "../protocol/text.ts";
import { FORMAT_VERSION, READABLE_FORMATS } from "../protocol/versions.ts";
import { dueAttributes, type Range, rangeOf } from "./due.ts";
import type { Expression, Item } from "./expression.ts";
import { anyOf, expr, IS_ABSENT, numeric, text } from "./expression.ts";
import type { Key } from "./keys.ts";
import type { Outbox } from "./outbox.rules.ts";
import { keyItem, keyOf, Requests } from "./requests.ts";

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

/** Gives an item of an earlier format as the present format has it, or undefined where that has no such item. */
export type Upgrade = (table: Table, item: Item) => Promise<Item | undefined>;

/** Every producer and worker of a sequence or a group writes its one item, so a writer must be ready to lose often. */
const WRITE_ATTEMPTS = 40;

/** What an attempt at a conditional write gives where somebody else wrote first. */
export const LOST = Symbol("lost");
export type Lost = typeof LOST;

/** The refusal of an item that cannot be read. `why` completes the sentence "The item …". */
export const unreadable = (item: Item, why: string, cause?: unknown): TaskberthError =>
  new TaskberthError("UNSUPPORTED_FORMAT", `The item ${quote(item.pk?.S)} ${quote(item.sk?.S)} ${why}.`, { cause });

/** Throws unless this release can read the item's format. */
function checkFormat(item: Item): void {
  if (READABLE_FORMATS.includes(Number(item.v?.N))) return;
  const versions = `has format version ${item.v?.N}, and this release reads up to ${FORMAT_VERSION}`;
  throw unreadable(item, `${versions}; deploy a newer one`);
}

/**
 * Checks an item's format version, and parses the JSON in one of its attributes. The schema only checks the value, so
 * fields that a later release has added stay in it, and survive a rewrite.
 */
export function parseAttribute<Doc>(item: Item, attribute: string, { schema }: ItemType<Doc>): Doc {
  checkFormat(item);
  try {
    const value = JSON.parse(item[attribute]?.S ?? "");
    schema.parse(value);
    return value;
  } catch (cause) {
    throw unreadable(item, `has a damaged ${attribute}`, cause);
  }
}

export function decode<Doc>(type: ItemType<Doc>, item: Item): Stored<Doc> {
  const range = item.dk?.S === undefined ? undefined : item.dk.S.startsWith("near") ? "near" : "far";
  return { key: keyOf(item), doc: parseAttribute(item, "doc", type), rev: item.rev?.S ?? "", range };
}

/** The condition that a sort key lies in a span. */
function within(sortKey: Expression, { from, to }: Span): Expression | undefined {
  if (from && to) return expr`${sortKey} BETWEEN ${from} AND ${to}`;
  if (from) return expr`${sortKey} >= ${from}`;
  return to ? expr`${sortKey} <= ${to}` : undefined;
}

const isEmpty = ({ from, to }: Span) => from && to && Buffer.compare(Buffer.from(from), Buffer.from(to)) > 0;

/** The table as JSON documents, each replaced whole on condition that it has not changed. */
export class Table {
  readonly requests: Requests;
  readonly arm: Arm;
  readonly #platform: Platform;

  constructor(platform: Platform, arm: Arm, upgrade: Upgrade) {
    this.requests = new Requests(platform, (item) => upgrade(this, item));
    this.arm = arm;
    this.#platform = platform;
  }

  now(): number {
    return this.#platform.clock.now();
  }

  newRevision(): string {
    return randomId(this.#platform.random, 12);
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
    return isEmpty(span) ? [] : this.requests.query({ ...span, keys: [expr`pk = ${pk}`, within(expr`sk`, span)] });
  }

  /** Reads the `list` index, which lags: an entry may be missing, or lead to nothing. */
  async list(list: string, span: Span = {}): Promise<{ key: Key; order: string }[]> {
    if (isEmpty(span)) return [];
    const keys = [expr`lk = ${list}`, within(expr`ls`, span)];
    const items = await this.requests.query({ ...span, index: "list", keys });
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
    const isUnchanged = previous ? expr`rev = ${previous.rev}` : IS_ABSENT;
    const isResend = expr`rev = ${stored.rev}`;
    const written = await this.requests
      .put(this.#encode(type, stored), [anyOf(isUnchanged, isResend)])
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
   * The one loop for a conditional write. `attempt` reads, decides and writes, and is repeated for as long as it loses to
   * other writers. `subject` names the item in the error, where it always does.
   */
  async untilHeld<Result>(subject: string, attempt: (losses: number) => Promise<Result | Lost>): Promise<Result> {
    const { clock, random } = this.#platform;
    for (let losses = 0; losses < WRITE_ATTEMPTS; losses++) {
      // Writers that keep losing to each other are spread out.
      if (losses > 1) await clock.sleep(random() * 10 * losses);
      const result = await attempt(losses);
      if (result !== LOST) return result;
    }
    const message = `${subject} is being changed by too many writers at once. Try again.`;
    throw new TaskberthError("UNAVAILABLE", message, { retryable: true });
  }

  /** Replaces a document by what `decide` makes of it. */
  change<Doc>(
    type: ItemType<Doc>,
    key: Key,
    decide: Decide<Doc>,
    { known, subject = `The item ${quote(key.pk)}` }: ChangeOptions<Doc> = {},
  ): Promise<Changed<Doc>> {
    return this.untilHeld<Changed<Doc>>(subject, async (losses) => {
      const current = losses === 0 && known ? known.stored : await this.get(type, key);
      const next = await decide(current?.doc);
      if (next === undefined || next === current?.doc) return { stored: current, changed: false };
      const stored = await this.put(type, key, next, current);
      return stored ? { stored, changed: true, before: current?.doc } : LOST;
    });
  }

  /** Writes without a condition, in batches, and sends no timer messages. */
  async putAll<Doc>(type: ItemType<Doc>, entries: readonly { key: Key; doc: Doc }[]): Promise<void> {
    await this.requests.putAll(entries.map(({ key, doc }) => this.#encode(type, this.#revise(type, key, doc))));
  }

  /** False where the item has changed since it was read. */
  async remove({ key, rev }: Stored<unknown>): Promise<boolean> {
    return this.requests.remove(key, [anyOf(IS_ABSENT, expr`rev = ${rev}`)]);
  }

  removeAll(keys: readonly Key[]): Promise<void> {
    return this.requests.removeAll(keys);
  }

  #revise<Doc>(type: ItemType<Doc>, key: Key, doc: Doc, range?: Range): Stored<Doc> {
    const dueAt = wakeTimeOf(type, doc);
    const rev = this.newRevision();
    return { key, doc, rev, range: dueAt === undefined ? undefined : (range ?? rangeOf(dueAt, this.now())) };
  }

  #encode<Doc>(type: ItemType<Doc>, { key, doc, rev, range }: Stored<Doc>): Item {
    const at = wakeTimeOf(type, doc);
    const listing = type.listing?.(doc, key);
    const expiresAt = type.expiresAt?.(doc);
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
