// The writes of a group's item. A decision about the group is written under its revision. The writes that a busy
// group makes most are not, so that they seldom contend: a grant or a start where nobody waits, a freeing, and a filing.

import type { Bucket } from "../../matching/rate.rules.ts";
import type { Random } from "../../protocol/clock.ts";
import { present } from "../../protocol/collections.ts";
import { randomId } from "../../protocol/ids.ts";
import { quote } from "../../protocol/text.ts";
import { Update } from "../../table/expression.ts";
import { type Key, splitKey } from "../../table/keys.ts";
import { keyItem, numeric, text } from "../../table/requests.ts";
import { after, contended, type Table } from "../../table/table.ts";
import {
  canBeRemoved,
  capOf,
  type Group,
  type GroupRef,
  LIMITS_TIME_MS,
  nextGroupCheck,
  roomForBlindGrants,
  type Settler,
} from "./group.rules.ts";
import {
  attributesOf,
  decodeGroup,
  documentOf,
  encodeBook,
  encodeBucket,
  encodePlaces,
  encodeSettler,
  groupKey,
  INDEX_ATTRIBUTES,
  numberSet,
  type StoredGroup,
  waitingList,
} from "./item.store.ts";
import type { Book, HeldPermit } from "./permits.rules.ts";
import { encodePermit } from "./permits.store.ts";

export { groupKey, type StoredGroup };

export function groupRefOf({ pk }: Key): GroupRef {
  const [, namespace = "", key = ""] = splitKey(pk);
  return { namespace, key };
}

export async function readGroup(table: Table, ref: GroupRef): Promise<StoredGroup | undefined> {
  const item = await table.requests.get(groupKey(ref));
  return item && decodeGroup(item);
}

/** The keys of a namespace's groups that have tasks waiting, in order. */
export async function listWaitingGroups(table: Table, namespace: string, page: { after?: string; limit: number }) {
  const from = page.after === undefined ? undefined : after(page.after);
  return (await table.list(waitingList(namespace), { from, limit: page.limit })).map(({ order }) => order);
}

/** Gives the group as it then is, or undefined where a condition failed. */
async function send(table: Table, ref: GroupRef, update: Update): Promise<StoredGroup | undefined> {
  const item = await table.requests.update(groupKey(ref), update.request());
  return item && decodeGroup(item);
}

const pathOf = (update: Update, permitId: string) => `permits.${update.name(permitId)}`;

/** Makes every decision lose that has not seen this write, or this very application of it. */
function writeBlindly(update: Update, rev: string): void {
  update.set("rev", text(rev));
  update.act("ADD", `blind ${update.value(numeric(1))}`);
}

/** The condition that no permit has been filed since the group was read. */
const sameBook = (update: Update, { book }: Group) =>
  book ? `book = ${update.value(encodeBook(book))}` : "attribute_not_exists(book)";

/**
 * Frees up to `PERMITS_PER_WRITE` permits, and names `settler` unless the group has one. Undefined where one of the
 * permits is no longer where it was found.
 */
export function freePermits(table: Table, group: Group, permits: readonly HeldPermit[], settler?: Settler) {
  const update = new Update();
  for (const { id } of permits.filter(({ place }) => place === undefined)) {
    const path = pathOf(update, id);
    update.act("REMOVE", path);
    update.require(`attribute_exists(${path})`);
  }
  const places = permits.map(({ place }) => place).filter(present);
  if (group.book && places.length > 0) {
    update.act("ADD", `freed ${update.value(numberSet(places))}`);
    update.require(`begins_with(book, ${update.value(text(group.book.id))})`);
  }
  if (settler) update.act("SET", `settler = if_not_exists(settler, ${update.value(encodeSettler(settler))})`);
  return send(table, group, update);
}

/** Gives a group a book, unless it has one. This comes before its first page, so that no page is without a way to it. */
export function openBook(table: Table, ref: GroupRef, random: Random) {
  const update = new Update();
  const book = encodeBook({ id: randomId(random, 8), nextPage: 0 });
  update.act("SET", `book = if_not_exists(book, ${update.value(book)})`);
  writeBlindly(update, randomId(random, 12));
  update.require("attribute_exists(pk)");
  return send(table, ref, update);
}

/**
 * Replaces the records of permits by their places on the book's next page, and takes the freed places out of `filed`.
 * The number of permits held stays the same. Undefined where a record has changed, or somebody else has filed.
 */
export function filePermits(table: Table, { group, freed }: StoredGroup, book: Book, permits: readonly HeldPermit[]) {
  const update = new Update();
  for (const { id, place: _, ...record } of permits) {
    const path = pathOf(update, id);
    update.act("REMOVE", path);
    update.require(`${path} = ${update.value(encodePermit(record))}`);
  }
  update.set("filed", encodePlaces([...group.filed, ...permits.map(({ place }) => place).filter(present)]));
  if (freed.length > 0) update.act("DELETE", `freed ${update.value(numberSet(freed))}`);
  update.set("book", encodeBook({ ...book, nextPage: book.nextPage + 1 }));
  update.require(sameBook(update, group));
  return send(table, group, update);
}

async function create(table: Table, group: Group, rev: string): Promise<StoredGroup | undefined> {
  const permits = Object.fromEntries([...group.permits].map(([id, permit]) => [id, encodePermit(permit)]));
  const item = { ...keyItem(groupKey(group)), ...attributesOf(group, rev), permits: { M: permits }, blind: numeric(0) };
  const created = await table.requests.put(item, {
    ConditionExpression: "attribute_not_exists(pk) OR (rev = :rev AND attribute_not_exists(book))",
    ExpressionAttributeValues: { ":rev": text(rev) },
  });
  return created ? decodeGroup(item) : undefined;
}

function remove(table: Table, { group, rev, blindWrites }: StoredGroup): Promise<boolean> {
  return table.requests.remove(groupKey(group), {
    ConditionExpression: "attribute_not_exists(pk) OR (rev = :rev AND blind = :blind)",
    ExpressionAttributeValues: { ":rev": text(rev), ":blind": numeric(blindWrites) },
  });
}

/** How the permits of a group differ from those that it had. */
function changesOf(before: Group, group: Group) {
  const written = [...group.permits].filter(([id, permit]) => before.permits.get(id) !== permit);
  return {
    added: written.filter(([id]) => !before.permits.has(id)),
    amended: written.filter(([id]) => before.permits.has(id)),
    removed: [...before.permits.keys()].filter((id) => !group.permits.has(id)),
    vacated: [...before.filed].filter((place) => !group.filed.has(place)),
  };
}

/**
 * Adds permits if the limits are as they were read and there is still room, whatever else has been granted meanwhile.
 * The filed permits can only have become fewer while the book is the same.
 */
function plainGrant({ group: before, doc }: StoredGroup, group: Group, rev: string, roomInRate: number): Update {
  const update = new Update();
  const { added } = changesOf(before, group);
  const paths = added.map(([id, permit]) => [pathOf(update, id), permit] as const);
  for (const [path, permit] of paths) update.set(path, encodePermit(permit));
  writeBlindly(update, rev);
  update.set("submittedAt", numeric(group.submittedAt));

  const withinCap = capOf(group) - group.filed.size - added.length;
  const mostBefore = update.value(numeric(Math.min(withinCap, before.permits.size + roomInRate)));
  const isResend = paths.map(([path]) => `attribute_exists(${path})`).join(" AND ");
  update.require(`(size(permits) <= ${mostBefore} OR ${isResend})`);
  update.require(`doc = ${update.value(text(doc))}`);
  update.require(sameBook(update, before));
  update.require(`submittedAt < ${update.value(numeric(group.submittedAt + LIMITS_TIME_MS))}`);
  return update;
}

/** Takes start times if nobody else has meanwhile, whatever has been granted. */
function plainStart({ group: before, doc }: StoredGroup, group: Group, bucket: Bucket, rev: string): Update {
  const update = new Update();
  update.set("pace", encodeBucket(bucket));
  update.set("rev", text(rev));
  const asRead = [before.bucket ? `pace = ${update.value(encodeBucket(before.bucket))}` : "attribute_not_exists(pace)"];
  const isResend = [`rev = ${update.value(text(rev))}`];
  for (const [id, permit] of changesOf(before, group).amended) {
    const path = pathOf(update, id);
    update.set(path, encodePermit(permit));
    asRead.push(`${path} = ${update.value(encodePermit(before.permits.get(id) ?? permit))}`);
    isResend.push(`attribute_exists(${path})`);
  }
  update.require(`(${asRead.join(" AND ")} OR ${isResend.join(" AND ")})`);
  update.require(`doc = ${update.value(text(doc))}`);
  return update;
}

function revision({ group: before, rev: oldRev, blindWrites }: StoredGroup, group: Group, rev: string): Update {
  const update = new Update();
  const attributes = attributesOf(group, rev);
  for (const [name, value] of Object.entries(attributes)) update.set(name, value);
  update.act("REMOVE", ...INDEX_ATTRIBUTES.filter((name) => !(name in attributes)));
  if (before.settler && !group.settler) update.act("REMOVE", "settler");

  const { added, amended, removed, vacated } = changesOf(before, group);
  for (const [id, permit] of [...added, ...amended]) update.set(pathOf(update, id), encodePermit(permit));
  for (const id of removed) update.act("REMOVE", pathOf(update, id));
  if (before.book && !group.book) update.act("REMOVE", "book", "filed", "freed");
  else if (vacated.length > 0) update.act("ADD", `freed ${update.value(numberSet(vacated))}`);

  // A filing leaves the revision alone. It must not come between a record's reading and its removal, or before a resend.
  const [old, own] = [update.value(text(oldRev)), update.value(text(rev))];
  const unfiled = sameBook(update, before);
  update.require(
    removed.length > 0 ? `rev IN (${old}, ${own}) AND ${unfiled}` : `(rev = ${old} OR rev = ${own} AND ${unfiled})`,
  );
  update.require(`blind = ${update.value(numeric(blindWrites))}`);
  // A permit that is only being amended must still be there, or the write would bring back one that has been freed.
  for (const [id] of amended) update.require(`attribute_exists(${pathOf(update, id)})`);
  // Tasks that have joined the line since it was read may rely on a settler to look at it.
  if (before.openedAt !== undefined && group.openedAt === undefined) update.require("attribute_not_exists(settler)");
  return update;
}

/** A plain start names each permit three times, so more than this would not fit in its expressions. */
const MOST_PLAIN_STARTS = 16;

/** The write with the weakest condition that is safe for this change. */
function updateFor(previous: StoredGroup, group: Group, rev: string, now: number): Update {
  const { group: before, doc } = previous;
  const { added, amended, removed, vacated } = changesOf(before, group);
  const isSameOtherwise = documentOf(group) === doc && group.settler === before.settler && group.book === before.book;
  if (!isSameOtherwise || removed.length + vacated.length > 0) return revision(previous, group, rev);

  const newBucket = group.bucket === before.bucket ? undefined : group.bucket;
  const roomInRate =
    added.length > 0 && amended.length === 0 && !newBucket ? roomForBlindGrants(group, now) : undefined;
  if (roomInRate !== undefined) return plainGrant(previous, group, rev, roomInRate);
  const onlyStarts = added.length === 0 && amended.length > 0 && amended.length <= MOST_PLAIN_STARTS;
  if (newBucket && onlyStarts && group.openedAt === undefined) return plainStart(previous, group, newBucket, rev);
  return revision(previous, group, rev);
}

/**
 * Replaces a group, or removes it once it has nothing to say. At most `PERMITS_PER_WRITE` permits may differ. Gives the
 * group as it then is, or "lost" where somebody else wrote first, or wrote between this write and its resend.
 */
export async function saveGroup(
  table: Table,
  previous: StoredGroup | undefined,
  next: Group,
  random: Random,
): Promise<StoredGroup | undefined | "lost"> {
  const now = table.now();
  if (canBeRemoved(next, now)) {
    const removed = !previous || (await remove(table, previous));
    return removed ? undefined : "lost";
  }
  const group = { ...next, checkAt: next.checkAt ?? nextGroupCheck(next, now) };
  const rev = randomId(random, 12);
  const wakeAt = group.bucket?.wakeAt;
  if (wakeAt !== undefined && wakeAt !== previous?.group.bucket?.wakeAt) table.arm(groupKey(group), wakeAt);
  if (!previous) return (await create(table, group, rev)) ?? "lost";
  return (await send(table, group, updateFor(previous, group, rev, now))) ?? "lost";
}

export const groupContended = ({ key }: GroupRef) => contended(`The group ${quote(key)}`);
