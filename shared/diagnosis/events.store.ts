import * as z from "zod";
import { present } from "../protocol/collections.ts";
import { DAY } from "../protocol/limits.ts";
import { joinKey, type Key, sortable } from "../table/keys.ts";
import { after, type ItemType, type Table } from "../table/table.ts";
import { type Event, eventSchema, isClusterEvent } from "./events.rules.ts";

/** `retryAt` is set until the bus has taken the event. */
const storedEvent = eventSchema.extend({ retryAt: z.number().optional() });
export type StoredEvent = z.output<typeof storedEvent>;

export const eventKey = ({ namespace, id }: Event): Key => ({ pk: joinKey("E", namespace, id), sk: "E" });

export const EVENT: ItemType<StoredEvent> = {
  schema: storedEvent,
  dueAt: (event) => event.retryAt,
  listing: (event) =>
    isClusterEvent(event) ? { list: joinKey("E", event.namespace), order: sortable(event.time) + event.id } : undefined,
  expiresAt: ({ time, retryAt }) => (retryAt === undefined ? time + 7 * DAY : undefined),
};

/** Oldest first. `last` is where the page ended, if there may be another. */
export async function listEvents(
  table: Table,
  namespace: string,
  page: { since: number; after?: string; limit: number },
) {
  const from = page.after === undefined ? sortable(Math.max(0, page.since)) : after(page.after);
  const entries = await table.list(joinKey("E", namespace), { from, limit: page.limit });
  const stored = await table.getMany(
    EVENT,
    entries.map(({ key }) => key),
  );
  return { events: stored.filter(present).map(({ doc }) => doc), last: entries[page.limit - 1]?.order };
}
