// A client that waits has a reply queue, on which it is told of the tasks that it has subscribed to.

import * as z from "zod";
import { fields, flag, list, taskId } from "./fields.ts";
import { LIMITS } from "./limits.ts";
import { taskResult } from "./tasks.ts";
import { WIRE_VERSION } from "./versions.ts";
import { token } from "./workers.ts";

/** Made by the client for each reply queue, and never used again once its lease has lapsed. */
export const listenerId = token;

export const replyQueue = z.object({
  url: z.string(),
  /** How long a new queue takes to be usable. */
  readyInMs: z.number(),
  /** The queue is deleted once it has not been asked for in this long. */
  leaseMs: z.number(),
});
export type ReplyQueue = z.output<typeof replyQueue>;

const wait = fields({
  id: taskId,
  /** Comes back with the news. It takes the place of the listener's earlier ticket of the same sort for that task. */
  ticket: token,
  /** Asks to be woken by every change of the job, and not to be sent its end. */
  changes: flag.optional(),
});
export type Wait = z.output<typeof wait>;

export const subscription = fields({
  listener: listenerId,
  waits: list(wait, 1, LIMITS.batchItems),
  /** Asks for a message with no news, which shows that messages get through. */
  greet: flag.optional(),
});

/** Without a result, it says only that the task is worth reading again. A `packedResult` has a packed payload. */
const news = z.object({ ticket: token, result: taskResult.optional(), packedResult: taskResult.optional() });
export type News = z.output<typeof news>;

export const replyMessage = z.object({ v: z.literal(WIRE_VERSION), news: z.array(news) });
export type ReplyMessage = z.output<typeof replyMessage>;
