import { MINUTE, SECOND } from "../protocol/limits.ts";
import type { Event } from "../rules/events.ts";
import { EVENT, eventKey, type StoredEvent } from "../store/events.ts";
import type { Stored } from "../store/table.ts";
import { publish } from "../transport/bus.ts";
import type { Context } from "./context.ts";

const FIRST_RETRY_MS = 5 * SECOND;

/**
 * Stores an event and puts it on the bus. Once this returns the event is not lost, even if the bus is failing.
 * False where its id had been raised before.
 */
export async function raise(ctx: Context, event: Event): Promise<boolean> {
  const stored = await ctx.table.put(EVENT, eventKey(event), { ...event, retryAt: ctx.now() + FIRST_RETRY_MS });
  if (stored && (await ctx.attempt(`publish ${event.type}`, () => publish(ctx.platform, event)))) {
    await ctx.attempt("mark an event as sent", () => ctx.table.put(EVENT, stored.key, event, stored));
  }
  return stored !== undefined;
}

/** Tries an unsent event again, less often as it ages. */
export async function resendEvent(ctx: Context, stored: Stored<StoredEvent>): Promise<void> {
  const event = stored.doc;
  const sent = await ctx.attempt(`publish ${event.type}`, () => publish(ctx.platform, event));
  const wait = Math.min(MINUTE, Math.max(FIRST_RETRY_MS, (ctx.now() - event.time) / 2));
  await ctx.table.put(EVENT, stored.key, { ...event, retryAt: sent ? undefined : Math.ceil(ctx.now() + wait) }, stored);
}
