import { inParallel } from "../../parallel.ts";
import { isIn, type Payload, payloadRefs, type TaskRef } from "../../rules/task.ts";
import { fenceTask, findTask } from "../../store/tasks.ts";
import type { Context } from "../context.ts";

const FENCE_ATTEMPTS = 3;

/** Whether no task holds a payload, or ever will: a write that went unanswered may yet land, until it is fenced. */
async function isAbandoned(ctx: Context, ref: string, owner: TaskRef, inherited: boolean): Promise<boolean> {
  for (let attempt = 0; attempt < FENCE_ATTEMPTS; attempt++) {
    const found = await findTask(ctx.table, owner);
    const { task } = found;
    if (task && payloadRefs(task, { owed: true }).includes(ref)) return false;
    if (inherited && isIn(task, "completed") && task.status.continuedAs) return false;
    if (await fenceTask(ctx.table, found)) return true;
  }
  return false;
}

async function removeUnheld(ctx: Context): Promise<void> {
  const unheld = [...ctx.unheld];
  ctx.unheld.clear();
  const abandoned = await inParallel(unheld, ([ref, { task, inherited }]) => isAbandoned(ctx, ref, task, inherited));
  await ctx.payloads.remove(unheld.flatMap(([ref], index) => (abandoned[index] ? [ref] : [])));
}

/**
 * Stores a payload for a task, and removes it at the end of the invocation if the task did not come to hold it.
 * An `inherited` one may pass to the next task of a chain.
 */
export async function savePayload(
  ctx: Context,
  task: TaskRef,
  json: string | undefined,
  { inherited = false } = {},
): Promise<Payload | undefined> {
  return ctx.payloads.save(json, (ref) => {
    ctx.unheld.set(ref, { task, inherited });
    ctx.later("remove payloads that no task holds", () => removeUnheld(ctx));
  });
}
