import { joinKey, type Key, splitKey } from "../../table/keys.ts";
import type { ItemType, Span, Table } from "../../table/table.ts";
import type { Draft } from "../../tasks/task.rules.ts";
import { type ListEntry, listEntry, listOrder } from "../../tasks/task.store.ts";
import { type TagEntry, tagEntrySchema } from "./tags.rules.ts";

type Tag = readonly [name: string, value: string];

export const TAG_ENTRY: ItemType<TagEntry> = {
  schema: tagEntrySchema,
  dueAt: ({ auditAt }) => auditAt,
};

const tagList = (namespace: string, tag: Tag) => joinKey("TG", namespace, ...tag);

export function tagKeys(task: Draft): Key[] {
  return Object.entries(task.options.tags ?? {}).map((tag) => ({
    pk: tagList(task.namespace, tag),
    sk: listOrder(task),
  }));
}

/** The task that an entry was written for. It may never have been created, and its id may have been used again. */
export function taggedTask({ pk, sk }: Key) {
  return { namespace: splitKey(pk)[1] ?? "", id: listEntry(sk).id };
}

export async function listTagged(table: Table, namespace: string, tag: Tag, span: Span): Promise<ListEntry[]> {
  const entries = await table.query(TAG_ENTRY, tagList(namespace, tag), span);
  return entries.map(({ key }) => listEntry(key.sk));
}
