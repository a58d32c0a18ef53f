// The SQS queues that are made at run time, each for one process: a worker's inbox, or a waiting client's reply queue.

import { CreateQueueCommand, DeleteQueueCommand, ListQueuesCommand, SendMessageCommand } from "@aws-sdk/client-sqs";
import type { Platform } from "./platform.ts";
import { sqsJson } from "./protocol/json.ts";

export const MESSAGE_BYTES = 1024 * 1024;

/** Queues of one account and region differ only in the last part of their URL. */
function urlOf(platform: Platform, name: string): string {
  return platform.resources.queueUrls.timers.replace(/[^/]+$/, name);
}

export const isMissingQueue = (error: unknown): boolean => error instanceof Error && error.name === "QueueDoesNotExist";

/** Gives the URL, and is safe to repeat. A new queue can be used after `inboxReadyMs`. No message is of use for long. */
export async function createQueue(platform: Platform, name: string, visibilitySeconds: number): Promise<string> {
  const { inboxKey } = platform.resources;
  const command = new CreateQueueCommand({
    QueueName: name,
    Attributes: {
      VisibilityTimeout: String(visibilitySeconds),
      MessageRetentionPeriod: "300",
      ...(inboxKey ? { KmsMasterKeyId: inboxKey } : { SqsManagedSseEnabled: "true" }),
    },
  });
  const { QueueUrl = urlOf(platform, name) } = await platform.sqs.send(command);
  return QueueUrl;
}

export async function deleteQueue(platform: Platform, name: string): Promise<void> {
  try {
    await platform.sqs.send(new DeleteQueueCommand({ QueueUrl: urlOf(platform, name) }));
  } catch (error) {
    if (!isMissingQueue(error)) throw error;
  }
}

export async function sendToQueue(platform: Platform, name: string, message: object): Promise<void> {
  await platform.sqs.send(new SendMessageCommand({ QueueUrl: urlOf(platform, name), MessageBody: sqsJson(message) }));
}

/** The names of the queues that begin with a prefix. */
export async function listQueues({ sqs }: Platform, prefix: string): Promise<string[]> {
  const names: string[] = [];
  let NextToken: string | undefined;
  do {
    const page = await sqs.send(new ListQueuesCommand({ QueueNamePrefix: prefix, MaxResults: 1000, NextToken }));
    for (const url of page.QueueUrls ?? []) names.push(url.slice(url.lastIndexOf("/") + 1));
    NextToken = page.NextToken;
  } while (NextToken);
  return names;
}
