import * as z from "zod";
import type { Context } from "../context.ts";
import { inJob } from "../features/forks/listing.ts";
import { inGroup, inLines } from "../features/groups/listing.ts";
import { withEveryTag } from "../features/tags/listing.ts";
import { hasTags } from "../features/tags/tags.rules.ts";
import { inOneBacklog } from "../matching/listing.ts";
import type { Control } from "../matching/queue.rules.ts";
import { listControls, readQueue } from "../matching/queues.store.ts";
import { inParallel } from "../parallel.ts";
import { compareText, upTo } from "../protocol/collections.ts";
import type { Page, TaskDescription } from "../protocol/tasks.ts";
import { addressId } from "../tasks/address.rules.ts";
import { errorOf } from "../tasks/endings.rules.ts";
import { rootOf } from "../tasks/jobs.rules.ts";
import type { Candidate, Filter, Position } from "../tasks/listing.ts";
import { ofQueues, readPosition, TASKS_PER_PAGE } from "../tasks/listing.ts";
import type { Task } from "../tasks/task.rules.ts";
import { findTasks } from "../tasks/task.store.ts";
import { traitsOf } from "../tasks/traits.rules.ts";
import { readPool } from "../workers/search.ts";
import { slotsOn } from "../workers/worker.rules.ts";
import { describeTasks } from "./describe-task.ts";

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
    while (waiting.length >= TASKS_PER_PAGE) yield waiting.splice(0, TASKS_PER_PAGE);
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
    same(parent, task.parent) &&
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
      if (tasks.size === TASKS_PER_PAGE) return answer(candidate);
    }
    pagesRead += 1;
    if (pagesRead >= mostPages || !ctx.hasTime()) return answer(candidates.at(-1));
  }
  return answer();
}
