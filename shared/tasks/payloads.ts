import type { Context } from "../context.ts";
import { inParallel } from "../parallel.ts";
import { quote } from "../protocol/text.ts";
import { LOST } from "../table/table.ts";
import { inline, type NewTask, type Payload } from "./fields.rules.ts";
import { firstPayloads, heldPayloads, refsOf } from "./payloads.rules.ts";
import type { TaskRef } from "./task.rules.ts";
import { type Found, fenceTask, findTask, storedTask } from "./task.store.ts";

/** A task just past its retention counts, since by another function's clock it may still be retried. */
export function refsHeldIn(found: Found): string[] {
  const task = storedTask(found);
  return task ? refsOf(heldPayloads(task)) : [];
}

/** Removes those of the payloads that the task did not come to hold. It is fenced first, in case a write is still on its way. */
export async function discardPayloads(ctx: Context, task: TaskRef, refs: readonly string[]): Promise<void> {
  const unheld = await ctx.table.untilHeld(`Task ${quote(task.id)}`, async () => {
    const found = await findTask(ctx.table, task);
    const others = refs.filter((ref) => !refsHeldIn(found).includes(ref));
    return others.length === 0 || (await fenceTask(ctx.table, found)) ? others : LOST;
  });
  await inParallel(unheld, (ref) => ctx.payloads.removeUnlessPassedOn(ref, { link: 0 }));
}

/**
 * Names a new task as the holder of the payloads that its parent stored for it. This comes after the task is created
 * and before the parent's outbox is cleared, so that whichever of the two is named does hold them.
 */
export async function passPayloadsOn(ctx: Context, task: NewTask): Promise<void> {
  const holder = { type: "task", namespace: task.namespace, id: task.id } as const;
  await inParallel(refsOf(firstPayloads(task)), (ref) => ctx.payloads.passOn(ref, holder, task.chain?.link ?? 1));
}

/** A payload as text, for another task to hold. */
export async function copyPayload(ctx: Context, payload: Payload | undefined): Promise<Payload | undefined> {
  return payload && inline(JSON.stringify(await ctx.payloads.load(payload)));
}
