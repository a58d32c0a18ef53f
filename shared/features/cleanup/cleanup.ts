// Creates a job's cleanup, holds it back while the job's handlers run, and hears of its end.

import type { Context } from "../../context.ts";
import type { Effect, Owed } from "../../effects/effect.ts";
import { createTasks } from "../../matching/create.ts";
import { changeTask } from "../../matching/transitions.ts";
import { inParallel, together } from "../../parallel.ts";
import { currentTask } from "../../tasks/chains.ts";
import { rootOf } from "../../tasks/jobs.rules.ts";
import { copyPayload } from "../../tasks/payloads.ts";
import { hasEnded, type Task } from "../../tasks/task.rules.ts";
import { type Found, findTask } from "../../tasks/task.store.ts";
import type { Change } from "../../tasks/writes.ts";
import { readWorker } from "../../workers/worker.store.ts";
import { afterCleanup, awaits, newCleanup, nextLookFor, workersOf } from "./cleanup.rules.ts";

async function startCleanup(ctx: Context, { namespace, taskId, cleanupId }: Owed<"startCleanup">): Promise<Effect[]> {
  const { task: last } = await findTask(ctx.table, { namespace, id: taskId });
  if (!awaits(last, cleanupId)) return [];
  const first = last.chain ? (await findTask(ctx.table, { namespace, id: rootOf(last) })).task : last;
  const [input, headers] = await together(copyPayload(ctx, first?.cleanup?.input), copyPayload(ctx, last.headers));
  const cleanup = first && newCleanup(cleanupId, first, last, { input, headers });
  return cleanup ? (await createTasks(ctx, [cleanup])).effects : [];
}

export async function startCleanups(ctx: Context, owed: readonly Owed<"startCleanup">[]): Promise<Effect[]> {
  return (await inParallel(owed, (one) => startCleanup(ctx, one))).flat();
}

export async function finishCleanups(ctx: Context, owed: readonly Owed<"finishCleanup">[]): Promise<Effect[]> {
  const effects = await inParallel(owed, async ({ namespace, taskId, cleanupId }) => {
    const found = await findTask(ctx.table, { namespace, id: taskId });
    const changed = await changeTask(ctx, found, ({ task }) =>
      awaits(task, cleanupId) ? afterCleanup(task, cleanupId, ctx.forRules()) : undefined,
    );
    return changed.effects;
  });
  return effects.flat();
}

/** Reads the last tasks of those children of a task that its fork has not seen to their end. */
type FindChildren = (ctx: Context, parent: Task) => Promise<Found[]>;

/** Whether a task has ended, and no handler of it or of its children has a slot. Without the time to tell, it has not. */
async function hasStopped(ctx: Context, task: Task | undefined, findChildren: FindChildren): Promise<boolean> {
  if (!task || !hasEnded(task) || !ctx.hasTime()) return false;
  const workers = await inParallel(workersOf(task), (id) => readWorker(ctx.table, id));
  if (workers.some((worker) => worker?.slots.some(({ taskId }) => taskId === task.id))) return false;
  const children = await findChildren(ctx, task);
  const stopped = await inParallel(children, (child) => hasStopped(ctx, currentTask(child), findChildren));
  return stopped.every(Boolean);
}

/** Delays a cleanup that is about to start while a handler of its job may still be running. */
export async function sparingHandlers(ctx: Context, change: Change, findChildren: FindChildren): Promise<Change> {
  const { next } = change;
  const until = nextLookFor(change.found.task, next, ctx.now());
  if (until === undefined || !next.cleansUp) return change;
  const { task } = await findTask(ctx.table, { namespace: next.namespace, id: next.cleansUp.after });
  if (!task || (await hasStopped(ctx, task, findChildren))) return change;
  return { ...change, next: { ...next, status: { state: "delayed", until } } };
}
