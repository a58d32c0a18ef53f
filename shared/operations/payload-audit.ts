import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { SCHEDULE, scheduleKey } from "../features/schedules/schedule.store.ts";
import { recordKey } from "../objects/objects.store.ts";
import type { Due } from "../table/due.ts";
import { hasCome, resendIfEarly } from "../table/timers.ts";
import type { Holder, Ownership } from "../tasks/payloads.rules.ts";
import { nextAudit, refsOf } from "../tasks/payloads.rules.ts";
import { payloadRefOf } from "../tasks/payloads.store.ts";
import { holdsOf, refsHeldIn } from "../tasks/payloads.ts";
import { findTask } from "../tasks/task.store.ts";

async function isHeldBy(ctx: Context, holder: Holder, ref: string): Promise<boolean> {
  if (holder.type === "task") return refsHeldIn(await findTask(ctx.table, holder)).includes(ref);
  if (holder.type === "item") return holdsOf(await ctx.table.requests.get(holder)).includes(ref);
  const schedule = await ctx.table.get(SCHEDULE, scheduleKey(holder));
  return refsOf([schedule?.doc.input]).includes(ref);
}

/** Removes a payload that was left behind by a function that died. One that is still held is audited again later. */
async function auditPayload(ctx: Context, ref: string, ownership: Ownership): Promise<void> {
  if (await isHeldBy(ctx, ownership.holder, ref))
    return ctx.payloads.postponeAudit(ref, nextAudit(ownership, ctx.now()));
  await ctx.payloads.removeUnlessPassedOn(ref, ownership);
  await ctx.payloads.removeUnheldObjects([ref]);
}

export async function wakePayload(ctx: Context, timer: Due): Promise<Effect[]> {
  const ref = payloadRefOf(timer.key);
  const ownership = await ctx.payloads.readOwnership(ref);
  resendIfEarly(ctx, timer, ownership?.auditAt);
  if (ownership && hasCome(ctx, ownership.auditAt)) await auditPayload(ctx, ref, ownership);
  return [];
}

/** An object's record and the holds on it share a partition key. */
export async function wakeObject(ctx: Context, timer: Due): Promise<Effect[]> {
  const name = payloadRefOf(timer.key);
  if (timer.key.sk !== recordKey(name).sk) return wakePayload(ctx, timer);
  resendIfEarly(ctx, timer, await ctx.objects.audit(name));
  return [];
}
