import type * as z from "zod";
import type { Context } from "../../context.ts";
import { runEffects } from "../../effects/dispatcher.ts";
import { changeTask } from "../../matching/transitions.ts";
import { sumOf } from "../../protocol/collections.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { formOf, received } from "../../protocol/packing.ts";
import type { emission } from "../../protocol/streams.ts";
import { doubtAnnex, openAnnex } from "../../tasks/annexes.ts";
import { isHeldBy } from "../../tasks/task.rules.ts";
import { findTask } from "../../tasks/task.store.ts";
import { hasBatch, lengthened, withStream } from "./stream.rules.ts";
import { putPage, streamPk } from "./stream.store.ts";

function bytesOf(chunks: readonly unknown[]): number {
  const bytes = sumOf(chunks, (chunk) => Buffer.byteLength(JSON.stringify(chunk ?? null)));
  const limit = chunks.some(formOf) ? LIMITS.packedBytes : LIMITS.payloadBytes;
  if (bytes <= limit) return bytes;
  const message = `The chunks of one request are ${bytes} bytes of JSON; the limit is ${limit}. Send fewer at a time.`;
  throw new TaskberthError("PAYLOAD_TOO_LARGE", message, { details: { field: "chunks", bytes, limit } });
}

/** The head leads an audit to the pages, and the task leads readers to them, so they are written in that order. */
export async function storeChunks(ctx: Context, namespace: string, args: z.output<typeof emission>) {
  const { worker, token, taskId, batch } = args;
  const chunks = args.chunks.map((chunk) => received(chunk, "chunk", { isPacked: ctx.isPacked, isSmall: true }));
  const found = await findTask(ctx.table, { namespace, id: taskId });
  const { task } = found;
  if (!isHeldBy(task, worker, token)) return { stored: false };
  if (hasBatch(task, batch)) return { stored: true };

  const stream = lengthened(task, batch, bytesOf(chunks));
  const ref = { namespace, id: stream.id };
  const firstId = task.chain?.root ?? task.id;
  if (!task.stream) await openAnnex(ctx, streamPk(ref), firstId, task);
  const restarted = task.restarted ?? args.restarted ?? false;
  await putPage(ctx.table, ref, { number: stream.pages - 1, values: chunks, restarted }, task);
  const written = await changeTask(ctx, found, ({ task: current }) =>
    isHeldBy(current, worker, token) && !hasBatch(current, batch) ? withStream(current, stream, ctx.now()) : undefined,
  );
  await runEffects(ctx, written.effects);
  if (written.found.task?.stream?.id !== stream.id) await doubtAnnex(ctx, streamPk(ref), firstId);
  return { stored: isHeldBy(written.found.task, worker, token) };
}
