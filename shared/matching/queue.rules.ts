import * as z from "zod";
import type { QueueConfig } from "../protocol/config.ts";
import type { RateLimit } from "../protocol/queues.ts";
import type { QueueRef } from "../tasks/address.rules.ts";

/** What operators have set on a queue. It lives in the table, so a deploy undoes none of it. */
export const controlSchema = z.object({
  namespace: z.string(),
  queue: z.string(),
  /** The most that the queue has ever had. */
  partitions: z.number(),
  pausedSince: z.number().optional(),
  /** The length of all finished pauses. */
  pausedMs: z.number(),
  rateLimit: z.object({ perSecond: z.number(), burst: z.number() }).optional(),
  /** It is left out of the listing of queues until it is used again. */
  forgotten: z.literal(true).optional(),
});
export type Control = z.output<typeof controlSchema>;

/** A queue's declaration and its operators' changes, taken together. */
export interface QueueSettings extends QueueRef {
  config: QueueConfig;
  control: Control;
  paused: boolean;
  rateLimit: RateLimit | undefined;
}

export function queueSettings(config: QueueConfig, stored: Control | undefined): QueueSettings {
  const ref = { namespace: config.namespace, queue: config.name };
  const control = stored ?? { ...ref, partitions: 0, pausedMs: 0 };
  const rateLimit = control.rateLimit ?? config.rateLimit;
  return { ...ref, config, control, paused: control.pausedSince !== undefined, rateLimit };
}

/** How long the queue has been paused, in all. */
export function pausedFor({ pausedMs, pausedSince }: Control, now: number): number {
  return pausedMs + Math.max(0, now - (pausedSince ?? now));
}

export function setPaused(control: Control, paused: boolean, now: number): Control {
  if (paused) return { ...control, pausedSince: control.pausedSince ?? now };
  return { ...control, pausedSince: undefined, pausedMs: pausedFor(control, now) };
}
