import * as z from "zod";
import { inParallel } from "../../parallel.ts";
import { compareText, upTo } from "../../protocol/collections.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import type { Page, TaskDescription, taskFilter } from "../../protocol/tasks.ts";
import { traitsOf } from "../../rules/calls.ts";
import { addressId } from "../../rules/census.ts";
import { errorOf } from "../../rules/endings.ts";
import type { Control } from "../../rules/queue.ts";
import type { Task } from "../../rules/task.ts";
import { slotsOn } from "../../rules/worker.ts";
import { placeKey, readPointers } from "../../store/backlog.ts";
import { listControls, readQueue } from "../../store/queues.ts";
import { after } from "../../store/table.ts";
import { findTasks, listNewest, taskLists } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { readPool } from "../placement/census.ts";
import { describeTasks } from "./describe-task.ts";

type Filter = z.output<typeof taskFilter>;

const PAGE_SIZE = 100;
/** A request reads at least this many pages of candidates before it answers with less than a page of tasks. */
const FEWEST_PAGES_READ = 5;

const positionSchema = z.array(z.string().min(1).max(1000)).max(2);
type Position = z.output<typeof positionSchema>;

/** A task that may pass the filter, and the position from which a listing goes on after it. */
interface Candidate {
  id: string;
  at: Position;
}

/** Gives the candidates that come after a position, in order, some at a time. */
type Source = (ctx: Context, queues: Control[], filter: Filter, from: Position) => AsyncGenerator<Candidate[]>;

/** Sort keys are ordered by their UTF-8 bytes. */
const compareBytes = (a: string, b: string) => Buffer.compare(Buffer.from(a), Buffer.from(b));

/** Merges the queues' lists. Each is read a page at a time, and again only once the merge has used that page up. */
const newestFirst: Source = async function* (ctx, queues, { state, since, until }, [last]) {
  const readPage = async (list: string, before?: string) => {
    const page = await listNewest(ctx.table, list, { since, until, upTo: before, limit: PAGE_SIZE + 1 });
    return { list, entries: page.filter(({ order }) => order !== before), readTo: page[PAGE_SIZE]?.order };
  };
  const lists = queues.flatMap((queue) => taskLists(queue, queue.partitions, state));
  let pages = await inParallel(lists, (list) => readPage(list, last));
  for (;;) {
    // Beyond the newest of the places at which lists were cut short, an entry that was not read may come first.
    const horizon = pages
      .flatMap(({ readTo }) => readTo ?? [])
      .sort(compareBytes)
      .at(-1);
    const isCertain = ({ order }: { order: string }) => horizon === undefined || compareBytes(order, horizon) >= 0;
    const certain = pages.flatMap(({ entries }) => entries.filter(isCertain));
    yield certain.sort((a, b) => compareBytes(b.order, a.order)).map(({ id, order }) => ({ id, at: [order] }));
    if (horizon === undefined) return;
    pages = await inParallel(pages, async (page) =>
      page.readTo === horizon
        ? readPage(page.list, horizon)
        : { ...page, entries: page.entries.filter((entry) => !isCertain(entry)) },
    );
  }
};

const inBacklogOrder: Source = async function* (ctx, queues, { activity }, [lastBacklog = "", lastPlace]) {
  const views = await inParallel(queues, (queue) => readQueue(ctx.table, ctx.config, queue, "all"));
  const backlogs = views
    .flatMap((view) => view.addresses.map(({ doc }) => doc))
    .filter((address) => activity === undefined || address.activity === activity)
    .flatMap((address) => upTo(address.partitions).map((part) => ({ address, part, name: addressId(address) + part })))
    .filter(({ name }) => name >= lastBacklog)
    .sort((a, b) => compareText(a.name, b.name));
  for (const { address, part, name } of backlogs) {
    let place = name === lastBacklog ? lastPlace : undefined;
    do {
      const pointers = await readPointers(ctx.table, address, part, { from: place && after(place), limit: PAGE_SIZE });
      const places = pointers.map((pointer) => placeKey(pointer.place));
      yield pointers.map(({ id }, index) => ({ id, at: [name, places[index] ?? ""] }));
      place = places[PAGE_SIZE - 1];
    } while (place !== undefined);
  }
};

const inSlots: Source = async function* (ctx, queues, _filter, [last = ""]) {
  const slots = await inParallel(queues, async (queue) =>
    (await readPool(ctx, queue)).flatMap((worker) => slotsOn(worker, queue.queue)),
  );
  const ids = [...new Set(slots.flat().map(({ taskId }) => taskId))].filter((id) => id > last);
  yield ids.sort(compareText).map((id) => ({ id, at: [id] }));
};

/** The same candidates, a whole page at a time until the last. */
async function* inPages(source: AsyncGenerator<Candidate[]>): AsyncGenerator<Candidate[]> {
  let waiting: Candidate[] = [];
  for await (const candidates of source) {
    waiting = waiting.concat(candidates);
    while (waiting.length >= PAGE_SIZE) yield waiting.splice(0, PAGE_SIZE);
  }
  if (waiting.length > 0) yield waiting;
}

function matches(task: Task, { queue, state, activity, fairnessKey, errorCode, since, until }: Filter): boolean {
  const same = (wanted: string | undefined, actual: string | undefined) => wanted === undefined || wanted === actual;
  return (
    traitsOf(task).onRecord &&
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
  // Starting a source costs reads for every queue, so the more there are, the further one request goes.
  const mostPages = Math.max(FEWEST_PAGES_READ, queues.length);

  const tasks = new Map<string, Task>();
  const answer = async (last?: Candidate): Promise<Page<TaskDescription>> => ({
    items: await describeTasks(ctx, [...tasks.values()]),
    cursor: last && JSON.stringify(last.at),
  });
  let pagesRead = 0;
  for await (const candidates of inPages(source(ctx, queues, filter, from))) {
    const founds = await findTasks(
      ctx.table,
      candidates.map(({ id }) => ({ namespace, id })),
    );
    for (const [index, { task }] of founds.entries()) {
      if (task && matches(task, filter)) tasks.set(task.id, task);
      if (tasks.size === PAGE_SIZE) return answer(candidates[index]);
    }
    pagesRead += 1;
    if (pagesRead >= mostPages || !ctx.hasTime()) return answer(candidates[PAGE_SIZE - 1]);
  }
  return answer();
}
