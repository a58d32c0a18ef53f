import { CreateQueueCommand, DeleteQueueCommand, ListQueuesCommand, SendMessageCommand } from "@aws-sdk/client-sqs";
import type { Platform } from "../platform.ts";
import { sqsJson } from "../protocol/json.ts";
import { inboxPrefix } from "../protocol/names.ts";
import type { InboxMessage } from "../protocol/workers.ts";
import type { Profile } from "./worker.rules.ts";

export const MESSAGE_BYTES = 1024 * 1024;

type Owner = Pick<Profile, "id" | "inboxDigest">;

/** The name of a worker's inbox. */
export const inboxOf = ({ resources }: Platform, { id, inboxDigest }: Owner): string =>
  inboxPrefix(resources.deployment, inboxDigest) + id;

/** Queues of one account and region differ only in the last part of their URL. */
function inboxUrl(platform: Platform, name: string): string {
  return platform.resources.queueUrls.timers.replace(/[^/]+$/, name);
}

export const isMissingQueue = (error: unknown): boolean => error instanceof Error && error.name === "QueueDoesNotExist";

/**
 * Safe to repeat. Resolves with the URL once the inbox can be used, or with nothing during the minute in which SQS does not
 * give out the name of a deleted queue.
 */
export async function createInbox(platform: Platform, worker: Owner): Promise<string | undefined> {
  const { inboxKey, inboxReadyMs } = platform.resources;
  const name = inboxOf(platform, worker);
  const command = new CreateQueueCommand({
    QueueName: name,
    Attributes: {
      // A delivery that an abandoned poll swallowed comes back before its pickup time; none is of use for long.
      VisibilityTimeout: "3",
      MessageRetentionPeriod: "300",
      ...(inboxKey ? { KmsMasterKeyId: inboxKey } : { SqsManagedSseEnabled: "true" }),
    },
  });
  try {
    const { QueueUrl = inboxUrl(platform, name) } = await platform.sqs.send(command);
    if (inboxReadyMs > 0) await platform.clock.sleep(inboxReadyMs);
    return QueueUrl;
  } catch (error) {
    if (error instanceof Error && error.name === "QueueDeletedRecently") return undefined;
    throw error;
  }
}

export async function deleteInbox(platform: Platform, name: string): Promise<void> {
  try {
    await platform.sqs.send(new DeleteQueueCommand({ QueueUrl: inboxUrl(platform, name) }));
  } catch (error) {
    if (!isMissingQueue(error)) throw error;
  }
}

export async function sendToInbox(platform: Platform, worker: Owner, message: InboxMessage): Promise<void> {
  const QueueUrl = inboxUrl(platform, inboxOf(platform, worker));
  await platform.sqs.send(new SendMessageCommand({ QueueUrl, MessageBody: sqsJson(message) }));
}

/** The names of all the deployment's inboxes. */
export async function listInboxes({ sqs, resources }: Platform): Promise<string[]> {
  const prefix = inboxPrefix(resources.deployment);
  const names: string[] = [];
  let NextToken: string | undefined;
  do {
    const page = await sqs.send(new ListQueuesCommand({ QueueNamePrefix: prefix, MaxResults: 1000, NextToken }));
    for (const url of page.QueueUrls ?? []) names.push(url.slice(url.lastIndexOf("/") + 1));
    NextToken = page.NextToken;
  } while (NextToken);
  return names;
}
