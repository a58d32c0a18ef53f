import type { Context } from "../../context.ts";
import type { Handler } from "../../effects/handler.ts";
import { inParallel } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import { groupBy } from "../../protocol/collections.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { formOf } from "../../protocol/packing.ts";
import type { News } from "../../protocol/replies.ts";
import { isThrottle } from "../../table/throttling.ts";
import type { Waiter } from "../../tasks/fields.rules.ts";
import { resultOf } from "../../tasks/results.ts";
import { hasEnded, type Task } from "../../tasks/task.rules.ts";
import { type Found, foundIn, outcomeBytes, TASK, type TaskItem, taskKey } from "../../tasks/task.store.ts";
import { sendNews } from "./queues.ts";
import { withWaiter } from "./waiters.rules.ts";

/** SQS bills each 64 KiB, so a larger outcome is read more cheaply than it is sent. */
const LARGEST_ATTACHED_BYTES = 60_000;
/** With the worst escaping, a message of this size is still within SQS's limit. */
const MESSAGE_SIZE = { bytes: 256 * 1024, of: (news: News) => Buffer.byteLength(JSON.stringify(news)) };

/** Records a waiter on a task, and gives the task as it then stands. A table that is short of writes is spared this one. */
export async function addWaiter(ctx: Context, found: Found, waiter: Waiter): Promise<Found> {
  if (!found.task || hasEnded(found.task) || ctx.table.requests.wasThrottled || !ctx.hasTime(2)) return found;
  const decide = (doc: TaskItem | undefined) => (doc && "id" in doc ? withWaiter(doc, waiter) : undefined);
  try {
    const { stored } = await ctx.table.change(TASK, taskKey(found.ref), decide, { known: found });
    return stored ? foundIn(stored, ctx.now()) : found;
  } catch (error) {
    if (!isThrottle(error)) ctx.fault("Could not record a waiter; it will poll", error);
    return found;
  }
}

/** An outcome that cannot be attached is left for its waiter to read. */
async function newsFor(ctx: Context, task: Task, { ticket, changes }: Waiter): Promise<News> {
  if (changes || outcomeBytes({ task }) > LARGEST_ATTACHED_BYTES) return { ticket };
  const result = await resultOf(ctx, task).catch(() => undefined);
  // A waiter that does not know packed payloads ignores that field, and reads the task.
  return result?.status === "completed" && formOf(result.result)
    ? { ticket, packedResult: result }
    : { ticket, result };
}

export const TELL_WAITERS: Handler<"tellWaiters"> = {
  // Somebody is waiting for this, so it goes with the first effects.
  stage: "vacancies",
  does: "tell waiters",
  calls: 1,
  async run(ctx, effects) {
    const all = effects.flatMap(({ task, waiters }) => waiters.map((waiter) => ({ task, waiter })));
    const byQueue = groupBy(all, ({ task, waiter }) => `${waiter.listener} ${task.namespace}`);
    await inParallel(byQueue, async (ofQueue) => {
      const [{ task, waiter }] = ofQueue;
      const news = await inParallel(ofQueue, (one) => newsFor(ctx, one.task, one.waiter));
      const messages = batches(news, LIMITS.batchItems, MESSAGE_SIZE);
      await inParallel(messages, (some) => sendNews(ctx, task.namespace, waiter.listener, some));
    });
    return [];
  },
};
