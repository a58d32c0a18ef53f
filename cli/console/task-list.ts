import * as z from "zod";
import type { Client } from "../../sdk/index.ts";
import { compareText } from "../../shared/protocol/collections.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields, oneOf } from "../../shared/protocol/fields.ts";
import { type TaskFilter, type TaskState, taskFilter } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { collect, TABLE_ROWS } from "../listing.ts";
import { count } from "../output/words.ts";
import { type TaskRow, taskRow } from "./jobs.ts";
import { paceOf } from "./pace.ts";

/** The control plane lists in one order only, so another needs every match to be read. */
const MOST_SORTED = 2000;
const MOST_SELECTED = 10_000;

const STATES_FOR = {
  retry: ["failed"],
  cancel: ["delayed", "parked", "running", "suspended"],
} satisfies Record<string, TaskState[]>;

export type BulkVerb = keyof typeof STATES_FOR;
export const bulkVerb = oneOf(["retry", "cancel"]);

/** A page begins `skip` tasks into those that were submitted no later than `upTo`. */
const position = fields({
  order: oneOf(["oldest"]).optional(),
  upTo: z.string().optional(),
  skip: z
    .string()
    .regex(/^\d{1,9}$/, "must be a whole number")
    .transform(Number)
    .default(0),
});

/** One page of the tasks that match, and the parameters of the next page if there is one. */
export async function listTasks(client: Client, namespace: string, query: Record<string, string>) {
  const { order: writtenOrder, upTo: writtenUpTo, skip: writtenSkip, ...written } = query;
  const { order, upTo, skip } = validate(
    position,
    { order: writtenOrder, upTo: writtenUpTo, skip: writtenSkip },
    "page",
  );
  const filter: TaskFilter = written;
  const listing = client.tasks.list({ ...filter, until: upTo ?? filter.until, namespace });
  const read = (await collect(listing, order ? MOST_SORTED + 1 : skip + TABLE_ROWS + 1)).map(taskRow);
  const ordered = order ? oldestFirst(read) : read;
  const seen = ordered.slice(0, skip + TABLE_ROWS);
  const newestFirst = !order && filter.state !== "parked" && filter.state !== "running";
  return {
    tasks: seen.slice(skip),
    next: ordered.length > seen.length ? positionAfter(seen, newestFirst) : undefined,
    refreshMs: paceOf(read.length / TABLE_ROWS),
  };
}

function oldestFirst(tasks: TaskRow[]): TaskRow[] {
  if (tasks.length <= MOST_SORTED) return tasks.toSorted((a, b) => compareText(a.createdAt, b.createdAt));
  const message = `More than ${count(MOST_SORTED, "task")} match, which is too many to put oldest first. Narrow the filter.`;
  throw new TaskberthError("INVALID_REQUEST", message);
}

/** A list by time goes on from its last task's time, so that new tasks do not shift it and a deep page costs no more. */
function positionAfter(seen: TaskRow[], newestFirst: boolean): { upTo?: string; skip: string } {
  const upTo = newestFirst ? seen.at(-1)?.createdAt : undefined;
  const skipped = upTo === undefined ? seen : seen.filter(({ createdAt }) => createdAt === upTo);
  return { upTo, skip: String(skipped.length) };
}

/** The tasks that match and that `verb` applies to. The operator agrees to these, and exactly these are changed. */
export async function selectTasks(client: Client, namespace: string, { verb, ...written }: Record<string, string>) {
  const states: TaskState[] = STATES_FOR[validate(bulkVerb, verb, "verb")];
  const { state: wanted } = validate(taskFilter, written, "filter");
  const queueOf = new Map<string, string>();
  for (const state of states.filter((each) => wanted === undefined || each === wanted)) {
    for await (const { id, queue } of client.tasks.list({ ...written, state, namespace })) {
      if (queueOf.size === MOST_SELECTED) return selection(queueOf, true);
      queueOf.set(id, queue);
    }
  }
  return selection(queueOf, false);
}

function selection(queueOf: Map<string, string>, more: boolean) {
  return { ids: [...queueOf.keys()], queues: [...new Set(queueOf.values())], more };
}
