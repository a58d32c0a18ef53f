import * as z from "zod";
import { FORMAT_VERSION } from "../../protocol/versions.ts";
import { anyOf, expr, IS_ABSENT, numeric, text } from "../../table/expression.ts";
import { joinKey, sortable } from "../../table/keys.ts";
import { keyItem } from "../../table/requests.ts";
import { decode, type ItemType, type Table } from "../../table/table.ts";
import { linkOf, type Task } from "../../tasks/task.rules.ts";
import type { Page } from "./stream.rules.ts";

export interface StreamRef {
  namespace: string;
  id: string;
}

const PAGE: ItemType<Page> = {
  schema: z.object({ number: z.number(), values: z.array(z.unknown()), restarted: z.boolean() }),
};

export const streamPk = ({ namespace, id }: StreamRef) => joinKey("ST", namespace, id);
const pageSk = (number: number) => joinKey("P", sortable(number));

/** A page that does not count yet may be replaced, but never by the stalled write of an earlier run. */
export async function putPage(table: Table, stream: StreamRef, page: Page, task: Task): Promise<void> {
  const writer = sortable(linkOf(task)) + sortable(task.run);
  const key = keyItem({ pk: streamPk(stream), sk: pageSk(page.number) });
  const item = { ...key, v: numeric(FORMAT_VERSION), doc: text(JSON.stringify(page)), writer: text(writer) };
  await table.requests.put(item, [anyOf(IS_ABSENT, expr`writer <= ${writer}`)]);
}

/** About a megabyte of the pages from `first` to `last`. */
export async function readPages(table: Table, stream: StreamRef, first: number, last: number): Promise<Page[]> {
  const keys = [expr`pk = ${streamPk(stream)}`, expr`sk BETWEEN ${pageSk(first)} AND ${pageSk(last)}`];
  const items = await table.requests.query({ keys, enough: ({ length }) => length > 0 });
  return items.map((item) => decode(PAGE, item).doc);
}
