import * as z from "zod";
import type { Client } from "../../sdk/index.ts";
import { fields, oneOf } from "../../shared/protocol/fields.ts";
import { type TaskFilter, type TaskState, taskFilter } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { badUsage } from "../output/failure.ts";
import { collect, TABLE_ROWS } from "../output/listing.ts";
import { type Match, matchOf, selectForCancel, selectForRetry } from "../tasks/selection.ts";
import { type TaskRow, taskRow } from "./jobs.ts";
import { paceOf } from "./pace.ts";
import { wholeNumber } from "./query.ts";

const MOST_SELECTED = 10_000;

const STATES_FOR = {
  retry: ["failed"],
  cancel: ["delayed", "parked", "running", "suspended"],
} satisfies Record<string, TaskState[]>;

export type BulkVerb = keyof typeof STATES_FOR;
export const bulkVerb = oneOf(["retry", "cancel"]);

/** A page begins `skip` tasks into the list. With `from`, the list begins at that time of submission. */
const position = fields({
  from: z.string().optional(),
  skip: wholeNumber.default(0),
});

/** The page's parameters are those of a listing, except that `tag` is one name and its value. */
function filterOf({ tag, ...written }: Record<string, string>): TaskFilter {
  if (tag === undefined) return written;
  const cut = tag.indexOf("=");
  if (cut < 1) throw badUsage(`A tag is a name and a value, such as order=A-17; got ${quote(tag)}.`);
  return { ...written, tags: { [tag.slice(0, cut)]: tag.slice(cut + 1) } };
}

function isByTime({ order, tags, root, parent, state }: TaskFilter): boolean {
  if (order ?? tags) return true;
  return (root ?? parent) === undefined && state !== "parked" && state !== "running";
}

/** One page of the tasks that match, and the parameters of the next page if there is one. */
export async function listTasks(client: Client, namespace: string, query: Record<string, string>) {
  const { from: writtenFrom, skip: writtenSkip, ...written } = query;
  const { from, skip } = validate(position, { from: writtenFrom, skip: writtenSkip }, "page");
  const filter = filterOf(written);
  const bound = filter.order === "oldest" ? { since: from ?? filter.since } : { until: from ?? filter.until };
  const listing = client.tasks.list({ ...filter, ...bound, namespace });
  const read = (await collect(listing, skip + TABLE_ROWS + 1)).map(taskRow);
  const seen = read.slice(0, skip + TABLE_ROWS);
  return {
    tasks: seen.slice(skip),
    next: read.length > seen.length ? positionAfter(seen, isByTime(filter)) : undefined,
    refreshMs: paceOf(read.length / TABLE_ROWS),
  };
}

/** A list by time goes on from its last task's time, so that new tasks do not shift it and a deep page costs no more. */
function positionAfter(seen: TaskRow[], byTime: boolean): { from?: string; skip: string } {
  const from = byTime ? seen.at(-1)?.createdAt : undefined;
  const skipped = from === undefined ? seen : seen.filter(({ createdAt }) => createdAt === from);
  return { from, skip: String(skipped.length) };
}

/** The tasks that match and that `verb` applies to. The operator agrees to these, and exactly these are changed. */
export async function selectTasks(client: Client, namespace: string, { verb, ...written }: Record<string, string>) {
  const chosen = validate(bulkVerb, verb, "verb");
  const filter = filterOf(written);
  const { state: wanted } = validate(taskFilter, filter, "filter");
  const states = STATES_FOR[chosen].filter((each) => wanted === undefined || each === wanted);
  async function* everyMatch(): AsyncIterable<Match> {
    for (const state of states) {
      for await (const task of client.tasks.list({ ...filter, state, namespace })) yield matchOf(task);
    }
  }
  const found = await collect(everyMatch(), MOST_SELECTED + 1);
  const matches = found.slice(0, MOST_SELECTED);
  const selection = chosen === "retry" ? await selectForRetry(client, namespace, matches) : selectForCancel(matches);
  return { ...selection, more: found.length > MOST_SELECTED };
}
