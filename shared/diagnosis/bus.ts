import { PutEventsCommand } from "@aws-sdk/client-eventbridge";
import type { Platform } from "../platform.ts";
import { batches } from "../protocol/batches.ts";
import { EVENT_SOURCE } from "../protocol/events.ts";
import { EVENT_VERSION } from "../protocol/versions.ts";
import type { Event } from "./events.rules.ts";

/** Splits events into what one PutEvents call takes. Ten of the largest are well within its size limit. */
export const eventBatches = <Entry>(events: readonly Entry[]): Entry[][] => batches(events, 10);

/** Puts one batch on the bus, and gives the events that it refused, each with its error code. */
export async function putEvents(platform: Platform, events: readonly Event[]): Promise<Map<Event, string>> {
  const { deployment, busName } = platform.resources;
  const entries = events.map(({ id, namespace, type, time, detail }) => ({
    EventBusName: busName,
    Source: EVENT_SOURCE,
    DetailType: type,
    Time: new Date(time),
    Detail: JSON.stringify({ v: EVENT_VERSION, eventId: id, deployment, namespace, ...detail }),
  }));
  const client = await platform.eventBridge();
  const { Entries: answers = [] } = await client.send(new PutEventsCommand({ Entries: entries }));
  const refused = new Map<Event, string>();
  for (const [index, event] of events.entries()) {
    const code = answers[index]?.ErrorCode;
    if (code) refused.set(event, code);
  }
  return refused;
}
