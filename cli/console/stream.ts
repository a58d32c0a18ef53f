import type { Client } from "../../sdk/index.ts";
import { asTaskberthError, type ErrorData } from "../../shared/protocol/errors.ts";
import type { Chunk } from "../../shared/protocol/streams.ts";
import { jsonOf } from "../payloads/notation.ts";

/** A stream's last line says how it ended, so that the page can tell its end from a broken connection. */
export type StreamLine = (Omit<Chunk, "value"> & { json: string }) | { ended: true; error?: ErrorData };

/** A job's stream as lines of JSON, read only as fast as the page takes them. */
export async function* streamLines(
  client: Client,
  { namespace, id = "", after }: Record<string, string>,
  signal: AbortSignal,
): AsyncIterable<string> {
  const written = (line: StreamLine) => `${JSON.stringify(line)}\n`;
  try {
    for await (const { value, ...chunk } of client.task(id, { namespace }).stream({ after, signal })) {
      yield written({ ...chunk, json: jsonOf(value) });
    }
    yield written({ ended: true });
  } catch (error) {
    if (!signal.aborted) yield written({ ended: true, error: asTaskberthError(error).toJSON() });
  }
}
