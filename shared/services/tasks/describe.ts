import { inParallel, together } from "../../parallel.ts";
import { isoTime } from "../../protocol/clock.ts";
import { groupBy } from "../../protocol/collections.ts";
import type { TaskDescription } from "../../protocol/tasks.ts";
import { addressId, addressOf } from "../../rules/census.ts";
import { queueId } from "../../rules/queue.ts";
import { isIn, type Payload, type Task, type TaskRef } from "../../rules/task.ts";
import type { Miss } from "../../rules/waiting.ts";
import { readQueue } from "../../store/queues.ts";
import { findTask } from "../../store/tasks.ts";
import type { Context } from "../context.ts";
import { originFields } from "../matching/deliver.ts";
import { missOf, observe } from "../workers/census.ts";
import { notFound } from "./chains.ts";
import { errorOf } from "./results.ts";

function stateFields({ status }: Task): Partial<TaskDescription> {
  switch (status.state) {
    case "delayed":
      return { nextRunAt: isoTime(status.until) };
    case "parked":
      return { parkedAt: isoTime(status.since) };
    case "running":
      return { startedAt: isoTime(status.since), worker: status.worker };
    case "suspended":
      return { suspendedOn: status.key };
    case "completed":
      return { finishedAt: isoTime(status.at), continuedAs: status.continuedAs };
    case "failed":
    case "cancelled":
      return { finishedAt: isoTime(status.at) };
  }
}

/** The reasons are worked out afresh from the census, so they are true now and not only at the last review. */
async function missesOf(ctx: Context, tasks: readonly Task[]): Promise<Map<string, Miss>> {
  const misses = new Map<string, Miss>();
  const addresses = tasks.filter((task) => isIn(task, "parked")).map(addressOf);
  await inParallel(groupBy(addresses, queueId), async (ofQueue) => {
    const view = await readQueue(ctx.table, ctx.config, ofQueue[0]);
    const seen = await observe(ctx, view);
    await inParallel(groupBy(ofQueue, addressId), async ([address]) => {
      misses.set(addressId(address), await missOf(ctx, view, address, seen));
    });
  });
  return misses;
}

/** Without `whole`, payloads that are stored apart from their task are left out. */
export async function describeTasks(ctx: Context, tasks: readonly Task[], { whole = false } = {}) {
  const misses = await missesOf(ctx, tasks);
  const load = (payload?: Payload) =>
    whole || (payload && "json" in payload) ? ctx.payloads.load(payload) : undefined;
  return inParallel(tasks, async (task): Promise<TaskDescription> => {
    const { id, namespace, queue, activity, attempt, run, options, status } = task;
    const [input, progress, result] = await together(
      load(task.input),
      load(task.progress),
      load(status.state === "completed" ? status.result : undefined),
    );
    return {
      id,
      namespace,
      queue,
      activity,
      state: status.state,
      ...(status.state === "parked" ? misses.get(addressId(addressOf(task))) : {}),
      attempt,
      run,
      workerLosses: task.losses,
      options,
      createdAt: isoTime(task.createdAt),
      ...stateFields(task),
      input,
      progress,
      result,
      error: errorOf(task) ?? task.lastError,
      attempts: (task.history ?? []).map((entry) => ({
        ...entry,
        startedAt: isoTime(entry.startedAt),
        endedAt: isoTime(entry.endedAt),
      })),
      ...originFields(task),
    };
  });
}

export async function describeTask(ctx: Context, ref: TaskRef): Promise<TaskDescription> {
  const { task } = await findTask(ctx.table, ref);
  const [description] = task ? await describeTasks(ctx, [task], { whole: true }) : [];
  if (!description) throw notFound(ref);
  return description;
}
