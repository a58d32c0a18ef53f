import type { Context } from "../context.ts";
import { CONTROL, controlKey, readQueue } from "../matching/queues.store.ts";
import { changeControl } from "../matching/queues.ts";
import { inParallel } from "../parallel.ts";
import { declaredQueue } from "../protocol/config.ts";
import { TaskberthError } from "../protocol/errors.ts";
import type { TaskState } from "../protocol/tasks.ts";
import { quote } from "../protocol/text.ts";
import type { QueueRef } from "../tasks/address.rules.ts";
import { readPoolKinds } from "../workers/pools.store.ts";
import { rosterList } from "../workers/rosters.store.ts";
import { listTasks } from "./list-tasks.ts";

/** What an operator can do about a task in each state that keeps its queue listed. */
const REMEDIES: [TaskState, string][] = [
  ["parked", "Cancel it"],
  ["delayed", "Cancel it"],
  ["suspended", "Cancel it"],
  ["failed", "Delete it, or let it expire"],
];

async function firstTask(ctx: Context, { namespace, queue }: QueueRef, state: TaskState): Promise<string | undefined> {
  let cursor: string | undefined;
  do {
    const page = await listTasks(ctx, namespace, { queue, state }, cursor);
    if (page.items[0]) return page.items[0].id;
    cursor = page.cursor;
  } while (cursor !== undefined && ctx.hasTime());
  if (cursor === undefined) return undefined;
  throw new TaskberthError("UNAVAILABLE", `There was no time to look through the ${state} tasks of ${quote(queue)}.`);
}

/** Why a queue is not retired, with what to do about it. */
async function useOf(ctx: Context, ref: QueueRef): Promise<string | undefined> {
  if (declaredQueue(ctx.config, ref.namespace, ref.queue)) return "it is declared. Take it out of the configuration";
  const { paused, rateLimit } = await readQueue(ctx.table, ctx.config, ref);
  if (paused) return "it is paused. Resume it";
  if (rateLimit) return "it has a rate limit. Clear that";
  const kinds = await readPoolKinds(ctx.table, ref);
  const [worker] = (await inParallel(kinds, (kind) => rosterList.read(ctx.table, kind, { limit: 1 }))).flat();
  if (worker) return `worker ${worker.id} serves it. Stop its workers`;
  for (const [state, remedy] of REMEDIES) {
    const id = await firstTask(ctx, ref, state);
    if (id !== undefined) return `its task ${quote(id)} is ${state}. ${remedy}`;
  }
  return undefined;
}

async function requireRetired(ctx: Context, ref: QueueRef): Promise<void> {
  const use = await useOf(ctx, ref);
  if (use === undefined) return;
  throw new TaskberthError(
    "INVALID_STATE",
    `The queue ${quote(ref.queue)} cannot be forgotten: ${use}, and try again.`,
  );
}

/** Takes a retired queue out of the listing until it is used again. Its ended tasks and its history can still be read. */
export async function forgetQueue(ctx: Context, ref: QueueRef): Promise<void> {
  await requireRetired(ctx, ref);
  // Only a queue that has been used or changed is stored, and there is nothing to forget of any other.
  if (!(await ctx.table.get(CONTROL, controlKey(ref)))) return;
  await changeControl(ctx, ref, (current) => ({ ...current, forgotten: true }));
  // Whoever has begun to use the queue meanwhile may have read it before that write.
  await requireRetired(ctx, ref).catch(async (error) => {
    await changeControl(ctx, ref, (current) => ({ ...current, forgotten: undefined }));
    throw error;
  });
}
