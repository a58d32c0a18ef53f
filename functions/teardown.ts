import { DeleteQueueCommand, ListQueuesCommand, type SQSClient } from "@aws-sdk/client-sqs";
import type { CloudFormationCustomResourceEvent } from "aws-lambda";
import type { Clock } from "../shared/protocol/clock.ts";
import { inboxPrefix } from "../shared/protocol/names.ts";

/** A listing can miss a queue that has only just been created. */
const SETTLE_MS = 2000;
const DELETES_AT_ONCE = 20;
const ANSWER_ATTEMPTS = 5;

async function listInboxes(sqs: SQSClient, deployment: string): Promise<string[]> {
  const urls: string[] = [];
  let NextToken: string | undefined;
  do {
    // SQS gives a NextToken only where MaxResults is set.
    const query = { QueueNamePrefix: inboxPrefix(deployment), MaxResults: 1000, NextToken };
    const page = await sqs.send(new ListQueuesCommand(query));
    urls.push(...(page.QueueUrls ?? []));
    NextToken = page.NextToken;
  } while (NextToken);
  return urls;
}

async function deleteInbox(sqs: SQSClient, url: string): Promise<void> {
  try {
    await sqs.send(new DeleteQueueCommand({ QueueUrl: url }));
  } catch (error) {
    if ((error as Error).name !== "QueueDoesNotExist") throw error;
  }
}

/** A deleted queue may be listed for another minute, so this ends on a listing with nothing new, not an empty one. */
async function deleteInboxes(sqs: SQSClient, clock: Clock, deployment: string): Promise<void> {
  const deleted = new Set<string>();
  for (;;) {
    await clock.sleep(SETTLE_MS);
    const found = (await listInboxes(sqs, deployment)).filter((url) => !deleted.has(url));
    if (found.length === 0) return;
    for (let at = 0; at < found.length; at += DELETES_AT_ONCE) {
      await Promise.all(found.slice(at, at + DELETES_AT_ONCE).map((url) => deleteInbox(sqs, url)));
    }
    for (const url of found) deleted.add(url);
  }
}

/** CloudFormation holds the stack until it has an answer. */
async function answer(url: string, body: object, clock: Clock): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    try {
      // The URL is signed for no content type, and `fetch` would add one to a string.
      const bytes = Buffer.from(JSON.stringify(body));
      const response = await fetch(url, { method: "PUT", body: bytes, signal: AbortSignal.timeout(10_000) });
      if (!response.ok) throw new Error(`CloudFormation refused the answer with HTTP ${response.status}.`);
      return;
    } catch (error) {
      if (attempt === ANSWER_ATTEMPTS) throw error;
      await clock.sleep(attempt * 1000);
    }
  }
}

/** The custom resource that deletes a deployment's inboxes with its stack, since no template lists them. */
export function createTeardown(sqs: SQSClient, clock: Clock) {
  return async (event: CloudFormationCustomResourceEvent<{ Deployment: string }>): Promise<void> => {
    const { StackId, RequestId, LogicalResourceId, ResourceProperties } = event;
    const deployment = ResourceProperties.Deployment;
    // A renamed deployment has a new id, upon which CloudFormation deletes the old one.
    const PhysicalResourceId = event.RequestType === "Delete" ? event.PhysicalResourceId : inboxPrefix(deployment);

    let outcome: object = { Status: "SUCCESS" };
    try {
      if (event.RequestType === "Delete") await deleteInboxes(sqs, clock, deployment);
    } catch (error) {
      const reason = `Could not delete the SQS queues named ${inboxPrefix(deployment)}*: ${error}`;
      outcome = { Status: "FAILED", Reason: reason.slice(0, 1000) };
    }
    await answer(event.ResponseURL, { ...outcome, StackId, RequestId, LogicalResourceId, PhysicalResourceId }, clock);
  };
}
