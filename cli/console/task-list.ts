import * as z from "zod";
import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { fields, oneOf } from "../../shared/protocol/fields.ts";
import { type TaskFilter, type TaskState, taskFilter } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { badUsage } from "../output/failure.ts";
import { collect, REQUESTS_AT_ONCE, TABLE_ROWS } from "../output/listing.ts";
import { findTask } from "../tasks/jobs.ts";
import { type Match, matchOf, selectForCancel, selectForRetry } from "../tasks/selection.ts";
import { type ListedTask, type TaskRow, taskRow } from "./jobs.ts";
import { paceOf } from "./pace.ts";
import { wholeNumber } from "./query.ts";

const MOST_SELECTED = 10_000;

/** Finding the task that a continued one has reached costs an invocation, unless it is on the same page. */
const CHAINS_FOLLOWED = 25;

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
  const { tasks, calls } = await withLatest(client, namespace, seen.slice(skip));
  return {
    tasks,
    next: read.length > seen.length ? positionAfter(seen, isByTime(filter)) : undefined,
    refreshMs: paceOf(read.length / TABLE_ROWS + calls),
  };
}

/** Gives each continued task the `latest` one of its chain, which is what tells how its job stands. */
async function withLatest(client: Client, namespace: string, rows: TaskRow[]) {
  const byId = new Map(rows.map((row) => [row.id, row]));
  function lastOnPage(row: TaskRow): TaskRow {
    const next = row.continuedAs === undefined ? undefined : byId.get(row.continuedAs);
    return next ? lastOnPage(next) : row;
  }
  async function follow({ id }: TaskRow) {
    const latest = await findTask(client, namespace, id, { follow: true });
    return [id, latest && taskRow(latest)] as const;
  }
  const leavingPage = rows.filter(({ continuedAs }) => continuedAs !== undefined && !byId.has(continuedAs));
  const followed = new Map(await inParallel(leavingPage.slice(0, CHAINS_FOLLOWED), follow, REQUESTS_AT_ONCE));

  const tasks = rows.map((row): ListedTask => {
    if (row.continuedAs === undefined) return row;
    const last = lastOnPage(row);
    return { ...row, latest: last.continuedAs === undefined ? last : followed.get(last.id) };
  });
  return { tasks, calls: followed.size };
}

/** How many tasks match. It reads them all, so it is done only when asked for. */
export async function countTasks(client: Client, namespace: string, query: Record<string, string>) {
  let total = 0;
  for await (const _ of client.tasks.list({ ...filterOf(query), namespace })) {
    if (total === MOST_SELECTED) return { total, more: true };
    total++;
  }
  return { total, more: false };
}

/** A list by time goes on from its last task's time, so that new tasks do not shift it and a deep page costs no more. */
function positionAfter(seen: TaskRow[], byTime: boolean): { from?: string; skip: string } {
  const from = byTime ? seen.at(-1)?.createdAt : undefined;
  const skipped = from === undefined ? seen : seen.filter(({ createdAt }) => createdAt === from);
  return { from, skip: String(skipped.length) };
}

/** A task was cancelled on purpose, so it is retried only by a filter that names that state. */
function statesFor(verb: BulkVerb, wanted: TaskState | undefined): TaskState[] {
  if (verb === "retry" && wanted === "cancelled") return [wanted];
  return STATES_FOR[verb].filter((each) => wanted === undefined || each === wanted);
}

/** The tasks that match and that `verb` applies to. The operator agrees to these, and exactly these are changed. */
export async function selectTasks(client: Client, namespace: string, { verb, ...written }: Record<string, string>) {
  const chosen = validate(bulkVerb, verb, "verb");
  const filter = filterOf(written);
  const { state: wanted } = validate(taskFilter, filter, "filter");
  const states = statesFor(chosen, wanted);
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
