import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { inParallel, together } from "../parallel.ts";
import { MINUTE } from "../protocol/limits.ts";
import type { Stored } from "../table/table.ts";
import { eventBatches, putEvents } from "./bus.ts";
import { type Event, isClusterEvent } from "./events.rules.ts";
import { EVENT, type StoredEvent } from "./events.store.ts";
import { FIRST_RESEND_MS, storeEvents } from "./events.ts";

/** Puts events on the bus, in batches, and gives those that it did not take. */
async function putOnBus(ctx: Context, events: readonly Event[]): Promise<Event[]> {
  const unsent = await inParallel(eventBatches(events), async (batch) => {
    try {
      const refused = await putEvents(ctx.platform, batch);
      for (const [{ type }, code] of refused)
        ctx.fault(`Could not publish ${type}; it will be tried again`, new Error(code));
      return [...refused.keys()];
    } catch (error) {
      ctx.fault(`Could not publish ${batch[0]?.type}; it will be tried again`, error);
      return batch;
    }
  });
  return unsent.flat();
}

/** An event that the bus has not taken is tried less often as it ages. */
function nextTry({ time, retryAt = 0 }: StoredEvent, now: number): number {
  return retryAt > now ? retryAt : Math.ceil(now + Math.min(MINUTE, Math.max(FIRST_RESEND_MS, (now - time) / 2)));
}

/** Puts stored events on the bus, and records for each that it was sent or when to try again. */
export async function sendEvents(ctx: Context, events: readonly Stored<StoredEvent>[]): Promise<Effect[]> {
  const docs = events.map(({ doc }) => doc);
  const unsent = new Set(await putOnBus(ctx, docs));
  await inParallel(events, async (stored) => {
    const retryAt = unsent.has(stored.doc) ? nextTry(stored.doc, ctx.now()) : undefined;
    if (retryAt !== stored.doc.retryAt) await ctx.table.put(EVENT, stored.key, { ...stored.doc, retryAt }, stored);
  });
  return [];
}

/** Publishes events from an outbox. That already keeps them safe, so a task's own are stored only if the bus fails. */
export async function publishEvents(ctx: Context, events: readonly Event[]): Promise<Effect[]> {
  const taskEvents = events.filter((event) => !isClusterEvent(event));
  const [effects, unsent] = await together(storeEvents(ctx, events.filter(isClusterEvent)), putOnBus(ctx, taskEvents));
  // The bus has just failed, so these are left to their timers.
  await storeEvents(ctx, unsent);
  return effects;
}
