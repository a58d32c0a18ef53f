import type { Context } from "../../context.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import type { StreamPart } from "../../protocol/streams.ts";
import { quote } from "../../protocol/text.ts";
import { currentTask, endOfChain, notFound } from "../../tasks/chains.ts";
import { errorOf } from "../../tasks/endings.rules.ts";
import { forCaller } from "../../tasks/payloads.ts";
import { isIn, type TaskRef } from "../../tasks/task.rules.ts";
import { type Found, findTask } from "../../tasks/task.store.ts";
import { chunksOf, type Page, placeOf } from "./stream.rules.ts";
import { readPages } from "./stream.store.ts";

/** A chunk's cursor can be many times the size of its value, so an answer is bounded by their number too. */
const MOST_CHUNKS = 10_000;

function whatFollows(found: Found): Omit<StreamPart, "chunks"> {
  const task = currentTask(found);
  const error = task && errorOf(task);
  if (error) return { status: "failed", error };
  return { status: isIn(task, "completed") ? "completed" : "pending" };
}

/** The chunks after a cursor, as many as fit in one answer. */
export async function readStream(ctx: Context, ref: TaskRef, cursor: string | undefined): Promise<StreamPart> {
  const found = await endOfChain(ctx, await findTask(ctx.table, ref), { forWaiter: true });
  if (!found.task) throw notFound(ref);
  const { stream } = found.task;
  const after = cursor === undefined ? undefined : placeOf(cursor);
  if (after && after.page >= (stream?.pages ?? 0)) {
    const message = `The stream of task ${quote(ref.id)} has no chunk at the cursor ${quote(cursor)}.`;
    throw new TaskberthError("INVALID_REQUEST", message, { details: { field: "after" } });
  }
  if (!stream) return { chunks: [], ...whatFollows(found) };

  const last = stream.pages - 1;
  const read = (first: number) => readPages(ctx.table, { ...ref, id: stream.id }, first, last);
  let pages: Page[] = await read(after?.page ?? 0);
  // The cursor's own page may be all that came, and have nothing new.
  if (pages.length === 1 && after && after.page < last) pages = [...pages, ...(await read(after.page + 1))];
  // Only an audit removes pages, once their task has gone.
  if (pages[0]?.number !== (after?.page ?? 0)) throw notFound(ref);
  const chunks = pages.flatMap((page) => chunksOf(page, after));
  const isAll = pages.at(-1)?.number === last && chunks.length <= MOST_CHUNKS;
  const given = chunks.slice(0, MOST_CHUNKS).map((chunk) => ({ ...chunk, value: forCaller(ctx, chunk.value) }));
  return { chunks: given, ...(isAll ? whatFollows(found) : { status: "more" }) };
}
