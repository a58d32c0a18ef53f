// The candidates of a listing by `root` or `parent`. No index has them: each task leads to its children and its continuation.
import * as z from "zod";
import type { Context } from "../../context.ts";
import { upTo } from "../../protocol/collections.ts";
import type { Candidate, Filter, Position } from "../../tasks/listing.ts";
import { readPosition, TASKS_PER_PAGE } from "../../tasks/listing.ts";
import { isIn, type Task } from "../../tasks/task.rules.ts";
import { findTask, findTasks } from "../../tasks/task.store.ts";
import { childId } from "./members.rules.ts";

/** What is still to be visited: one task, the children of a fork from some index on, or the kept end of a chain. */
const branch = z.union([
  // `latest` is where to go on if the task is a link of a chain and is past its retention.
  z.object({ id: z.string().max(1000), latest: z.string().max(1000).optional() }),
  z.object({ fork: z.string().max(100), from: z.int().min(0), total: z.int().min(0) }),
  // The link `missing` is past its retention, and the way back from `latest` has got as far as `back`.
  z.object({ back: z.string().max(1000), missing: z.string().max(1000), latest: z.string().max(1000) }),
]);
type Branch = z.output<typeof branch>;
type WayBack = Extract<Branch, { back: string }>;

const childrenOf = (fork: string, total: number): Branch[] => (total > 0 ? [{ fork, from: 0, total }] : []);

/** What descends from a task: its children first, and then its continuation or its cleanup. */
function branchesOf(task: Task, latest: string | undefined): Branch[] {
  const children = task.fork ? childrenOf(task.fork.id, task.fork.total) : [];
  if (task.cleanupTask) return [...children, { id: task.cleanupTask.id }];
  if (!isIn(task, "completed") || task.status.continuedAs === undefined) return children;
  const ahead = task.status.latest?.id ?? (latest === task.id ? undefined : latest);
  return [...children, { id: task.status.continuedAs, latest: ahead }];
}

/** Where to go on from a link that is past its retention. Links expire in order, so those that are kept end the chain. */
const shortCut = (missing: string, latest = missing): Branch[] =>
  latest === missing ? [] : [{ back: latest, missing, latest }];

type Read = (id: string, nearby?: string[]) => Promise<Task | undefined>;

/** Goes one link back, or turns round at the first that is kept. If that is a join, the children are its parent's. */
async function stepBack(read: Read, { back, missing, latest }: WayBack): Promise<Branch[]> {
  const task = await read(back);
  if (!task?.chain) return [];
  const { parent, chain, joins } = task;
  const mayBeKept = parent !== undefined && parent !== missing && parent !== chain.root;
  if (mayBeKept && (await read(parent))) return [{ back: parent, missing, latest }];
  return [...(joins ? childrenOf(joins.id, joins.counts.total) : []), { id: back, latest }];
}

/** The id that a branch leads to first, the ids that are worth reading with it, and what is left of the branch. */
function follow(next: Exclude<Branch, WayBack>): { id: string; latest?: string; nearby: string[]; rest: Branch[] } {
  if ("id" in next) return { ...next, nearby: [next.id], rest: [] };
  const { fork, from, total } = next;
  const nearby = upTo(Math.max(1, Math.min(TASKS_PER_PAGE, total - from))).map((offset) =>
    childId(fork, from + offset),
  );
  return { id: childId(fork, from), nearby, rest: from + 1 < total ? [{ ...next, from: from + 1 }] : [] };
}

async function firstBranches(ctx: Context, namespace: string, { root = "", parent }: Filter): Promise<Branch[]> {
  if (parent === undefined) return [{ id: root }];
  const { task } = await findTask(ctx.table, { namespace, id: parent });
  return task ? branchesOf(task, undefined) : [];
}

/** Walks a job depth first. With `parent`, it goes no deeper than the tasks which that one made. */
export async function* inJob(ctx: Context, namespace: string, filter: Filter, [position]: Position) {
  let branches = position ? readPosition(z.array(branch), position) : await firstBranches(ctx, namespace, filter);
  const tasks = new Map<string, Task | undefined>();
  const read: Read = async (id, nearby = [id]) => {
    const unread = tasks.has(id) ? [] : nearby.map((other) => ({ namespace, id: other }));
    for (const { ref, task } of await findTasks(ctx.table, unread)) tasks.set(ref.id, task);
    return tasks.get(id);
  };

  /** A step back lists nothing, but it gives the missing link as a candidate, so that a request can stop there. */
  async function visit(next: Branch): Promise<{ id: string; ahead: Branch[] }> {
    if ("back" in next) return { id: next.missing, ahead: await stepBack(read, next) };
    const { id, latest, nearby, rest } = follow(next);
    const task = await read(id, nearby);
    const below = task ? branchesOf(task, latest) : shortCut(id, latest);
    return { id, ahead: [...(filter.parent === undefined ? below : []), ...rest] };
  }

  for (let next = branches[0]; next; next = branches[0]) {
    const { id, ahead } = await visit(next);
    branches = [...ahead, ...branches.slice(1)];
    const candidate: Candidate = { id, at: [JSON.stringify(branches)] };
    yield [candidate];
  }
}
