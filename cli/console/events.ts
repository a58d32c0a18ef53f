import type { Client } from "../../sdk/index.ts";
import type { ClusterEvent } from "../../shared/protocol/events.ts";
import { fields, name, time } from "../../shared/protocol/fields.ts";
import { DAY, SECOND } from "../../shared/protocol/limits.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { paceOf } from "./pace.ts";

const EVENTS_PER_CALL = 200;
/** A period with fewer events than this is read whole. Of any other, about this many are listed. */
const EVENTS_LISTED = 1000;
const MOST_CALLS = 40;
/** A stretch as short as this is read whole however much it holds, so that every listing gets somewhere. */
const SHORTEST_STRETCH_MS = SECOND;

const eventFilter = fields({ queue: name.optional(), since: time.optional(), until: time.optional() });

/** A stretch of time, which includes its start and not its end. */
interface Stretch {
  start: number;
  end: number;
}

/** An event names one queue or, where it is about a worker, several. */
function withQueues(event: ClusterEvent) {
  const named = [event.detail.queue, event.detail.queues].flat();
  return { ...event, queues: named.filter((each) => typeof each === "string") };
}

export type EventRow = ReturnType<typeof withQueues>;

/** The events of a stretch, newest first. Where it holds `most` or more, the reading is given up and has no `events`. */
async function readStretch(client: Client, namespace: string, { start, end }: Stretch, most: number) {
  const events: EventRow[] = [];
  for await (const event of client.events.list({ namespace, since: new Date(start) })) {
    if (Date.parse(event.time) >= end) break;
    events.push(withQueues(event));
    if (events.length >= most) return { calls: most / EVENTS_PER_CALL };
  }
  return { events: events.reverse(), calls: 1 + Math.floor(events.length / EVENTS_PER_CALL) };
}

/**
 * The latest events that match, newest first. `unreadUntil` is set where the period's earlier part was not read.
 *
 * The control plane lists events oldest first, so a crowded period is read backwards in stretches. A stretch that
 * holds too many events is tried again shorter, and the one after a stretch that fitted is longer.
 */
export async function listEvents(client: Client, namespace: string, query: Record<string, string>) {
  const filter = validate(eventFilter, query, "filter");
  const now = Date.parse((await client.status()).now);
  const until = Math.min(filter.until ?? now, now);
  const since = filter.since ?? until - DAY;
  const matches = ({ queues }: EventRow) => filter.queue === undefined || queues.includes(filter.queue);

  const events: EventRow[] = [];
  let end = until + 1;
  let lengthMs = end - since;
  let calls = 0;
  while (end > since && events.length < EVENTS_LISTED && calls < MOST_CALLS) {
    const start = Math.max(since, end - lengthMs);
    const usualMost = calls === 0 ? EVENTS_LISTED : EVENTS_PER_CALL;
    const most = end - start <= SHORTEST_STRETCH_MS ? Number.POSITIVE_INFINITY : usualMost;
    const read = await readStretch(client, namespace, { start, end }, most);
    calls += read.calls;
    if (read.events) {
      events.push(...read.events.filter(matches));
      end = start;
      lengthMs *= 2;
    } else {
      lengthMs = Math.ceil((end - start) / 4);
    }
  }
  const unreadUntil = end > since ? new Date(end - 1).toISOString() : undefined;
  return { events, unreadUntil, refreshMs: paceOf(1 + calls) };
}
