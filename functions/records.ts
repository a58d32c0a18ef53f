import { BatchProcessor, EventType } from "@aws-lambda-powertools/batch";
import { ChangeMessageVisibilityCommand } from "@aws-sdk/client-sqs";
import type { SQSBatchResponse, SQSRecord } from "aws-lambda";
import * as z from "zod";
import type { Context } from "../shared/context.ts";
import type { QueueId } from "../shared/platform.ts";
import { TaskberthError } from "../shared/protocol/errors.ts";
import { validate } from "../shared/protocol/validate.ts";
import { WIRE_VERSION } from "../shared/protocol/versions.ts";

const sqsEvent = z.object({
  Records: z.array(z.looseObject({ messageId: z.string(), receiptHandle: z.string(), body: z.string() })),
});

/** The scheduler's event. */
export const tick = z.object({ v: z.literal(WIRE_VERSION), type: z.literal("tick"), rearm: z.boolean().optional() });

const LONGEST_BACKOFF_SECONDS = 600;

/**
 * Brings a failed message back sooner than the queue's visibility timeout would, and later each time. One that can
 * never be read comes back at once, until it is in the dead-letter queue.
 */
async function retrySoon(ctx: Context, queue: QueueId, record: SQSRecord, error: unknown): Promise<void> {
  const hopeless = error instanceof TaskberthError && error.code === "INVALID_REQUEST";
  const receives = Number(record.attributes?.ApproximateReceiveCount) || 1;
  const command = new ChangeMessageVisibilityCommand({
    QueueUrl: ctx.platform.resources.queueUrls[queue],
    ReceiptHandle: record.receiptHandle,
    VisibilityTimeout: hopeless ? 0 : Math.min(LONGEST_BACKOFF_SECONDS, 2 ** (receives - 1)),
  });
  await ctx.attempt("hasten a failed message", () => ctx.platform.sqs.send(command));
}

/** Handles each record of an SQS event, and names only those that failed. */
export async function consume(
  ctx: Context,
  queue: QueueId,
  event: unknown,
  handle: (record: SQSRecord) => Promise<void>,
): Promise<SQSBatchResponse> {
  const records = validate(sqsEvent, event, "SQS event").Records as unknown as SQSRecord[];
  const handleOrReport = async (record: SQSRecord) => {
    try {
      await handle(record);
    } catch (error) {
      ctx.fault(`Could not handle message ${record.messageId} of the ${queue} queue`, error);
      await retrySoon(ctx, queue, record, error);
      throw error;
    }
  };
  const processor = new BatchProcessor(EventType.SQS);
  await processor.register(records, handleOrReport, { throwOnFullBatchFailure: false }).process();
  return processor.response();
}
