import * as z from "zod";
import { errorData } from "./answers.ts";
import { fields, integer, list, taskId } from "./fields.ts";
import { LIMITS } from "./limits.ts";
import { token, workerId } from "./workers.ts";

/** Adds to a job's stream. The chunks together are within the limit of a payload, apart from the brackets and commas. */
export const emission = fields({
  worker: workerId,
  token,
  taskId,
  /** Counts the run's requests from 0. One is sent again, unchanged, until it is answered, and only then the next. */
  batch: integer(0, Number.MAX_SAFE_INTEGER),
  chunks: list(z.unknown(), 1, LIMITS.batchItems),
  /** The handler has begun again within its run, so the first of these chunks is to be marked. */
  restarted: z.boolean().optional(),
});

const CURSOR_RULE = "must be the cursor of a chunk";
export const chunkCursor = z.string(CURSOR_RULE).regex(/^\d{1,9}-\d{1,9}$/, CURSOR_RULE);

export const streamRequest = fields({ id: taskId, after: chunkCursor.optional() });

/** One value that a handler gave to `ctx.emit`. */
export interface Chunk<Value = unknown> {
  value: Value;
  /** Give it as `after` to go on from the next chunk. */
  cursor: string;
  /** The handler has begun again since the chunk before this one, so what it had emitted may come again. */
  restarted: boolean;
}

export const streamPart = z.object({
  chunks: z.array(z.object({ value: z.unknown(), cursor: z.string(), restarted: z.boolean() })),
  /** What follows them: `more` chunks that are stored already, those of a job that is `pending`, or the job's end. */
  status: z.enum(["more", "pending", "completed", "failed"]),
  error: errorData.optional(),
});
export type StreamPart = z.output<typeof streamPart>;
