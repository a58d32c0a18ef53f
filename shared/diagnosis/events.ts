import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { inParallel } from "../parallel.ts";
import { present } from "../protocol/collections.ts";
import { SECOND } from "../protocol/limits.ts";
import type { Event } from "./events.rules.ts";
import { EVENT, eventKey } from "./events.store.ts";

export const FIRST_RESEND_MS = 5 * SECOND;

/**
 * Stores events, after which they are not lost even if the bus is failing, and asks for them to be sent. An event whose
 * id has been stored before is left out, so there is no effect where all are repeats.
 */
export async function storeEvents(ctx: Context, events: readonly Event[]): Promise<Effect[]> {
  const retryAt = ctx.now() + FIRST_RESEND_MS;
  const stored = await inParallel(events, (event) => ctx.table.put(EVENT, eventKey(event), { ...event, retryAt }));
  const fresh = stored.filter(present);
  return fresh.length > 0 ? [{ type: "sendEvents", events: fresh }] : [];
}
