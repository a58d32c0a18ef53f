import * as z from "zod";
import type { Client } from "../../sdk/index.ts";
import { fields, oneOf } from "../../shared/protocol/fields.ts";
import { type TaskFilter, type TaskState, taskFilter } from "../../shared/protocol/tasks.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { collect, TABLE_ROWS } from "../listing.ts";
import { type TaskRow, taskRow } from "./jobs.ts";
import { paceOf } from "./pace.ts";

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
  skip: z
    .string()
    .regex(/^\d{1,9}$/, "must be a whole number")
    .transform(Number)
    .default(0),
});

/** One page of the tasks that match, and the parameters of the next page if there is one. */
export async function listTasks(client: Client, namespace: string, query: Record<string, string>) {
  const { from: writtenFrom, skip: writtenSkip, ...written } = query;
  const { from, skip } = validate(position, { from: writtenFrom, skip: writtenSkip }, "page");
  const filter: TaskFilter = written;
  const bound = filter.order === "oldest" ? { since: from ?? filter.since } : { until: from ?? filter.until };
  const listing = client.tasks.list({ ...filter, ...bound, namespace });
  const read = (await collect(listing, skip + TABLE_ROWS + 1)).map(taskRow);
  const seen = read.slice(0, skip + TABLE_ROWS);
  const byTime = filter.order !== undefined || (filter.state !== "parked" && filter.state !== "running");
  return {
    tasks: seen.slice(skip),
    next: read.length > seen.length ? positionAfter(seen, byTime) : undefined,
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
