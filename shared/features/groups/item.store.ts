// How a group is laid out in its item. What its busiest writes change is kept beside its document, in attributes.
import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { AttributeValue } from "@aws-sdk/client-dynamodb";
import { type Bucket, bucketSchema } from "../../matching/rate.rules.ts";
import { FORMAT_VERSION } from "../../protocol/versions.ts";
import { dueAttributes } from "../../table/due.ts";
import { joinKey, type Key } from "../../table/keys.ts";
import { type Item, numeric, text } from "../../table/requests.ts";
import { parseAttribute } from "../../table/table.ts";
import { type Group, type GroupRef, groupStateSchema, type Settler } from "./group.rules.ts";
import { type Book, pagesOf } from "./permits.rules.ts";
import { decodePermit } from "./permits.store.ts";

export interface StoredGroup {
  group: Group;
  rev: string;
  /** How many writes were made whatever the revision. A resend of one can bring back an old revision, but not this count. */
  blindWrites: number;
  /** The document as it is stored. */
  doc: string;
  /** The places that were freed since `filed` was last written, and the pages that it named then. */
  freed: readonly number[];
  pages: readonly number[];
}

export const groupKey = ({ namespace, key }: GroupRef): Key => ({ pk: joinKey("GR", namespace, key), sk: "GR" });

export const waitingList = (namespace: string) => joinKey("GR", namespace);

export const encodeBook = ({ id, nextPage }: Book): AttributeValue => text(`${id} ${nextPage}`);
export const encodeSettler = ({ id, since }: Settler): AttributeValue => text(`${id} ${since}`);
export const encodeBucket = (bucket: Bucket): AttributeValue => text(JSON.stringify(bucket));
export const numberSet = (numbers: readonly number[]): AttributeValue => ({ NS: numbers.map(String) });

function decodePair({ S = "" }: AttributeValue): [string, number] {
  const [id = "", number] = S.split(" ");
  return [id, Number(number)];
}

/** The gaps between places are small and much alike, so that they compress to a few bits each. */
export function encodePlaces(places: Iterable<number>): AttributeValue {
  const sorted = [...places].sort((a, b) => a - b);
  const gaps = sorted.map((place, index) => place - (sorted[index - 1] ?? 0));
  return { B: deflateRawSync(JSON.stringify(gaps)) };
}

function decodePlaces(bytes: Uint8Array): number[] {
  const gaps: number[] = JSON.parse(inflateRawSync(bytes).toString());
  const places: number[] = [];
  for (const gap of gaps) places.push((places.at(-1) ?? 0) + gap);
  return places;
}

export function decodeGroup(item: Item): StoredGroup {
  const state = parseAttribute(item, "doc", { schema: groupStateSchema });
  const permits = Object.entries(item.permits?.M ?? {}).map(([id, record]) => [id, decodePermit(record)] as const);
  const places = item.filed?.B ? decodePlaces(item.filed.B) : [];
  const freed = (item.freed?.NS ?? []).map(Number);
  const book = item.book && decodePair(item.book);
  const settler = item.settler && decodePair(item.settler);
  const group: Group = {
    ...state,
    submittedAt: Number(item.submittedAt?.N),
    bucket: item.pace && parseAttribute(item, "pace", { schema: bucketSchema }),
    permits: new Map(permits),
    filed: new Set(places.filter((place) => !freed.includes(place))),
    book: book && { id: book[0], nextPage: book[1] },
    settler: settler && { id: settler[0], since: settler[1] },
  };
  return {
    group,
    rev: item.rev?.S ?? "",
    blindWrites: Number(item.blind?.N),
    doc: item.doc?.S ?? "",
    freed,
    pages: pagesOf(places),
  };
}

export function documentOf({ permits, filed, book, settler, submittedAt, bucket, ...state }: Group): string {
  return JSON.stringify(state);
}

export const INDEX_ATTRIBUTES = ["dk", "dt", "lk", "ls"];

/** A group's check only makes up for faults, so it is given no message of its own, and waits for the sweep. */
export function attributesOf(group: Group, rev: string): Item {
  const { checkAt, openedAt, bucket } = group;
  return {
    v: numeric(FORMAT_VERSION),
    rev: text(rev),
    doc: text(documentOf(group)),
    submittedAt: numeric(group.submittedAt),
    ...(bucket ? { pace: encodeBucket(bucket) } : {}),
    ...(checkAt === undefined ? {} : dueAttributes({ key: groupKey(group), at: checkAt }, "far")),
    ...(openedAt === undefined ? {} : { lk: text(waitingList(group.namespace)), ls: text(group.key) }),
  };
}
