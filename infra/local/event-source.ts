import { systemClock } from "../../shared/protocol/clock.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { FunctionId } from "../../shared/protocol/names.ts";
import { EVENT_SOURCE_WIRING } from "../../shared/wiring.ts";
import { type Json, REGION, type Service } from "./calls.ts";
import { trigger } from "./lambda.ts";
import { queueArn } from "./sqs.ts";
import type { Received } from "./sqs-limits.ts";

const CONCURRENT_BATCHES = 16;

/** The event that Lambda makes of a batch of messages. */
export function sqsEvent(messages: Received[], queue: string): { Records: Json[] } {
  return {
    Records: messages.map((message) => ({
      messageId: message.MessageId,
      receiptHandle: message.ReceiptHandle,
      body: message.Body,
      md5OfBody: message.MD5OfBody,
      attributes: message.Attributes ?? {},
      messageAttributes: Object.fromEntries(
        Object.entries(message.MessageAttributes ?? {}).map(([name, { DataType, StringValue, BinaryValue }]) => [
          name,
          { dataType: DataType, stringValue: StringValue, binaryValue: BinaryValue },
        ]),
      ),
      eventSource: "aws:sqs",
      eventSourceARN: queueArn(queue),
      awsRegion: REGION,
    })),
  };
}

/** The messages that a function's answer lets Lambda delete. An empty or unknown id fails the whole batch. */
export function handledMessages(messages: Received[], answer: unknown): Received[] {
  const failures = (answer as Json | null | undefined)?.batchItemFailures ?? [];
  if (!Array.isArray(failures)) return [];
  const failed = failures.map((failure) => failure?.itemIdentifier);
  if (!failed.every((id) => messages.some(({ MessageId }) => MessageId === id))) return [];
  return messages.filter(({ MessageId }) => !failed.includes(MessageId));
}

/** Feeds a queue to a function until `signal` aborts. What fails comes again, until SQS moves it to the dead letters. */
export async function feedQueue(serve: Service, queue: string, id: FunctionId, signal: AbortSignal): Promise<void> {
  const caller = "event-source";
  const sqs = (action: string, input: Json) =>
    serve({ service: "sqs", action, input: { QueueUrl: queue, ...input }, caller, signal });

  async function deliver(messages: Received[]): Promise<void> {
    const invoked = await trigger(serve, caller, id, sqsEvent(messages, queue));
    const handled = invoked ? handledMessages(messages, invoked.answer) : [];
    const Entries = handled.map(({ ReceiptHandle }, index) => ({ Id: String(index), ReceiptHandle }));
    if (Entries.length > 0) await sqs("DeleteMessageBatch", { Entries });
  }

  const deliveries = new Set<Promise<unknown>>();
  while (!signal.aborted) {
    const reply = await sqs("ReceiveMessage", {
      MaxNumberOfMessages: EVENT_SOURCE_WIRING.batchSize,
      WaitTimeSeconds: 20,
      MessageSystemAttributeNames: ["All"],
      MessageAttributeNames: ["All"],
    });
    if (reply.status !== 200) await systemClock.sleep(SECOND, signal);
    const messages = (reply.body as Json).Messages as Received[] | undefined;
    if (!messages) continue;
    const delivery: Promise<unknown> = deliver(messages).finally(() => deliveries.delete(delivery));
    if (deliveries.add(delivery).size >= CONCURRENT_BATCHES) await Promise.race(deliveries);
  }
  await Promise.all(deliveries);
}
