// Other AWS services wrap what they send in envelopes of their own, which would otherwise be refused as misspelt tasks.

import { TaskberthError } from "../../protocol/errors.ts";

const BY_RULE = "Send it through an EventBridge rule whose target's input is the JSON of a submit.";

function explain({ Records, Event, Type, TopicArn, source, ...others }: Record<string, unknown>): string | undefined {
  const isFromS3 = Event === "s3:TestEvent" || (Array.isArray(Records) && Object(Records[0]).eventSource === "aws:s3");
  if (isFromS3) return `an S3 event notification, and not a task. ${BY_RULE}`;
  if (Type !== undefined && TopicArn !== undefined) {
    return "an SNS envelope, and not a task. Turn on raw message delivery for the subscription, and publish the JSON of a submit.";
  }
  const isEvent = source !== undefined && "detail-type" in others;
  return isEvent
    ? "a whole EventBridge event, and not a task. Set the input of the rule's target to the JSON of a submit."
    : undefined;
}

/** Throws for a message that another service has made, with what to do about it. */
export function refuseEnvelope(message: unknown): void {
  const what = explain(Object(message));
  if (what) throw new TaskberthError("INVALID_REQUEST", `The message is ${what}`);
}
