import { PutEventsCommand } from "@aws-sdk/client-eventbridge";
import type { Platform } from "../platform.ts";
import { EVENT_SOURCE } from "../protocol/events.ts";
import { EVENT_VERSION } from "../protocol/versions.ts";
import type { Event } from "../rules/events.ts";

/** Throws unless the bus has taken the event. */
export async function publish(platform: Platform, { id, namespace, type, time, detail }: Event): Promise<void> {
  const { deployment, busName } = platform.resources;
  const client = await platform.eventBridge();
  const Detail = JSON.stringify({ v: EVENT_VERSION, eventId: id, deployment, namespace, ...detail });
  const entry = { EventBusName: busName, Source: EVENT_SOURCE, DetailType: type, Time: new Date(time), Detail };
  const { FailedEntryCount, Entries } = await client.send(new PutEventsCommand({ Entries: [entry] }));
  if (FailedEntryCount) throw new Error(`EventBridge refused ${type}: ${Entries?.[0]?.ErrorCode}`);
}
