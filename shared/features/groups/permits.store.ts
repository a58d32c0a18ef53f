// The records of permits, and the pages on which a busy group files them.
import type { AttributeValue } from "@aws-sdk/client-dynamodb";
import { FORMAT_VERSION } from "../../protocol/versions.ts";
import { joinKey, type Key } from "../../table/keys.ts";
import { type Item, keyItem, keyOf, numeric, text } from "../../table/requests.ts";
import type { Table } from "../../table/table.ts";
import type { Group, GroupRef } from "./group.rules.ts";
import {
  type Book,
  firstPageFor,
  type HeldPermit,
  type Permit,
  pagesOf,
  permitSchema,
  placeOn,
  unfiledIn,
} from "./permits.rules.ts";

/** Four lines, the last of which is the task's id. In JSON, escaping could make a full group's item too large. */
export function encodePermit({ taskId, grantedAt, from = "", ...rest }: Permit): AttributeValue {
  const json = JSON.stringify(rest);
  return text([grantedAt.toString(36), from, json === "{}" ? "" : json, taskId].join("\n"));
}

export function decodePermit({ S = "" }: AttributeValue): Permit {
  const [time = "", from, json, taskId] = S.split("\n");
  const fields = { grantedAt: Number.parseInt(time, 36), from: from || undefined, taskId };
  return permitSchema.loose().parse({ ...JSON.parse(json || "{}"), ...fields });
}

const bookKey = ({ namespace, key }: GroupRef, { id }: Book) => joinKey("GP", namespace, key, id);
const pageKey = (ref: GroupRef, book: Book, page: number): Key => ({ pk: bookKey(ref, book), sk: String(page) });

function decodePage(item: Item | undefined): (HeldPermit & { place: number })[] {
  const page = Number(item?.sk?.S);
  const records = item?.permits?.L ?? [];
  return records.map((record, index) => ({
    ...decodePermit(record),
    id: item?.ids?.L?.[index]?.S ?? "",
    place: placeOn(page, index),
  }));
}

/** Writes the book's next page, unless somebody else has. Gives the permits that are on it either way. */
export async function writeNextPage(table: Table, ref: GroupRef, book: Book, permits: readonly HeldPermit[]) {
  const key = pageKey(ref, book, book.nextPage);
  const item = {
    ...keyItem(key),
    v: numeric(FORMAT_VERSION),
    ids: { L: permits.map(({ id }) => text(id)) },
    permits: { L: permits.map(({ id: _, ...permit }) => encodePermit(permit)) },
  };
  const isNew = await table.requests.put(item, { ConditionExpression: "attribute_not_exists(pk)" });
  return decodePage(isNew ? item : await table.requests.get(key));
}

export function removePages(table: Table, ref: GroupRef, book: Book, pages: readonly number[]): Promise<void> {
  return table.removeAll(pages.map((page) => pageKey(ref, book, page)));
}

/** Removes the pages on which nothing is held any more. The next page is spared, since it may be about to be used. */
export async function removeSpentPages(table: Table, group: Group): Promise<void> {
  const { book, filed } = group;
  if (!book) return;
  const inUse = new Set(pagesOf(filed));
  const stored = (await table.queryItems(bookKey(group, book))).map((item) => Number(keyOf(item).sk));
  const spent = stored.filter((page) => page < book.nextPage && !inUse.has(page));
  await removePages(table, group, book, spent);
}

async function readHeldOn(table: Table, group: Group, pages: readonly number[]): Promise<HeldPermit[]> {
  const { book, filed } = group;
  if (!book) return [];
  const items = await table.requests.getMany([...new Set(pages)].map((page) => pageKey(group, book, page)));
  return items.flatMap(decodePage).filter(({ place }) => filed.has(place));
}

/** Every permit that is held. */
export async function readPermits(table: Table, group: Group): Promise<HeldPermit[]> {
  return [...(await readHeldOn(table, group, pagesOf(group.filed))), ...unfiledIn(group)];
}

const LATEST_PAGES = 2;

/** The permits that were granted last. */
export async function readLatestPermits(table: Table, group: Group): Promise<HeldPermit[]> {
  return [...(await readHeldOn(table, group, pagesOf(group.filed).slice(-LATEST_PAGES))), ...unfiledIn(group)];
}

/** Those of these permits that are held. One is nearly always on the first or second page that it could be on. */
export async function findPermits(table: Table, group: Group, ids: readonly string[]): Promise<HeldPermit[]> {
  const pages = pagesOf(group.filed);
  const candidates = (id: string) => pages.filter((page) => page >= firstPageFor(id));
  const searches = [
    (id: string) => candidates(id).slice(0, 1),
    (id: string) => candidates(id).slice(1, 2),
    () => pages,
  ];
  const found = unfiledIn(group).filter(({ id }) => ids.includes(id));
  for (const pagesFor of searches) {
    const missing = ids.filter((id) => !found.some((permit) => permit.id === id));
    const held = await readHeldOn(table, group, missing.flatMap(pagesFor));
    found.push(...held.filter(({ id }) => missing.includes(id)));
  }
  return found;
}

/** The ids of those of some grants that a write has made although it was refused, as its resend can be. */
export async function grantsMade(table: Table, group: Group, ids: readonly string[]): Promise<Set<string>> {
  const pages = pagesOf(group.filed).filter((page) => ids.some((id) => page >= firstPageFor(id)));
  const held = [...unfiledIn(group), ...(await readHeldOn(table, group, pages))];
  return new Set(held.map(({ id }) => id).filter((id) => ids.includes(id)));
}
