import * as z from "zod";
import { inParallel } from "../../parallel.ts";
import { compareText, upTo } from "../../protocol/collections.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import type { Page, TaskDescription, taskFilter } from "../../protocol/tasks.ts";
import { addressId } from "../../rules/census.ts";
import type { Control } from "../../rules/queue.ts";
import type { Task } from "../../rules/task.ts";
import { slotsOn } from "../../rules/worker.ts";
import { placeKey, readRows } from "../../store/backlog.ts";
import { listControls, readQueue } from "../../store/queues.ts";
import { after } from "../../store/table.ts";
import { findTasks, listNewest, taskLists } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { readPool } from "../workers/census.ts";
import { describeTasks } from "./describe.ts";
import { errorOf } from "./results.ts";

type Filter = z.output<typeof taskFilter>;

const PAGE_SIZE = 100;

const positionSchema = z.array(z.string().min(1).max(1000)).max(2);
type Position = z.output<typeof positionSchema>;

/** Up to a page of candidates that come after a position, each with its own. */
type Source = (
  ctx: Context,
  queues: Control[],
  filter: Filter,
  from: Position,
) => Promise<{ id: string; at: Position }[]>;

const newestFirst: Source = async (ctx, queues, { state, since, until }, [last]) => {
  const lists = queues.flatMap((queue) => taskLists(queue, queue.partitions, state));
  const pages = await inParallel(lists, (list) =>
    listNewest(ctx.table, list, { since, until, upTo: last, limit: PAGE_SIZE + 1 }),
  );
  const entries = new Map(pages.flat().map(({ id, order }) => [order, { id, at: [order] }]));
  if (last) entries.delete(last);
  return [...entries].sort(([a], [b]) => Buffer.compare(Buffer.from(b), Buffer.from(a))).map(([, entry]) => entry);
};

const inBacklogOrder: Source = async (ctx, queues, { activity }, [lastBacklog = "", lastPlace]) => {
  const views = await inParallel(queues, (queue) => readQueue(ctx.table, ctx.config, queue));
  const backlogs = views
    .flatMap((view) => view.addresses.map(({ doc }) => doc))
    .filter((address) => activity === undefined || address.activity === activity)
    .flatMap((address) => upTo(address.partitions).map((part) => ({ address, part, name: addressId(address) + part })))
    .filter(({ name }) => name >= lastBacklog)
    .sort((a, b) => compareText(a.name, b.name));
  const candidates = [];
  for (const { address, part, name } of backlogs) {
    if (candidates.length >= PAGE_SIZE) break;
    const from = name === lastBacklog && lastPlace ? after(lastPlace) : undefined;
    const rows = await readRows(ctx.table, address, part, { from, limit: PAGE_SIZE });
    candidates.push(...rows.map(({ id, place }) => ({ id, at: [name, placeKey(place)] })));
  }
  return candidates;
};

const inSlots: Source = async (ctx, queues, _filter, [last = ""]) => {
  const slots = await inParallel(queues, async (queue) =>
    (await readPool(ctx, queue)).flatMap((worker) => slotsOn(worker, queue.queue)),
  );
  const ids = [...new Set(slots.flat().map(({ taskId }) => taskId))].filter((id) => id > last);
  return ids.sort(compareText).map((id) => ({ id, at: [id] }));
};

function matches(task: Task, { queue, state, activity, fairnessKey, errorCode, since, until }: Filter): boolean {
  const same = (wanted: string | undefined, actual: string | undefined) => wanted === undefined || wanted === actual;
  return (
    !task.request &&
    same(queue, task.queue) &&
    same(state, task.status.state) &&
    same(activity, task.activity) &&
    same(fairnessKey, task.options.fairnessKey) &&
    same(errorCode, (errorOf(task) ?? task.lastError)?.code) &&
    task.createdAt >= (since ?? 0) &&
    task.createdAt <= (until ?? Number.POSITIVE_INFINITY)
  );
}

function readCursor(cursor: string | undefined): Position {
  try {
    return positionSchema.parse(JSON.parse(cursor ?? "[]"));
  } catch (cause) {
    throw new TaskberthError("INVALID_REQUEST", "Invalid request: cursor is not from an earlier page.", { cause });
  }
}

/** Parked tasks come in backlog order, running ones by id, and all others newest first. */
export async function listTasks(ctx: Context, namespace: string, filter: Filter, cursor?: string) {
  const from = readCursor(cursor);
  const queues =
    filter.queue === undefined
      ? await listControls(ctx.table, namespace)
      : [(await readQueue(ctx.table, ctx.config, { namespace, queue: filter.queue })).control];
  const source = filter.state === "parked" ? inBacklogOrder : filter.state === "running" ? inSlots : newestFirst;
  const candidates = (await source(ctx, queues, filter, from)).slice(0, PAGE_SIZE);
  const refs = [...new Set(candidates.map(({ id }) => id))].map((id) => ({ namespace, id }));
  const tasks = (await findTasks(ctx.table, refs)).flatMap(({ task }) => (task && matches(task, filter) ? [task] : []));
  const last = candidates[PAGE_SIZE - 1];
  return {
    items: await describeTasks(ctx, tasks),
    cursor: last && JSON.stringify(last.at),
  } satisfies Page<TaskDescription>;
}
