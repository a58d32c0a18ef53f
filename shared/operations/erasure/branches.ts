// Erases a job a branch at a time. A task that is erased keeps the way to the others, so any of this can be done again.

import type { Context } from "../../context.ts";
import { runEffects } from "../../effects/dispatcher.ts";
import { withWorkToDo } from "../../features/forks/fork.rules.ts";
import { FORK, forkKey, removeForkParts } from "../../features/forks/fork.store.ts";
import { childId } from "../../features/forks/members.rules.ts";
import { advanceForks } from "../../features/forks/strides.ts";
import { groupOf } from "../../features/groups/group.rules.ts";
import { readGroup } from "../../features/groups/group.store.ts";
import { changeEndOfChain } from "../../matching/jobs.ts";
import { PARALLEL_CALLS } from "../../parallel.ts";
import { upTo } from "../../protocol/collections.ts";
import { DAY } from "../../protocol/limits.ts";
import { emptyOutbox } from "../../table/outbox.ts";
import { continuedAs } from "../../tasks/chains.rules.ts";
import { cancel } from "../../tasks/endings.rules.ts";
import { hasEnded, isOver, type Task, type TaskRef } from "../../tasks/task.rules.ts";
import { type Found, findTask, storedTask, TASK, taskKey } from "../../tasks/task.store.ts";
import { type Branch, branchesAt } from "../../tasks/trails.ts";
import { emptied, isEmptied, removeRemains } from "./remains.ts";

/** How long a deleted task's id is refused. Every resend of its submit has come by then. */
const ERASED_FOR_MS = DAY;

/** The branches that take one's place, or else that it is to be visited `again` at once, or `later`. */
export type Visit = Branch[] | "again" | "later";

/** The last task that is stored of a chain, whether or not it is past its retention or erased. */
export async function lastStored(ctx: Context, first: Found): Promise<Found> {
  const id = continuedAs(storedTask(first));
  const next = id === undefined ? undefined : await findTask(ctx.table, { ...first.ref, id });
  return next && storedTask(next) ? lastStored(ctx, next) : first;
}

/** A handler that outlives its run keeps its group's permit, and only its task can tell the group when it has ended. */
async function hasPermitKept({ table }: Context, task: Task): Promise<boolean> {
  const ref = groupOf(task);
  const permits = ref ? [...(await readGroup(table, ref)).group.permits.values()] : [];
  return permits.some(({ taskId }) => taskId === task.id);
}

/** Brings a task to where nothing more happens to it. Undefined once it is there. */
async function bringToRest(ctx: Context, found: Found, task: Task): Promise<Visit | undefined> {
  if (task.outbox && found.stored) {
    await runEffects(ctx, emptyOutbox(TASK, found.stored));
    return (await findTask(ctx.table, found.ref)).stored?.rev === found.stored.rev ? "later" : "again";
  }
  if (!hasEnded(task) && !task.cleansUp) {
    const { effects } = await changeEndOfChain(ctx, found, (current) => cancel(current, ctx.forRules()));
    await runEffects(ctx, effects);
    return "again";
  }
  if (!isOver(task) || (await hasPermitKept(ctx, task))) return "later";
  const fork = task.fork && (await ctx.table.get(FORK, forkKey({ ...found.ref, id: task.fork.id })))?.doc;
  if (!fork || !withWorkToDo(fork, task)) return undefined;
  await runEffects(ctx, await advanceForks(ctx, [fork]));
  return "again";
}

/** The mark comes first, so that no retry finds its payloads gone. The task is emptied last, since it leads to the rest. */
async function eraseTask(ctx: Context, found: Found, task: Task): Promise<Visit | undefined> {
  if (isEmptied(task)) return undefined;
  const unrest = task.erasedUntil ? undefined : await bringToRest(ctx, found, task);
  if (unrest || !hasEnded(task)) return unrest ?? "later";
  const marked = { ...task, erasedUntil: Math.ceil(ctx.now() + ERASED_FOR_MS) };
  const stored = await ctx.table.put(TASK, taskKey(task), marked, found.stored);
  if (!stored || !(await removeRemains(ctx, marked))) return "again";
  return (await ctx.table.put(TASK, stored.key, emptied(marked), stored)) ? undefined : "again";
}

/** A chain goes from its last task back, since its earliest links may have passed their retention and gone. */
async function visitChain(ctx: Context, first: Found): Promise<Visit> {
  const task = storedTask(first);
  if (!task) return [];
  const last = await lastStored(ctx, first);
  if (last === first) return visitTask(ctx, first);
  const visit = await visitTask(ctx, last);
  return typeof visit === "string" || task.chain ? visit : [...visit, { last: task.id }];
}

async function visitTask(ctx: Context, found: Found): Promise<Visit> {
  const task = storedTask(found);
  if (!task) return [];
  const unfinished = await eraseTask(ctx, found, task);
  const { chain, parent } = task;
  const earlier = chain && parent !== undefined && parent !== chain.root ? [{ last: parent }] : [];
  return unfinished ?? [...branchesAt(task), ...earlier];
}

/** The fork's own items go first, so that it starts no child behind those that have been erased. */
async function visitChildren(ctx: Context, namespace: string, { fork: id, from, total }: ForkBranch): Promise<Visit> {
  const stored = from === 0 ? await ctx.table.get(FORK, forkKey({ namespace, id })) : undefined;
  if (stored) {
    await removeForkParts(ctx, stored.doc);
    if (!(await ctx.table.remove(stored))) return "again";
  }
  const count = Math.min(PARALLEL_CALLS, total - from);
  const rest = from + count < total ? [{ fork: id, from: from + count, total }] : [];
  return [...upTo(count).map((offset) => ({ first: childId(id, from + offset) })), ...rest];
}

type ForkBranch = Extract<Branch, { fork: string }>;

export async function visitBranch(ctx: Context, { namespace }: TaskRef, branch: Branch): Promise<Visit> {
  if ("fork" in branch) return visitChildren(ctx, namespace, branch);
  if ("first" in branch) return visitChain(ctx, await findTask(ctx.table, { namespace, id: branch.first }));
  return visitTask(ctx, await findTask(ctx.table, { namespace, id: branch.last }));
}
