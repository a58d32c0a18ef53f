import { inParallel } from "../parallel.ts";
import { type Custody, type Holder, newCustody, nextAudit } from "../rules/custody.ts";
import { type Child, type Payload, payloadRefs, refsOf, startingRefs, type TaskRef } from "../rules/task.ts";
import { SCHEDULE, scheduleKey } from "../store/schedules.ts";
import { type Found, fenceTask, findTask } from "../store/tasks.ts";
import type { Context } from "./context.ts";

const FENCE_ATTEMPTS = 3;

const asHolder = ({ namespace, id }: TaskRef): Holder => ({ type: "task", namespace, id });

/** A task just past its retention counts, since by another function's clock it may still be retried. */
const refsIn = ({ stored }: Found) => (stored && "id" in stored.doc ? payloadRefs(stored.doc, { owed: true }) : []);

async function refsHeldBy(ctx: Context, holder: Holder): Promise<string[]> {
  if (holder.type === "task") return refsIn(await findTask(ctx.table, holder));
  return refsOf((await ctx.table.get(SCHEDULE, scheduleKey(holder)))?.doc.input);
}

/** A write that went unanswered may yet give the payload to its task, until the task is fenced. */
async function removeIfAbandoned(ctx: Context, ref: string, task: TaskRef, custody: Custody): Promise<void> {
  for (let attempt = 0; attempt < FENCE_ATTEMPTS; attempt++) {
    const found = await findTask(ctx.table, task);
    if (refsIn(found).includes(ref)) return;
    if (await fenceTask(ctx.table, found)) return ctx.payloads.removeUnlessPassedOn(ref, custody);
  }
}

async function removeUnheld(ctx: Context): Promise<void> {
  const unheld = [...ctx.unheld];
  ctx.unheld.clear();
  await inParallel(unheld, ([ref, { task, custody }]) => removeIfAbandoned(ctx, ref, task, custody));
}

/** Stores a payload for a task, and removes it at the end of the invocation if the task did not come to hold it. */
export function savePayload(ctx: Context, task: TaskRef, json: string | undefined): Promise<Payload | undefined> {
  return ctx.payloads.save(json, (ref) => {
    const custody = newCustody(asHolder(task), ctx.terms());
    ctx.unheld.set(ref, { task, custody });
    ctx.later("remove payloads that no task holds", () => removeUnheld(ctx));
    return custody;
  });
}

/** Comes after the child is created and before its parent's debt is cleared, so that whichever is named holds them. */
export async function passPayloadsOn(ctx: Context, child: TaskRef & Child, link: number): Promise<void> {
  await inParallel(startingRefs(child), (ref) => ctx.payloads.passOn(ref, asHolder(child), link));
}

/** Removes a payload that was left behind by a function that died. One that is still held is audited again later. */
export async function auditPayload(ctx: Context, ref: string, custody: Custody): Promise<void> {
  const held = (await refsHeldBy(ctx, custody.holder)).includes(ref);
  if (held) await ctx.payloads.postponeAudit(ref, nextAudit(custody, ctx.now()));
  else await ctx.payloads.removeUnlessPassedOn(ref, custody);
}
