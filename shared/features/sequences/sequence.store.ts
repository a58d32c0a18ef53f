import * as z from "zod";
import { joinKey, type Key, splitKey } from "../../table/keys.ts";
import { listPage } from "../../table/listing.ts";
import { type ItemType, type Table, withPrefix } from "../../table/table.ts";
import { type IncarnationRef, type Sequence, type SequenceRef, sequenceSchema } from "./sequence.rules.ts";

const LIST = "SQ";

export const sequenceKey = ({ namespace, name }: SequenceRef): Key => ({
  pk: joinKey("SQ", namespace, name),
  sk: "SQ",
});

/** The deployment has one list, whose entries show which sequences are blocked, so a sweep reads no sequence. */
export const SEQUENCE: ItemType<Sequence> = {
  schema: sequenceSchema,
  outbox: (sequence) => sequence.outbox,
  listing: ({ namespace, name, blocked }) => ({
    list: LIST,
    order: joinKey(namespace, name, blocked.length > 0 ? "blocked" : "open"),
  }),
};

export const listSequences = (table: Table, namespace: string, cursor?: string) =>
  listPage(table, SEQUENCE, LIST, { ...withPrefix(joinKey(namespace, "")), cursor });

export async function countBlockedSequences(table: Table): Promise<number> {
  return (await table.list(LIST)).filter(({ order }) => splitKey(order)[2] === "blocked").length;
}

const deletion = z.object({ namespace: z.string(), name: z.string(), incarnation: z.string(), dueAt: z.number() });
export type Deletion = z.output<typeof deletion>;

/** The intent to delete one incarnation. It stands until the last of its items has gone. */
export const DELETION: ItemType<Deletion> = { schema: deletion, dueAt: ({ dueAt }) => dueAt };

export const deletionKey = ({ incarnation, namespace, name }: IncarnationRef): Key => ({
  pk: joinKey("SD", namespace, name, incarnation),
  sk: "SD",
});
