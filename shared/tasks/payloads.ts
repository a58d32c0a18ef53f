import type { Context } from "../context.ts";
import { SCHEDULE, scheduleKey } from "../features/schedules/schedule.store.ts";
import { inParallel } from "../parallel.ts";
import type { NewTask } from "./fields.rules.ts";
import { firstPayloads, type Holder, heldPayloads, nextAudit, type Ownership, refsOf } from "./payloads.rules.ts";
import type { TaskRef } from "./task.rules.ts";
import { type Found, fenceTask, findTask, storedTask } from "./task.store.ts";

const FENCE_ATTEMPTS = 3;

/** A task just past its retention counts, since by another function's clock it may still be retried. */
function refsIn(found: Found): string[] {
  const task = storedTask(found);
  return task ? refsOf(heldPayloads(task)) : [];
}

async function refsHeldBy(ctx: Context, holder: Holder): Promise<string[]> {
  if (holder.type === "task") return refsIn(await findTask(ctx.table, holder));
  const schedule = await ctx.table.get(SCHEDULE, scheduleKey(holder));
  return refsOf([schedule?.doc.input]);
}

/** Removes those of the payloads that the task did not come to hold. It is fenced first, in case a write is still on its way. */
export async function discardPayloads(ctx: Context, task: TaskRef, refs: readonly string[]): Promise<void> {
  for (let attempt = 0; attempt < FENCE_ATTEMPTS; attempt++) {
    const found = await findTask(ctx.table, task);
    const unheld = refs.filter((ref) => !refsIn(found).includes(ref));
    if (unheld.length === 0) return;
    if (!(await fenceTask(ctx.table, found))) continue;
    await inParallel(unheld, (ref) => ctx.payloads.removeUnlessPassedOn(ref, { link: 0 }));
    return;
  }
}

/**
 * Names a new task as the holder of the payloads that its parent stored for it. This comes after the task is created
 * and before the parent's outbox is cleared, so that whichever of the two is named does hold them.
 */
export async function passPayloadsOn(ctx: Context, task: NewTask): Promise<void> {
  const holder = { type: "task", namespace: task.namespace, id: task.id } as const;
  await inParallel(refsOf(firstPayloads(task)), (ref) => ctx.payloads.passOn(ref, holder, task.chain?.link ?? 1));
}

/** Removes a payload that was left behind by a function that died. One that is still held is audited again later. */
export async function auditPayload(ctx: Context, ref: string, ownership: Ownership): Promise<void> {
  const held = (await refsHeldBy(ctx, ownership.holder)).includes(ref);
  if (held) await ctx.payloads.postponeAudit(ref, nextAudit(ownership, ctx.now()));
  else await ctx.payloads.removeUnlessPassedOn(ref, ownership);
}
