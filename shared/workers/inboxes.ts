import { CreateQueueCommand, DeleteQueueCommand, ListQueuesCommand, SendMessageCommand } from "@aws-sdk/client-sqs";
import type { Platform } from "../platform.ts";
import { sqsJson } from "../protocol/json.ts";
import { inboxPrefix } from "../protocol/names.ts";
import type { InboxMessage } from "../protocol/workers.ts";

export const MESSAGE_BYTES = 1024 * 1024;

const inboxName = ({ resources }: Platform, workerId: string) => inboxPrefix(resources.deployment) + workerId;

/** Queues of one account and region differ only in the last part of their URL. */
function inboxUrl(platform: Platform, workerId: string): string {
  return platform.resources.queueUrls.timers.replace(/[^/]+$/, inboxName(platform, workerId));
}

export const isMissingQueue = (error: unknown): boolean => error instanceof Error && error.name === "QueueDoesNotExist";

/** Safe to repeat. Resolves with the URL once the inbox can be used. */
export async function createInbox(platform: Platform, workerId: string): Promise<string> {
  const { inboxKey, inboxReadyMs } = platform.resources;
  const command = new CreateQueueCommand({
    QueueName: inboxName(platform, workerId),
    Attributes: {
      // A delivery that an abandoned poll swallowed comes back before its pickup time; none is of use for long.
      VisibilityTimeout: "3",
      MessageRetentionPeriod: "300",
      ...(inboxKey ? { KmsMasterKeyId: inboxKey } : { SqsManagedSseEnabled: "true" }),
    },
  });
  const { QueueUrl = inboxUrl(platform, workerId) } = await platform.sqs.send(command);
  if (inboxReadyMs > 0) await platform.clock.sleep(inboxReadyMs);
  return QueueUrl;
}

/** Makes a deleted inbox again. False during the minute in which SQS does not give out the name of a deleted queue. */
export async function restoreInbox(platform: Platform, workerId: string): Promise<boolean> {
  try {
    await createInbox(platform, workerId);
    return true;
  } catch (error) {
    if (error instanceof Error && error.name === "QueueDeletedRecently") return false;
    throw error;
  }
}

export async function deleteInbox(platform: Platform, workerId: string): Promise<void> {
  try {
    await platform.sqs.send(new DeleteQueueCommand({ QueueUrl: inboxUrl(platform, workerId) }));
  } catch (error) {
    if (!isMissingQueue(error)) throw error;
  }
}

export async function sendToInbox(platform: Platform, workerId: string, message: InboxMessage): Promise<void> {
  const command = new SendMessageCommand({ QueueUrl: inboxUrl(platform, workerId), MessageBody: sqsJson(message) });
  await platform.sqs.send(command);
}

/** The ids of the workers that have an inbox. */
export async function listInboxes({ sqs, resources }: Platform): Promise<string[]> {
  const prefix = inboxPrefix(resources.deployment);
  const ids: string[] = [];
  let NextToken: string | undefined;
  do {
    const page = await sqs.send(new ListQueuesCommand({ QueueNamePrefix: prefix, MaxResults: 1000, NextToken }));
    for (const url of page.QueueUrls ?? []) ids.push(url.slice(url.lastIndexOf("/") + 1 + prefix.length));
    NextToken = page.NextToken;
  } while (NextToken);
  return ids;
}
