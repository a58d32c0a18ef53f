import { present } from "../protocol/collections.ts";
import type { Page } from "../protocol/tasks.ts";
import { after, type ItemType, type Span, type Table } from "./table.ts";

const PAGE_SIZE = 50;

/** One page of the documents that stand in a span of a list, in the list's order. */
export async function listPage<Doc>(
  table: Table,
  type: ItemType<Doc>,
  list: string,
  { cursor, from = "", to }: Span & { cursor?: string },
): Promise<Page<Doc>> {
  const entries = await table.list(list, {
    from: cursor === undefined ? from : from + after(cursor),
    to,
    limit: PAGE_SIZE,
  });
  const stored = await table.getMany(
    type,
    entries.map(({ key }) => key),
  );
  return {
    items: stored.filter(present).map(({ doc }) => doc),
    cursor: entries[PAGE_SIZE - 1]?.order.slice(from.length),
  };
}
