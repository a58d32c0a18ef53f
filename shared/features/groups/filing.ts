// Keeps a group's item within one write unit, by moving the records of its permits to pages.

import type { Context } from "../../context.ts";
import { filePermits, openBook, readGroup, type StoredGroup } from "./group.store.ts";
import { fileableIn, type Holdings, PERMITS_PER_WRITE, pagesOf } from "./permits.rules.ts";
import { removePages, writeNextPage } from "./permits.store.ts";

/** How many records, and how many freed places, gather in the item before they are cleared out together. */
const RECORDS_TO_FILE = 6;
const PLACES_TO_DROP = 32;
const ATTEMPTS = 3;

const countFileable = (holdings: Holdings) => fileableIn(holdings).length;

/** Of all the writers that add to a count, only the one that takes it past a multiple of `step` is told so. */
const passesMultiple = (count: number, added: number, step: number) =>
  count >= step && Math.floor(count / step) > Math.floor((count - added) / step);

/** Files once, and gives the group as it then is. A page is written before the group's item refers to it. */
async function fileOnce(ctx: Context, stored: StoredGroup): Promise<StoredGroup | undefined> {
  const { table } = ctx;
  const { group } = stored;
  const { book } = group;
  if (!book) return openBook(table, group, ctx.random);
  const fileable = fileableIn(group);
  const page = fileable.length > 0 ? await writeNextPage(table, group, book, fileable.slice(0, PERMITS_PER_WRITE)) : [];
  // The page may be that of an earlier try, and have permits on it that were freed since.
  const moved = page.filter(({ id }) => fileable.some((permit) => permit.id === id));
  const saved = await filePermits(table, stored, book, moved);
  if (!saved) {
    const current = await readGroup(table, group);
    // Nothing leads to a page that was written after its book had been closed.
    if (current?.group.book?.id !== book.id) await removePages(table, group, book, [book.nextPage]);
    return current;
  }

  const spent = [...stored.pages, ...pagesOf(page.map(({ place }) => place))].filter((n) => !saved.pages.includes(n));
  await removePages(table, group, book, spent);
  return saved;
}

/** Filing only saves money, so a failure is left to the next writer that is due to file. */
async function file(ctx: Context, written: StoredGroup): Promise<void> {
  const isCrowded = ({ group, freed }: StoredGroup) =>
    countFileable(group) >= RECORDS_TO_FILE || freed.length >= PLACES_TO_DROP;
  await ctx.attempt("file a group's permits", async () => {
    let stored: StoredGroup | undefined = written;
    for (let attempt = 0; attempt < ATTEMPTS && stored && isCrowded(stored); attempt++) {
      stored = await fileOnce(ctx, stored);
    }
  });
}

/** Files if it is the turn of the write that changed `before` to `next`, and left the group as `written`. */
export async function fileIfDue(ctx: Context, before: Holdings, next: Holdings, written: StoredGroup): Promise<void> {
  const records = countFileable(next) - countFileable(before);
  const places = before.filed.size - next.filed.size;
  const isDue =
    passesMultiple(countFileable(written.group), records, RECORDS_TO_FILE) ||
    passesMultiple(written.freed.length, places, PLACES_TO_DROP);
  if (isDue) await file(ctx, written);
}
