// Reads a job, and folds it into an outline that stays short however many tasks it has.
import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { groupBy, present, sumOf } from "../../shared/protocol/collections.ts";
import { nobodyServes } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";
import { count } from "../output/words.ts";
import { failedChildOf, findTask, latestTask } from "./jobs.ts";

/** A job of up to this many tasks is never folded. */
const SMALL_JOB = 30;
/** How many children of a fork are shown, by its depth. A deeper fork shows one. */
const CHILDREN_SHOWN = [10, 3];
const LINKS_SHOWN = { first: 2, last: 5 };
/** Where the listing is cut short, this many of the children that the job waits for are read one by one. */
const AWAITED_READ = 5;
/** So are this many of its failed tasks, each with up to `ANCESTORS_READ` unread tasks that lead to it. */
const FAILURES_READ = 5;
const ANCESTORS_READ = 8;
const KINDS_NAMED = 4;

export interface Job {
  /** Each task comes before its children and its continuation or cleanup. */
  tasks: TaskDescription[];
  isWhole: boolean;
}

/** The job that `task` belongs to: its first `most` tasks and, where it has more, those that say where it stands. */
export async function readJob(client: Client, task: TaskDescription, most: number): Promise<Job> {
  const { namespace, root } = task;
  const listed = await collect(client.tasks.list({ namespace, root }), most + 1);
  const isWhole = listed.length <= most;
  const first = listed.slice(0, most);
  const front = isWhole ? [] : await readFront(client, namespace, root);
  const failures = isWhole ? [] : await readFailures(client, task, first, front);
  const tasks = new Map([...first, ...failures, ...front, task].map((each) => [each.id, each]));
  return { tasks: [...tasks.values()], isWhole };
}

/** The first of the failures that the job's forks have counted, each after the unread tasks that lead to it. */
async function readFailures(
  client: Client,
  { namespace, root }: TaskDescription,
  first: TaskDescription[],
  front: TaskDescription[],
): Promise<TaskDescription[]> {
  const counted = Math.max(0, ...[...first, ...front].map(({ children }) => children?.failed ?? 0));
  if (counted === 0) return [];
  // With an order, the listing reads the namespace's failed tasks and not every task of the job.
  const listing = client.tasks.list({ namespace, root, state: "failed", order: "oldest", since: first[0]?.createdAt });
  const failed = await collect(listing, Math.min(counted, FAILURES_READ));
  const known = new Set(first.map(({ id }) => id));

  async function pathTo(task: TaskDescription, readsLeft: number): Promise<TaskDescription[]> {
    if (task.parent === undefined || known.has(task.parent) || readsLeft === 0) return [task];
    const parent = await findTask(client, namespace, task.parent);
    return parent ? [...(await pathTo(parent, readsLeft - 1)), task] : [task];
  }
  return (await inParallel(failed, (task) => pathTo(task, ANCESTORS_READ), REQUESTS_AT_ONCE)).flat();
}

async function readFront(client: Client, namespace: string, root: string): Promise<TaskDescription[]> {
  const latest = await findTask(client, namespace, root, { follow: true });
  if (!latest) return [];
  const ids = [failedChildOf(latest), latest.cleanup?.id, ...(latest.waitsForChildren ?? [])]
    .filter(present)
    .slice(0, AWAITED_READ);
  const withLatestTask = async (id: string) => {
    const child = await findTask(client, namespace, id);
    return child ? [child, await latestTask(client, child)] : [];
  };
  return [latest, ...(await inParallel(ids, withLatestTask, REQUESTS_AT_ONCE)).flat()];
}

interface Link {
  task: TaskDescription;
  children: Chain[];
}

/** The job's first task or a child, and the tasks that it was continued as. A cleanup comes last. */
type Chain = Link[];

function chainOf(tasks: TaskDescription[]): Chain {
  const top: Chain = [];
  const places = new Map<string | undefined, { link: Link; chain: Chain }>();
  const lastWithIndex = new Map<number | undefined, Chain>([[undefined, top]]);
  for (const task of tasks) {
    const link: Link = { task, children: [] };
    const parent = places.get(task.parent);
    const isForked = parent !== undefined && parent.link.task.continuedAs !== task.id && task.childIndex !== undefined;
    // The task before this one may be unread or past its retention.
    const chain = isForked ? [] : (parent?.chain ?? lastWithIndex.get(task.childIndex) ?? top);
    if (isForked) parent.link.children.push(chain);
    chain.push(link);
    places.set(task.id, { link, chain });
    lastWithIndex.set(task.childIndex, chain);
  }
  return top;
}

/** A task with what is shown of its children, or a sentence on the tasks that are left out. */
export type Entry<Task = TaskDescription> =
  | { task: Task; followsAnother: boolean; children: Entry<Task>[] }
  | { folded: string /** Set where they are this task's children. */; parent?: string };

interface Folding {
  unfolded: boolean;
  /** The task that was asked about, and those that lead to it. */
  kept: Set<string>;
}

/** With `unfolded`, every task that was read is shown. `focus` always is. */
export function outlineOf({ tasks }: Job, focus: string, unfolded = false): Entry[] {
  const parents = new Map(tasks.map(({ id, parent }) => [id, parent]));
  const kept = new Set<string>();
  for (let id: string | undefined = focus; id !== undefined; id = parents.get(id)) kept.add(id);
  return outlineChain(chainOf(tasks), 0, { unfolded: unfolded || tasks.length <= SMALL_JOB, kept });
}

function outlineChain(chain: Chain, depth: number, folding: Folding): Entry[] {
  const lastKept = chain.findLastIndex(({ task }) => folding.kept.has(task.id));
  const isShown = (at: number) =>
    folding.unfolded || at === lastKept || at < LINKS_SHOWN.first || at >= chain.length - LINKS_SHOWN.last;
  const shown = [...chain.entries()].filter(([at]) => isShown(at));
  return shown.flatMap(([at, link], place): Entry[] => {
    const [before = -1] = shown[place - 1] ?? [];
    const entry = { task: link.task, followsAnother: at > 0, children: outlineChildren(link, depth, folding) };
    if (at - before > 1) return [{ folded: count(at - before - 1, "more task") }, entry];
    const followsOn = at === 0 || comesStraightAfter(chain[before]?.task, link.task);
    return followsOn ? [entry] : [{ folded: "tasks that were not read, or are past their retention" }, entry];
  });
}

function comesStraightAfter(before: TaskDescription | undefined, task: TaskDescription): boolean {
  return before?.continuedAs === task.id || (task.ended !== undefined && before?.id === task.parent);
}

const STATES_BY_INTEREST = ["failed", "stuck", "running", "suspended", "delayed", "parked", "cancelled", "completed"];

function standingOf(chain: Chain): string {
  const { state = "", reason, continuedAs } = chain.at(-1)?.task ?? {};
  if (continuedAs !== undefined) return "continued";
  return nobodyServes(reason) ? "stuck" : state;
}

/** The children most worth a line: a few in each state, so that many of one kind do not hide the others. */
function mostTelling(chains: Chain[], most: number): Chain[] {
  const failuresIn = (chain: Chain) => sumOf(chain, ({ task }) => task.children?.failed ?? 0);
  const worstFirst = chains.toSorted((a, b) => failuresIn(b) - failuresIn(a));
  const byState = STATES_BY_INTEREST.map((state) => worstFirst.filter((chain) => standingOf(chain) === state));
  const inTurns = byState.flatMap((alike) => alike.slice(0, most).map((chain, turn) => ({ chain, turn })));
  const isDull = ({ chain, turn }: (typeof inTurns)[number]) =>
    turn > 0 && ["cancelled", "completed"].includes(standingOf(chain));
  const telling = inTurns.filter((each) => !isDull(each)).sort((a, b) => a.turn - b.turn);
  return telling.slice(0, most).map(({ chain }) => chain);
}

function outlineChildren({ task, children }: Link, depth: number, folding: Folding): Entry[] {
  const most = CHILDREN_SHOWN[depth] ?? 1;
  const telling = new Set(folding.unfolded || children.length <= most ? children : mostTelling(children, most));
  const isShown = (chain: Chain) => telling.has(chain) || chain.some((link) => folding.kept.has(link.task.id));
  const hidden = children.filter((chain) => !isShown(chain));
  // A join has the counts of the children that it joins, which are not its own.
  const hasForked = children.length > 0 || task.waitsForChildren !== undefined || failedChildOf(task) !== undefined;
  const absent = hasForked ? (task.children?.total ?? 0) - children.length : 0;
  const notes = [
    ...(hidden.length > 0 ? [`${count(hidden.length, "more", "more")}: ${tally(hidden)}`] : []),
    ...(absent > 0 ? [`${count(absent, "other")}, not created or not read`] : []),
  ];
  return [
    ...children.filter(isShown).flatMap((chain) => outlineChain(chain, depth + 1, folding)),
    ...notes.map((folded) => ({ folded, parent: task.id })),
  ];
}

function tally(chains: Chain[]): string {
  const activities = new Set(chains.map((chain) => chain[0]?.task.activity));
  const activityOf = (chain: Chain) => (activities.size > KINDS_NAMED ? "" : ` ${quote(chain[0]?.task.activity)}`);
  const kindOf = (chain: Chain) => `${activityOf(chain)} ${standingOf(chain)}`;
  return groupBy(chains, kindOf)
    .map((alike) => `${alike.length.toLocaleString("en-US")}${kindOf(alike[0])}`)
    .join(", ");
}
