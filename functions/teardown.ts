import { DeleteObjectsCommand, ListObjectsV2Command, NoSuchBucket } from "@aws-sdk/client-s3";
import type { CloudFormationCustomResourceEvent } from "aws-lambda";
import { inParallel } from "../shared/parallel.ts";
import type { Platform } from "../shared/platform.ts";
import { deleteQueue, listQueues } from "../shared/private-queues.ts";
import type { Clock } from "../shared/protocol/clock.ts";
import { inboxPrefix, replyPrefix } from "../shared/protocol/names.ts";

/** A listing can miss a queue that has only just been created. */
const SETTLE_MS = 2000;
const ANSWER_ATTEMPTS = 5;
/** Half of what S3 allows, to stay well inside the timeout of a request. */
const OBJECTS_AT_ONCE = 500;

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

/** A bucket that is gone already counts as empty. */
async function emptyBucket(platform: Platform, Bucket: string): Promise<void> {
  const { s3 } = await platform.bucket();
  try {
    for (;;) {
      const { Contents = [] } = await s3.send(new ListObjectsV2Command({ Bucket, MaxKeys: OBJECTS_AT_ONCE }));
      if (Contents.length === 0) return;
      const Delete = { Objects: Contents.map(({ Key }) => ({ Key })), Quiet: true };
      const { Errors = [] } = await s3.send(new DeleteObjectsCommand({ Bucket, Delete }));
      // Whatever is left is listed again, so only a round without progress is a failure.
      if (Errors.length === Contents.length) throw new Error(`${Errors[0]?.Code}: ${Errors[0]?.Message}`);
    }
  } catch (error) {
    if (!(error instanceof NoSuchBucket)) throw error;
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

/** The properties of the two custom resources: a deployment's inboxes and reply queues, and the objects of its bucket. */
type Properties = { Deployment: string } | { Bucket: string; OnDelete: "empty" | "keep" };

interface Leftovers {
  /** A renamed deployment has a new id, upon which CloudFormation deletes the old one, under the new environment. */
  id: string;
  description: string;
  remove(): Promise<void>;
}

function leftoversOf(platform: Platform, properties: Properties): Leftovers {
  if ("Bucket" in properties) {
    const { Bucket, OnDelete } = properties;
    const remove = async () => (OnDelete === "empty" ? emptyBucket(platform, Bucket) : undefined);
    return { id: Bucket, description: `the objects of the S3 bucket ${Bucket}`, remove };
  }
  const id = inboxPrefix(properties.Deployment);
  const prefixes = [id, replyPrefix(properties.Deployment)];
  const description = `the SQS queues named ${prefixes.join("* and ")}*`;
  return { id, description, remove: () => deleteQueues(platform, prefixes) };
}

/** Deletes with a stack what was made at run time, since no template lists it. */
export function createHandler(platform: Platform) {
  return async (event: CloudFormationCustomResourceEvent<Properties>): Promise<void> => {
    const { StackId, RequestId, LogicalResourceId, ResourceProperties } = event;
    const leftovers = leftoversOf(platform, ResourceProperties);
    const PhysicalResourceId = event.RequestType === "Delete" ? event.PhysicalResourceId : leftovers.id;

    let outcome: object = { Status: "SUCCESS" };
    try {
      if (event.RequestType === "Delete") await leftovers.remove();
    } catch (error) {
      outcome = { Status: "FAILED", Reason: `Could not delete ${leftovers.description}: ${error}`.slice(0, 1000) };
    }
    await answer(
      event.ResponseURL,
      { ...outcome, StackId, RequestId, LogicalResourceId, PhysicalResourceId },
      platform.clock,
    );
  };
}
