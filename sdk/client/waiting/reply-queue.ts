import { DeleteMessageBatchCommand, type Message, ReceiveMessageCommand } from "@aws-sdk/client-sqs";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { type News, replyMessage } from "../../../shared/protocol/replies.ts";
import type { Connection } from "../../connection/connection.ts";

const WAIT_SECONDS = 20;
const RECEIVE_TIMEOUT_MS = (WAIT_SECONDS + 5) * SECOND;
const DELETE_TIMEOUT_MS = 2 * SECOND;

const attempted = (permission: string, url: string) => ({
  permission,
  resource: `the reply queue ${url}`,
  grant: "grantSubmit()",
});

/** One long poll. */
export async function receive(connection: Connection, url: string, signal: AbortSignal): Promise<Message[]> {
  const command = new ReceiveMessageCommand({ QueueUrl: url, MaxNumberOfMessages: 10, WaitTimeSeconds: WAIT_SECONDS });
  const limits = { signal, timeoutMs: RECEIVE_TIMEOUT_MS };
  const { Messages = [] } = await connection.aws(attempted("sqs:ReceiveMessage", url), limits, (abortSignal) =>
    connection.sqs.send(command, { abortSignal }),
  );
  return Messages;
}

/** A reply queue hides nothing that has been received, so messages must be deleted before the next poll. */
export async function discard(connection: Connection, url: string, messages: readonly Message[]): Promise<void> {
  const Entries = messages.map(({ ReceiptHandle }, index) => ({ Id: String(index), ReceiptHandle }));
  const command = new DeleteMessageBatchCommand({ QueueUrl: url, Entries });
  await connection.aws(attempted("sqs:DeleteMessage", url), { timeoutMs: DELETE_TIMEOUT_MS }, (abortSignal) =>
    connection.sqs.send(command, { abortSignal }),
  );
}

export const newsIn = ({ Body = "" }: Message): News[] => replyMessage.parse(JSON.parse(Body)).news;
