import type { ErrorData } from "./errors.ts";
import { fields, name } from "./fields.ts";
import { type Done, deploymentWide, reads, takes } from "./operation.ts";
import { cursor, type Page } from "./tasks.ts";

/** A message from the intake queue that was invalid or refused. */
export interface SetAsideMessage {
  /** The id that SQS gave its sender. */
  id: string;
  setAsideAt: string;
  /** Why it made no task. */
  error: ErrorData;
  /** Listings give the first 1,000 characters, and say so in `truncated`. */
  body: string;
  truncated: boolean;
}

/** An invalid message may name no namespace, so these operations cover the whole deployment. */
export const intakeOperatorApi = {
  /** Oldest first. */
  "intake.list": deploymentWide(reads(fields({ cursor })).gives<Page<SetAsideMessage>>()),
  "intake.describe": deploymentWide(reads(fields({ id: name })).gives<SetAsideMessage>()),
  /** Submits the message again and gives its task. If it is refused again, it stays, and the refusal is the answer. */
  "intake.replay": deploymentWide(
    takes(fields({ id: name })).gives<{ id: string; namespace: string; created: boolean }>(),
  ),
  /** Succeeds where there is no such message. */
  "intake.delete": deploymentWide(takes(fields({ id: name })).gives<Done>()),
};
