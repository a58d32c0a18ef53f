import { inParallel } from "../../parallel.ts";
import { present, sumOf } from "../../protocol/collections.ts";
import { HISTORY_MS } from "../../protocol/history.ts";
import { MINUTE } from "../../protocol/limits.ts";
import { expr, type Item } from "../../table/expression.ts";
import { joinKey, type Key, sortable } from "../../table/keys.ts";
import { decode, type ItemType, LAST, type Table } from "../../table/table.ts";
import type { QueueRef } from "../../tasks/address.rules.ts";
import { type Gap, gapSchema, type Minutes } from "./filing.rules.ts";
import { type Place, type Sheet, sheetSchema } from "./sheets.rules.ts";

const expiryOf = (minute: number) => (minute + 1) * MINUTE + HISTORY_MS;
const order = (minute: number) => sortable(minute, 6);

const SHEET: ItemType<Sheet> = { schema: sheetSchema, expiresAt: ({ minute }) => expiryOf(minute) };

const historyPk = ({ namespace, queue }: QueueRef) => joinKey("H", namespace, queue);

const sheetKey = (place: Place, ...source: string[]): Key => ({
  pk: historyPk(place),
  sk: joinKey(order(place.minute), ...source),
});

const putEach = (table: Table, sheets: readonly Sheet[], keyOf: (sheet: Sheet) => Key) =>
  table.putAll(
    SHEET,
    sheets.map((sheet) => ({ key: keyOf(sheet), doc: sheet })),
  );

/** A minute's first filing stands, since a later one may have found fewer tallies. It sorts before the other sheets. */
export async function saveFiled(table: Table, sheets: readonly Sheet[]): Promise<void> {
  await inParallel(sheets, (sheet) => table.put(SHEET, sheetKey(sheet, "A"), sheet));
}

export const saveBacklogs = (table: Table, sheets: readonly Sheet[]) =>
  putEach(table, sheets, (sheet) => sheetKey(sheet, "B"));

/** What no worker's tally has. Each key is new, and stays the same if its write is resent. */
export const saveLoose = (table: Table, sheets: readonly Sheet[]) =>
  putEach(table, sheets, (sheet) => sheetKey(sheet, "L", table.newRevision()));

export const saveDeparted = (table: Table, worker: string, sheets: readonly Sheet[]) =>
  putEach(table, sheets, (sheet) => sheetKey(sheet, "W", worker));

/** Whether each of these minutes has a sheet from the sweep. */
export async function areFiled(table: Table, places: readonly Place[]): Promise<boolean[]> {
  const items = await table.requests.getMany(places.map((place) => sheetKey(place, "A")));
  return items.map(present);
}

/** A reading stops once its sheets are this large, so that what is made of them fits in an answer. */
const ENOUGH_BYTES = 2 * 1024 * 1024;

const isEnough = (items: readonly Item[]) => sumOf(items, ({ doc }) => Buffer.byteLength(doc?.S ?? "")) >= ENOUGH_BYTES;

/** A queue's sheets, in order. Where there are too many, `cutAt` is the minute within which the reading stopped. */
export async function readSheets(table: Table, queue: QueueRef, { from, to }: Minutes) {
  const items = await table.requests.query({
    keys: [expr`pk = ${historyPk(queue)}`, expr`sk BETWEEN ${order(from)} AND ${order(to) + LAST}`],
    enough: isEnough,
  });
  const sheets = items.map((item) => decode(SHEET, item).doc);
  return { sheets, cutAt: isEnough(items) ? sheets.at(-1)?.minute : undefined };
}

const GAPS_PK = "X#gaps";
const lastOf = ({ uncounted, unsampled }: Gap) => Math.max(uncounted.to, unsampled.to);
const GAP: ItemType<Gap> = { schema: gapSchema, expiresAt: (gap) => expiryOf(lastOf(gap)) };

export function saveGap(table: Table, gap: Gap): Promise<void> {
  return table.putAll(GAP, [{ key: { pk: GAPS_PK, sk: order(lastOf(gap)) }, doc: gap }]);
}

/** The gaps that reach this minute or a later one. */
export async function readGaps(table: Table, from: number): Promise<Gap[]> {
  return (await table.query(GAP, GAPS_PK, { from: order(from) })).map(({ doc }) => doc);
}
