import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { SCHEDULE, scheduleKey } from "../features/schedules/schedule.store.ts";
import type { Due } from "../table/due.ts";
import { hasCome, resendIfEarly } from "../table/timers.ts";
import type { Holder, Ownership } from "../tasks/payloads.rules.ts";
import { nextAudit, refsOf } from "../tasks/payloads.rules.ts";
import { payloadRefOf } from "../tasks/payloads.store.ts";
import { refsHeldIn } from "../tasks/payloads.ts";
import { findTask } from "../tasks/task.store.ts";

async function refsHeldBy(ctx: Context, holder: Holder): Promise<string[]> {
  if (holder.type === "task") return refsHeldIn(await findTask(ctx.table, holder));
  const schedule = await ctx.table.get(SCHEDULE, scheduleKey(holder));
  return refsOf([schedule?.doc.input]);
}

/** Removes a payload that was left behind by a function that died. One that is still held is audited again later. */
async function auditPayload(ctx: Context, ref: string, ownership: Ownership): Promise<void> {
  const held = (await refsHeldBy(ctx, ownership.holder)).includes(ref);
  if (held) await ctx.payloads.postponeAudit(ref, nextAudit(ownership, ctx.now()));
  else await ctx.payloads.removeUnlessPassedOn(ref, ownership);
}

export async function wakePayload(ctx: Context, timer: Due): Promise<Effect[]> {
  const ref = payloadRefOf(timer.key);
  const ownership = await ctx.payloads.readOwnership(ref);
  resendIfEarly(ctx, timer, ownership?.auditAt);
  if (ownership && hasCome(ctx, ownership.auditAt)) await auditPayload(ctx, ref, ownership);
  return [];
}
