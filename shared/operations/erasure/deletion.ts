// Deleting a job stores the intent first, so that it is finished whatever dies, and however long a cleanup takes.

import * as z from "zod";
import type { Context } from "../../context.ts";
import type { Effect } from "../../effects/effect.ts";
import { SEQUENCE, sequenceKey } from "../../features/sequences/sequence.store.ts";
import { inParallel, PARALLEL_CALLS } from "../../parallel.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { MINUTE, SECOND } from "../../protocol/limits.ts";
import { type Deleted, isAnotherJob } from "../../protocol/tasks.ts";
import { quote } from "../../protocol/text.ts";
import type { ItemType, Stored } from "../../table/table.ts";
import { continuedAs } from "../../tasks/chains.rules.ts";
import { notFound } from "../../tasks/chains.ts";
import { rootOf } from "../../tasks/jobs.rules.ts";
import { hasEnded, isIn, type Task, type TaskRef } from "../../tasks/task.rules.ts";
import { type Found, findTask, storedTask } from "../../tasks/task.store.ts";
import { type Branch, branchSchema, jobPk, readTrails } from "../../tasks/trails.ts";
import { lastStored, visitBranch } from "./branches.ts";

const deletionSchema = z.object({
  /** The job's first task. */
  namespace: z.string(),
  id: z.string(),
  /** What is still to be erased, the next first. */
  branches: z.array(branchSchema),
  askedAt: z.number(),
  dueAt: z.number(),
});
type Deletion = z.output<typeof deletionSchema>;
export const DELETION: ItemType<Deletion> = { schema: deletionSchema, dueAt: ({ dueAt }) => dueAt };

/** How long whoever is erasing a job has for each round, before a timer takes over. */
const ROUND_MS = 10 * SECOND;
/** A round's calls in series, where it cancels a task. */
const CALLS_IN_A_ROUND = 30;
/** A caller waits this long for a cleanup or a cancelled handler. After that, a timer looks at growing intervals. */
const PATIENCE = { forMs: 2 * SECOND, lookEveryMs: 400 };
const LOOK_EVERY_MS = { soonest: SECOND, latest: 5 * MINUTE };

/** The branches to visit together. Only chains share a round, since each fork adds many branches and the list must stay short. */
function nextRound(branches: readonly Branch[]): Branch[] {
  const end = branches.findIndex((branch) => !("first" in branch));
  return branches.slice(0, end === -1 ? PARALLEL_CALLS : Math.min(PARALLEL_CALLS, Math.max(1, end)));
}

/** Visits the next branches, or else takes up the job's trails. Undefined where nothing is left. */
async function afterRound(ctx: Context, deletion: Deletion) {
  const round = nextRound(deletion.branches);
  if (round.length === 0) {
    const trails = await readTrails(ctx, deletion, PARALLEL_CALLS);
    const branches = trails.map(({ doc }) => doc.branch);
    return trails.length > 0 ? { branches, mustWait: false, spent: trails.map(({ key }) => key) } : undefined;
  }
  const visits = await inParallel(round, (branch) => visitBranch(ctx, deletion, branch));
  const replaced = round.flatMap((branch, at) => (Array.isArray(visits[at]) ? visits[at] : [branch]));
  const branches = [...replaced, ...deletion.branches.slice(round.length)];
  return { branches, mustWait: visits.every((visit) => visit === "later"), spent: [] };
}

/** Goes on with a deletion until it is done, has to wait, is taken over by somebody else, or is out of time. */
async function goOn(ctx: Context, from: Stored<Deletion>): Promise<Deleted> {
  for (let stored = from; ; ) {
    const after = await afterRound(ctx, stored.doc);
    if (!after) return (await ctx.table.remove(stored)) ? { state: "deleted" } : { state: "deleting", more: true };
    const { branches, mustWait, spent } = after;
    const now = Math.ceil(ctx.now());
    const waitMs = Math.min(LOOK_EVERY_MS.latest, Math.max(LOOK_EVERY_MS.soonest, (now - stored.doc.askedAt) / 4));
    const hasTime = ctx.hasTime(CALLS_IN_A_ROUND);
    const leavesIt = mustWait && now - stored.doc.askedAt >= PATIENCE.forMs;
    const dueAt = Math.ceil(now + (leavesIt ? waitMs : hasTime ? ROUND_MS : SECOND));
    const written = await ctx.table.put(DELETION, stored.key, { ...stored.doc, branches, dueAt }, stored);
    if (written) await ctx.table.removeAll(spent);
    if (leavesIt) return { state: "deleting" };
    if (!written || !hasTime) return { state: "deleting", more: true };
    if (mustWait) await ctx.platform.clock.sleep(PATIENCE.lookEveryMs);
    stored = written;
  }
}

export async function wakeDeletion(ctx: Context, stored: Stored<Deletion>): Promise<Effect[]> {
  await goOn(ctx, stored);
  return [];
}

function refusal(task: Task, why: string, details: Record<string, unknown>): TaskberthError {
  return new TaskberthError("INVALID_STATE", `Task ${quote(task.id)} cannot be deleted: ${why}.`, { details });
}

/** Cancelling an item would block its sequence, and one that blocks it is needed for a retry or a skip. */
async function refuseOpenItem(ctx: Context, task: Task, last: Task): Promise<void> {
  const { namespace, origin } = task;
  if (origin?.type !== "sequence" || (isIn(last, "completed") && continuedAs(last) === undefined)) return;
  const { name, incarnation, index } = origin;
  const sequence = (await ctx.table.get(SEQUENCE, sequenceKey({ namespace, name })))?.doc;
  if (sequence?.incarnation !== incarnation || !sequence.unfinished.includes(index)) return;
  const item = `item ${index} of the sequence ${quote(name)}`;
  const why = hasEnded(last)
    ? `it is ${item}, which it blocks. Skip that item, and then delete the task`
    : `it is ${item}, which a cancel would block. Cancel it, skip that item, and then delete the task`;
  throw refusal(task, why, { sequence: name, index });
}

interface Conditions {
  ifEnded?: boolean;
  ifCurrent?: boolean;
}

const isLastOfChain = (task: Task) => hasEnded(task) && continuedAs(task) === undefined;

/** Why a job that is still there is left alone, if it is. Throws where it cannot be deleted. */
async function objection(ctx: Context, task: Task, first: Found, { ifEnded, ifCurrent }: Conditions) {
  if (!first.task) return undefined;
  const { id: root } = first.task;
  if (task.root) throw refusal(task, `it is only a part of the job ${quote(root)}. Delete that task`, { root });
  const last = storedTask(await lastStored(ctx, first)) ?? first.task;
  if (ifCurrent && isLastOfChain(task) && last.id !== task.id) return "superseded";
  if (ifEnded && !isLastOfChain(last)) return "unfinished";
  await refuseOpenItem(ctx, first.task, last);
  return undefined;
}

async function begin(ctx: Context, job: TaskRef, firsts: readonly string[]): Promise<Deleted> {
  const now = Math.ceil(ctx.now());
  const { stored } = await ctx.table.change(DELETION, { pk: jobPk(job), sk: "D" }, (current) => {
    const listed = current?.branches ?? [];
    const missing = firsts.filter((id) => !listed.some((branch) => "first" in branch && branch.first === id));
    const branches = [...listed, ...missing.map((first) => ({ first }))];
    if (!current) return { ...job, branches, askedAt: now, dueAt: now + ROUND_MS };
    return missing.some((id) => id !== job.id) ? { ...current, branches } : undefined;
  });
  return goOn(ctx, stored as Stored<Deletion>);
}

/** Erases the job of a task. A child or a cleanup may be named only where the job's first task has gone. */
export async function deleteJob(ctx: Context, ref: TaskRef, conditions: Conditions = {}): Promise<Deleted> {
  const named = await findTask(ctx.table, ref);
  const task = storedTask(named);
  if (!task) {
    // A failed task is kept for longer than the first task of its job.
    if ((await readTrails(ctx, ref, 1)).length === 0) throw notFound(ref);
    return begin(ctx, ref, []);
  }
  const job = { namespace: ref.namespace, id: rootOf(task) };
  const first = job.id === ref.id ? named : await findTask(ctx.table, job);
  if (isAnotherJob(storedTask(first)?.createdAt ?? 0, task.createdAt)) return begin(ctx, ref, [ref.id]);

  const state = await objection(ctx, task, first, conditions);
  return state ? { state } : begin(ctx, job, first.task || job.id === ref.id ? [job.id] : [job.id, ref.id]);
}
