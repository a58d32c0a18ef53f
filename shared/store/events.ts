import * as z from "zod";
import { present } from "../protocol/collections.ts";
import { DAY } from "../protocol/limits.ts";
import { type Event, eventSchema } from "../rules/events.ts";
import { joinKey, type Key, sortable } from "./keys.ts";
import { after, type Kind, type Table } from "./table.ts";

/** `retryAt` is set until the bus has taken the event. */
const storedEvent = eventSchema.extend({ retryAt: z.number().optional() });
export type StoredEvent = z.output<typeof storedEvent>;

export const eventKey = ({ namespace, id }: Event): Key => ({ pk: joinKey("E", namespace, id), sk: "E" });

export const EVENT: Kind<StoredEvent> = {
  schema: storedEvent,
  dueAt: (event) => event.retryAt,
  // A task's own events are stored only while the bus is failing, and are no cluster events.
  listing: ({ namespace, type, time, id }) =>
    type.startsWith("Task") ? undefined : { list: joinKey("E", namespace), order: sortable(time) + id },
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
