import type { Terminal } from "./terminal.ts";
import type { Text } from "./text.ts";
import { count } from "./words.ts";

/** How many rows a table shows unless it is told otherwise. A script gets them all. */
export const TABLE_ROWS = 100;
/** Few enough to leave a small account some of its Lambda concurrency. */
export const REQUESTS_AT_ONCE = 8;

export async function collect<Item>(items: AsyncIterable<Item>, limit = Number.POSITIVE_INFINITY): Promise<Item[]> {
  const all: Item[] = [];
  for await (const item of items) if (all.push(item) >= limit) break;
  return all;
}

export function answerList<Item>(
  terminal: Terminal,
  noun: string,
  items: Item[],
  draw: (items: Item[]) => Text[],
): void {
  terminal.answer(items, items.length > 0 ? draw(items) : [`No ${noun}s.`]);
}

/** Answers with the start of a listing that may be long, and says so where there is more. */
export async function answerListing<Item>(
  terminal: Terminal,
  { noun, limit = terminal.json ? Number.POSITIVE_INFINITY : TABLE_ROWS }: { noun: string; limit?: number },
  listing: AsyncIterable<Item>,
  draw: (items: Item[]) => Text[],
): Promise<void> {
  terminal.progress(`Listing ${noun}s…`);
  const items = await collect(listing, limit + 1);
  answerList(terminal, noun, items.slice(0, limit), draw);
  if (items.length > limit && !terminal.json) terminal.note(`Showing ${count(limit, noun)}; raise --limit for more.`);
}
