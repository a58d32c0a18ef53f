import type { Platform } from "../platform.ts";
import { createQueue, sendToQueue } from "../private-queues.ts";
import { inboxPrefix } from "../protocol/names.ts";
import type { InboxMessage } from "../protocol/workers.ts";
import type { Profile } from "./worker.rules.ts";

/** A delivery that an abandoned poll swallowed comes back before its pickup time. */
const VISIBILITY_SECONDS = 3;

type Owner = Pick<Profile, "id" | "inboxDigest">;

/** The name of a worker's inbox. */
export const inboxOf = ({ resources }: Platform, { id, inboxDigest }: Owner): string =>
  inboxPrefix(resources.deployment, inboxDigest) + id;

/**
 * Safe to repeat. Resolves with the URL once the inbox can be used, or with nothing during the minute in which SQS does not
 * give out the name of a deleted queue.
 */
export async function createInbox(platform: Platform, worker: Owner): Promise<string | undefined> {
  const { inboxReadyMs } = platform.resources;
  try {
    const url = await createQueue(platform, inboxOf(platform, worker), VISIBILITY_SECONDS);
    if (inboxReadyMs > 0) await platform.clock.sleep(inboxReadyMs);
    return url;
  } catch (error) {
    if (error instanceof Error && error.name === "QueueDeletedRecently") return undefined;
    throw error;
  }
}

export function sendToInbox(platform: Platform, worker: Owner, message: InboxMessage): Promise<void> {
  return sendToQueue(platform, inboxOf(platform, worker), message);
}
