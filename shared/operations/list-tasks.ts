import * as z from "zod";
import type { Context } from "../context.ts";
import { readPool } from "../diagnosis/explain.ts";
import { type AddressRef, addressId } from "../diagnosis/reasons.rules.ts";
import { inJob } from "../features/forks/listing.ts";
import { type GroupRef, lineOf } from "../features/groups/group.rules.ts";
import { listWaitingGroups, readGroup } from "../features/groups/group.store.ts";
import { readPermits } from "../features/groups/permits.store.ts";
import { hasTags } from "../features/tags/tags.rules.ts";
import { placeKey, readPointers } from "../matching/backlog.store.ts";
import type { Control } from "../matching/queue.rules.ts";
import { listControls, readQueue } from "../matching/queues.store.ts";
import { inParallel } from "../parallel.ts";
import { compareText, upTo } from "../protocol/collections.ts";
import type { Page, TaskDescription } from "../protocol/tasks.ts";
import { after } from "../table/table.ts";
import { errorOf } from "../tasks/endings.rules.ts";
import { parentOf, rootOf } from "../tasks/jobs.rules.ts";
import type { Task } from "../tasks/task.rules.ts";
import { findTasks } from "../tasks/task.store.ts";
import { traitsOf } from "../tasks/traits.rules.ts";
import { slotsOn } from "../workers/worker.rules.ts";
import { describeTasks } from "./describe-task.ts";
import {
  type Candidate,
  type Filter,
  ofQueues,
  PAGE_SIZE,
  type Position,
  readPosition,
  withEveryTag,
} from "./list-by-time.ts";

/** A request reads at least this many pages of candidates before it answers with less than a page of tasks. */
const FEWEST_PAGES_READ = 5;

const positionSchema = z.array(z.string().min(1).max(16_000)).max(2);

/** Gives the candidates that come after a position, in order, some at a time. */
type Source = (ctx: Context, queues: Control[], filter: Filter, from: Position) => AsyncGenerator<Candidate[]>;

const inBacklogOrder: Source = async function* (ctx, queues, { activity }, [lastBacklog = "", lastPlace]) {
  const views = await inParallel(queues, (queue) => readQueue(ctx.table, ctx.config, queue, "all"));
  const backlogs = views
    .flatMap((view) => view.addresses.map(({ doc }) => doc))
    .filter((address) => activity === undefined || address.activity === activity)
    .flatMap((address) => upTo(address.partitions).map((part) => ({ address, part, name: addressId(address) + part })))
    .filter(({ name }) => name >= lastBacklog)
    .sort((a, b) => compareText(a.name, b.name));
  for (const { address, part, name } of backlogs) {
    yield* inOneBacklog(ctx, address, part, name, name === lastBacklog ? lastPlace : undefined);
  }
  const namespace = queues[0]?.namespace;
  if (namespace !== undefined) yield* inLines(ctx, namespace, [lastBacklog, lastPlace]);
};

async function* inOneBacklog(ctx: Context, address: AddressRef, partition: number, name: string, lastPlace?: string) {
  let place = lastPlace;
  do {
    const pointers = await readPointers(ctx.table, address, partition, {
      from: place && after(place),
      limit: PAGE_SIZE,
    });
    const places = pointers.map((pointer) => placeKey(pointer.place));
    yield pointers.map(({ id }, index): Candidate => ({ id, at: [name, places[index] ?? ""] }));
    place = places[PAGE_SIZE - 1];
  } while (place !== undefined);
}

/** The name of a group's line in a position. It sorts after that of every backlog. */
const LINE = "~";

/** The tasks that wait for their groups, by key. */
async function* inLines(ctx: Context, namespace: string, [lastName = "", lastPlace]: (string | undefined)[]) {
  const inLine = (key: string, place?: string) => inOneBacklog(ctx, lineOf({ namespace, key }), 0, LINE + key, place);
  let lastKey = lastName.startsWith(LINE) ? lastName.slice(LINE.length) : undefined;
  if (lastKey !== undefined) yield* inLine(lastKey, lastPlace);
  do {
    const keys = await listWaitingGroups(ctx.table, namespace, { after: lastKey, limit: PAGE_SIZE });
    for (const key of keys) yield* inLine(key);
    lastKey = keys[PAGE_SIZE - 1];
  } while (lastKey !== undefined);
}

/** A group's tasks that are running or parked: first those that hold its permits, by id, and then its line. */
async function* inGroup(ctx: Context, ref: GroupRef, { state }: Filter, [lastName = "", last]: Position) {
  if (lastName !== LINE) {
    const stored = await readGroup(ctx.table, ref);
    const permits = stored ? await readPermits(ctx.table, stored.group) : [];
    const ids = new Set(permits.map(({ taskId }) => taskId).filter((id) => id > (last ?? "")));
    yield [...ids].sort(compareText).map((id): Candidate => ({ id, at: ["permits", id] }));
  }
  if (state === "parked") yield* inOneBacklog(ctx, lineOf(ref), 0, LINE, lastName === LINE ? last : undefined);
}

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

/** Two submits of one id may each have left an entry, and only that of the one which made the task counts. */
const standsFor = ({ createdAt }: Candidate, task: Task) => createdAt === undefined || createdAt === task.createdAt;

function matches(task: Task, filter: Filter): boolean {
  const { queue, state, activity, fairnessKey, group, root, parent, errorCode, tags = {}, since, until } = filter;
  const same = (wanted: string | undefined, actual: string | undefined) => wanted === undefined || wanted === actual;
  return (
    traitsOf(task).onRecord &&
    same(queue, task.queue) &&
    same(state, task.status.state) &&
    same(activity, task.activity) &&
    same(fairnessKey, task.options.fairnessKey) &&
    same(group, task.options.group?.key) &&
    same(root, rootOf(task)) &&
    same(parent, parentOf(task)) &&
    same(errorCode, (errorOf(task) ?? task.lastError)?.code) &&
    hasTags(task, tags) &&
    task.createdAt >= (since ?? 0) &&
    task.createdAt <= (until ?? Number.POSITIVE_INFINITY)
  );
}

/** The candidates a page at a time, and how many of those pages one request reads. */
async function candidatesFor(ctx: Context, namespace: string, filter: Filter, from: Position) {
  if (Object.keys(filter.tags ?? {}).length > 0) {
    return { pages: withEveryTag(ctx, namespace, filter, from), mostPages: FEWEST_PAGES_READ };
  }
  const { group: key, state, order } = filter;
  if ((filter.root ?? filter.parent) !== undefined && order === undefined) {
    return { pages: inPages(inJob(ctx, namespace, filter, from)), mostPages: FEWEST_PAGES_READ };
  }
  if (key !== undefined && order === undefined && (state === "parked" || state === "running")) {
    return { pages: inPages(inGroup(ctx, { namespace, key }, filter, from)), mostPages: FEWEST_PAGES_READ };
  }
  const queues =
    filter.queue === undefined
      ? await listControls(ctx.table, namespace)
      : [(await readQueue(ctx.table, ctx.config, { namespace, queue: filter.queue })).control];
  // Starting a source costs reads for every queue, so the more there are, the further one request goes.
  const mostPages = Math.max(FEWEST_PAGES_READ, queues.length);
  return { pages: inPages(sourceFor(filter)(ctx, queues, filter, from)), mostPages };
}

function sourceFor({ state, order }: Filter): Source {
  if (order !== undefined) return ofQueues;
  return state === "parked" ? inBacklogOrder : state === "running" ? inSlots : ofQueues;
}

/** Tasks come newest first, except that with no `order` or `tags`, parked ones come in backlog order and running ones by id. */
export async function listTasks(ctx: Context, namespace: string, filter: Filter, cursor?: string) {
  const { pages, mostPages } = await candidatesFor(
    ctx,
    namespace,
    filter,
    readPosition(positionSchema, cursor ?? "[]"),
  );
  const tasks = new Map<string, Task>();
  const answer = async (last?: Candidate): Promise<Page<TaskDescription>> => ({
    items: await describeTasks(ctx, [...tasks.values()]),
    cursor: last && JSON.stringify(last.at),
  });
  let pagesRead = 0;
  for await (const candidates of pages) {
    const founds = await findTasks(
      ctx.table,
      candidates.map(({ id }) => ({ namespace, id })),
    );
    for (const [index, { task }] of founds.entries()) {
      const candidate = candidates[index] as Candidate;
      if (task && standsFor(candidate, task) && matches(task, filter)) tasks.set(task.id, task);
      if (tasks.size === PAGE_SIZE) return answer(candidate);
    }
    pagesRead += 1;
    if (pagesRead >= mostPages || !ctx.hasTime()) return answer(candidates.at(-1));
  }
  return answer();
}
