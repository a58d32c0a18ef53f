import * as z from "zod";
import { upTo } from "../../protocol/collections.ts";
import { joinKey, type Key, sortable } from "../../table/keys.ts";
import { listPage } from "../../table/listing.ts";
import type { ItemType, Table } from "../../table/table.ts";
import { storedError } from "../../tasks/fields.rules.ts";

const PREVIEW_LENGTH = 1000;
/** A message can be larger than an item. JSON spends at most six bytes on a character, so a part always fits. */
const PART_LENGTH = 60_000;
const LIST = "IN";

const setAside = z.object({
  id: z.string(),
  at: z.number(),
  expiresAt: z.number(),
  error: storedError,
  /** The start of the body. The rest is in `parts` more items. */
  preview: z.string(),
  parts: z.number(),
  /** The task that a replay made. The record stays, unlisted, to answer a repeat of the replay. */
  replayedAs: z.object({ id: z.string(), namespace: z.string() }).optional(),
});
export type SetAside = z.output<typeof setAside>;

export const SET_ASIDE: ItemType<SetAside> = {
  schema: setAside,
  listing: ({ id, at, replayedAs }) => (replayedAs ? undefined : { list: LIST, order: sortable(at) + id }),
  expiresAt: ({ expiresAt }) => expiresAt,
};

const PART: ItemType<{ text: string; expiresAt: number }> = {
  schema: z.object({ text: z.string(), expiresAt: z.number() }),
  expiresAt: ({ expiresAt }) => expiresAt,
};

export const setAsideKey = (id: string): Key => ({ pk: joinKey("IN", id), sk: "IN" });
const partKeys = (id: string, parts: number) => upTo(parts).map((at) => ({ ...setAsideKey(id), sk: joinKey("P", at) }));

/** Changes nothing where the message has been set aside before. */
export async function saveSetAside(table: Table, record: Omit<SetAside, "preview" | "parts">, body: string) {
  const rest = body.slice(PREVIEW_LENGTH);
  const parts = Math.ceil(rest.length / PART_LENGTH);
  await table.putAll(
    PART,
    partKeys(record.id, parts).map((key, at) => ({
      key,
      doc: { text: rest.slice(at * PART_LENGTH, (at + 1) * PART_LENGTH), expiresAt: record.expiresAt },
    })),
  );
  const doc = { ...record, preview: body.slice(0, PREVIEW_LENGTH), parts };
  await table.put(SET_ASIDE, setAsideKey(record.id), doc);
}

/** Undefined where some of it has been deleted. */
export async function readBody(table: Table, { id, parts, preview }: SetAside): Promise<string | undefined> {
  const rest = await table.getMany(PART, partKeys(id, parts));
  return rest.includes(undefined) ? undefined : preview + rest.map((part) => part?.doc.text).join("");
}

export function removeSetAside(table: Table, { id, parts }: SetAside): Promise<void> {
  return table.removeAll([setAsideKey(id), ...partKeys(id, parts)]);
}

export const listSetAside = (table: Table, cursor?: string) => listPage(table, SET_ASIDE, LIST, { cursor });
