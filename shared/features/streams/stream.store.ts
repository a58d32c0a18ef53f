import * as z from "zod";
import { FORMAT_VERSION } from "../../protocol/versions.ts";
import { anyOf, expr, IS_ABSENT, numeric, text } from "../../table/expression.ts";
import { joinKey, type Key, sortable, splitKey } from "../../table/keys.ts";
import { keyItem, keyOf } from "../../table/requests.ts";
import { decode, type ItemType, type Table } from "../../table/table.ts";
import type { Task } from "../../tasks/task.rules.ts";
import type { Page } from "./stream.rules.ts";

export interface StreamRef {
  namespace: string;
  id: string;
}

/** Is written before a stream's first page and removed after its last. `taskId` is the first task of the stream's chain. */
const headSchema = z.object({ taskId: z.string(), auditAt: z.number() });
export type Head = z.output<typeof headSchema>;
export const HEAD: ItemType<Head> = { schema: headSchema, dueAt: ({ auditAt }) => auditAt };

const PAGE: ItemType<Page> = {
  schema: z.object({ number: z.number(), values: z.array(z.unknown()), restarted: z.boolean() }),
};

const streamPk = ({ namespace, id }: StreamRef) => joinKey("ST", namespace, id);
const pageSk = (number: number) => joinKey("P", sortable(number));

export const headKey = (stream: StreamRef): Key => ({ pk: streamPk(stream), sk: "H" });

export function streamOf({ pk }: Key): StreamRef {
  const [, namespace = "", id = ""] = splitKey(pk);
  return { namespace, id };
}

/** A page that does not count yet may be replaced, but never by the stalled write of an earlier run. */
export async function putPage(table: Table, stream: StreamRef, page: Page, { chain, run }: Task): Promise<void> {
  const writer = sortable(chain?.link ?? 0) + sortable(run);
  const key = keyItem({ pk: streamPk(stream), sk: pageSk(page.number) });
  const item = { ...key, v: numeric(FORMAT_VERSION), doc: text(JSON.stringify(page)), writer: text(writer) };
  await table.requests.put(item, [anyOf(IS_ABSENT, expr`writer <= ${writer}`)]);
}

/** About a megabyte of the pages from `first` to `last`. */
function somePages(table: Table, stream: StreamRef, first: number, last: number) {
  const keys = [expr`pk = ${streamPk(stream)}`, expr`sk BETWEEN ${pageSk(first)} AND ${pageSk(last)}`];
  return table.requests.query({ keys, enough: ({ length }) => length > 0 });
}

export async function readPages(table: Table, stream: StreamRef, first: number, last: number): Promise<Page[]> {
  return (await somePages(table, stream, first, last)).map((item) => decode(PAGE, item).doc);
}

/** False where there were none left. */
export async function removeSomePages(table: Table, stream: StreamRef): Promise<boolean> {
  const items = await somePages(table, stream, 0, 2 ** 32);
  await table.removeAll(items.map(keyOf));
  return items.length > 0;
}
