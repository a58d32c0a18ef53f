import type { SQSBatchResponse } from "aws-lambda";
import type { Context } from "../shared/context.ts";
import { wakeupSchema } from "../shared/effects/wakeups.ts";
import { wake } from "../shared/operations/wake.ts";
import type { QueueId } from "../shared/platform.ts";
import { TaskberthError } from "../shared/protocol/errors.ts";
import { validate } from "../shared/protocol/validate.ts";
import { consume } from "./records.ts";

function parseJson(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch (cause) {
    throw new TaskberthError("INVALID_REQUEST", "Invalid message: it is not JSON.", { cause });
  }
}

export function consumeWakeups(ctx: Context, queue: QueueId, event: unknown): Promise<SQSBatchResponse> {
  return consume(ctx, queue, event, ({ body }) => wake(ctx, validate(wakeupSchema, parseJson(body), "message")));
}
