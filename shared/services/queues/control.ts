import type { RateLimit } from "../../protocol/queues.ts";
import { type Control, type QueueRef, type QueueSettings, setPaused } from "../../rules/queue.ts";
import { CONTROL, controlKey } from "../../store/queues.ts";
import type { Context } from "../context.ts";
import { seekWorkers } from "../matching/match.ts";
import { reviewLater } from "./review.ts";

function changeControl(
  ctx: Context,
  { namespace, queue }: QueueRef,
  decide: (control: Control) => Control | undefined,
) {
  const fresh = { namespace, queue, partitions: 0, pausedMs: 0 };
  return ctx.table.change(CONTROL, controlKey(fresh), (control = fresh) => decide(control));
}

/** Makes a queue, and all its partitions, known to listings. It writes only the first time. */
export async function registerQueue(ctx: Context, queue: QueueSettings): Promise<void> {
  const { partitions } = queue.config;
  if (queue.control.partitions >= partitions) return;
  await changeControl(ctx, queue, (control) =>
    control.partitions < partitions ? { ...control, partitions } : undefined,
  );
}

async function operate(ctx: Context, queue: QueueRef, decide: (control: Control) => Control): Promise<void> {
  await changeControl(ctx, queue, decide);
  seekWorkers(ctx, queue);
  reviewLater(ctx, queue);
}

export function pauseQueue(ctx: Context, queue: QueueRef, paused: boolean): Promise<void> {
  return operate(ctx, queue, (control) => setPaused(control, paused, ctx.now()));
}

/** Undefined goes back to the declared limit. */
export function overrideRateLimit(ctx: Context, queue: QueueRef, rateLimit: RateLimit | undefined): Promise<void> {
  return operate(ctx, queue, (control) => ({ ...control, rateLimit }));
}
