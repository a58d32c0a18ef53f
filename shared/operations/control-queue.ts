import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { type Control, setPaused } from "../matching/queue.rules.ts";
import { changeControl } from "../matching/queues.ts";
import type { RateLimit } from "../protocol/queues.ts";
import type { QueueRef } from "../tasks/address.rules.ts";

async function operate(ctx: Context, queue: QueueRef, decide: (control: Control) => Control): Promise<void> {
  await changeControl(ctx, queue, (control) => ({ ...decide(control), forgotten: undefined }));
  const scope = { ...queue, allNodes: true } as const;
  await runEffects(ctx, [
    { type: "findWorkers", scope },
    { type: "reviewAddresses", scope },
  ]);
}

export function pauseQueue(ctx: Context, queue: QueueRef, paused: boolean): Promise<void> {
  return operate(ctx, queue, (control) => setPaused(control, paused, ctx.now()));
}

/** Undefined goes back to the declared limit. */
export function overrideRateLimit(ctx: Context, queue: QueueRef, rateLimit: RateLimit | undefined): Promise<void> {
  return operate(ctx, queue, (control) => ({ ...control, rateLimit }));
}
