import { reviveError } from "../../../shared/protocol/errors.ts";
import type { Chunk, StreamPart } from "../../../shared/protocol/streams.ts";
import type { Connection } from "../../connection/connection.ts";
import { unpack } from "../../payloads/unpack.ts";
import type { Follower, Reading } from "./follower.ts";

/** The chunks of a job's stream. It ends only when the control plane says that the job has completed. */
export async function* readStream(
  connection: Connection,
  follower: Follower,
  start: { id: string; after?: string },
): AsyncGenerator<Chunk> {
  let { after } = start;
  let reading: Reading | undefined;
  for (;;) {
    const args = { id: start.id, after };
    const { chunks, status, error }: StreamPart = await follower.read(
      (options) => connection.producer("stream", args, options),
      reading,
    );
    after = chunks.at(-1)?.cursor ?? after;
    for (const chunk of chunks) yield { ...chunk, value: unpack(chunk.value, connection.reader) };
    if (error) throw reviveError(error);
    if (status === "completed") return;
    reading = status === "more" ? undefined : { hasChanged: chunks.length > 0 };
  }
}
