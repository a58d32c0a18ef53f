import type { CloudFormationCustomResourceEvent } from "aws-lambda";
import { inParallel } from "../shared/parallel.ts";
import type { Platform } from "../shared/platform.ts";
import { deleteQueue, listQueues } from "../shared/private-queues.ts";
import type { Clock } from "../shared/protocol/clock.ts";
import { inboxPrefix, replyPrefix } from "../shared/protocol/names.ts";

/** A listing can miss a queue that has only just been created. */
const SETTLE_MS = 2000;
const ANSWER_ATTEMPTS = 5;

/** A deleted queue may be listed for another minute, so this ends on a listing with nothing new, not an empty one. */
async function deleteQueues(platform: Platform, prefixes: string[]): Promise<void> {
  const deleted = new Set<string>();
  for (;;) {
    await platform.clock.sleep(SETTLE_MS);
    const listed = await inParallel(prefixes, (prefix) => listQueues(platform, prefix));
    const found = listed.flat().filter((name) => !deleted.has(name));
    if (found.length === 0) return;
    await inParallel(found, (name) => deleteQueue(platform, name));
    for (const name of found) deleted.add(name);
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

/** The custom resource that deletes a deployment's inboxes and reply queues with its stack, since no template lists them. */
export function createHandler(platform: Platform) {
  return async (event: CloudFormationCustomResourceEvent<{ Deployment: string }>): Promise<void> => {
    const { StackId, RequestId, LogicalResourceId, ResourceProperties } = event;
    const deployment = ResourceProperties.Deployment;
    // A renamed deployment has a new id, upon which CloudFormation deletes the old one, under the new environment.
    const prefixes = [inboxPrefix(deployment), replyPrefix(deployment)];
    const PhysicalResourceId = event.RequestType === "Delete" ? event.PhysicalResourceId : inboxPrefix(deployment);

    let outcome: object = { Status: "SUCCESS" };
    try {
      if (event.RequestType === "Delete") await deleteQueues(platform, prefixes);
    } catch (error) {
      const reason = `Could not delete the SQS queues named ${prefixes.join("* and ")}*: ${error}`;
      outcome = { Status: "FAILED", Reason: reason.slice(0, 1000) };
    }
    await answer(
      event.ResponseURL,
      { ...outcome, StackId, RequestId, LogicalResourceId, PhysicalResourceId },
      platform.clock,
    );
  };
}
