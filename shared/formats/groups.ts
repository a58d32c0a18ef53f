// In format 2, a busy group filed the records of its permits on pages, which were items of their own. Its item named
// the places on those pages in `filed`, less those in `freed`, and the pages' key in `book`.

import { inflateRawSync } from "node:zlib";
import * as z from "zod";
import { groupStateSchema } from "../features/groups/group.rules.ts";
import { encodePermit, groupRefOf } from "../features/groups/group.store.ts";
import { FORMAT_VERSION } from "../protocol/versions.ts";
import type { Item } from "../table/expression.ts";
import { expr, isAsRead, numeric, text } from "../table/expression.ts";
import { joinKey } from "../table/keys.ts";
import { keyOf } from "../table/requests.ts";
import type { Upgrade } from "../table/table.ts";
import { parseAttribute } from "../table/table.ts";

const PLACES_PER_PAGE = 64;

/** `filed` is the deflated JSON of the gaps between the places. */
function heldPlaces({ filed, freed }: Item): Set<number> {
  const gaps: number[] = filed?.B ? JSON.parse(inflateRawSync(filed.B).toString()) : [];
  const places: number[] = [];
  for (const gap of gaps) places.push((places.at(-1) ?? 0) + gap);
  return new Set(places.filter((place) => !freed?.NS?.includes(String(place))));
}

/** The records that are filed and still held, by permit id. */
function filedRecords(item: Item, pages: readonly Item[]): Item {
  const held = heldPlaces(item);
  const entries = pages.flatMap(({ sk, ids, permits }) => {
    const isHeld = (index: number) => held.has(Number(sk?.S) * PLACES_PER_PAGE + index);
    return (permits?.L ?? []).flatMap((record, index) => (isHeld(index) ? [[ids?.L?.[index]?.S, record]] : []));
  });
  return Object.fromEntries(entries);
}

/** A record had four lines: its time, its task's revision, the JSON of any other fields, and its task's id. */
function recordOfFormat2({ S = "" }: Item[string]): Item[string] {
  const [time = "", , json, taskId] = S.split("\n");
  return text(encodePermit({ ...JSON.parse(json || "{}"), grantedAt: Number.parseInt(time, 36), taskId }));
}

/** The item without `filed`, and with all its records. It stays in format 2 until its pages have been removed. */
function unfiled(item: Item, pages: readonly Item[]): Item {
  const { filed: _, freed: __, ...others } = item;
  return { ...others, permits: { M: { ...item.permits?.M, ...filedRecords(item, pages) } } };
}

function inPresentFormat({ book: _, blind: __, settler: ___, freed: ____, ...item }: Item): Item {
  const schema = groupStateSchema.extend({ lastArrival: z.number().optional() });
  const { lastArrival, ...state } = parseAttribute(item, "doc", { schema });
  const records = Object.entries(item.permits?.M ?? {}).map(([id, record]) => [id, recordOfFormat2(record)]);
  return {
    ...item,
    v: numeric(FORMAT_VERSION),
    doc: text(JSON.stringify(state)),
    permits: { M: Object.fromEntries(records) },
    ...(lastArrival === undefined ? {} : { lastArrival: numeric(lastArrival) }),
  };
}

/** Takes one of two steps, and reads the group again for the next. The pages go only once the item has their records. */
export const upgradeGroup: Upgrade = async (table, item) => {
  const key = keyOf(item);
  const { namespace, key: name } = groupRefOf(key);
  const bookId = item.book?.S?.split(" ")[0];
  const pages = bookId ? await table.queryItems(joinKey("GP", namespace, name, bookId)) : [];
  if (!item.filed) await table.removeAll(pages.map(keyOf));

  const next = item.filed ? unfiled(item, pages) : inPresentFormat(item);
  const isUnchanged = isAsRead(expr`rev`, item.rev);
  await table.requests.put({ ...next, rev: text(table.newRevision()) }, [isUnchanged]);
  return table.requests.get(key);
};
