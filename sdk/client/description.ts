import type { JobOptions, TaskDescription } from "../../shared/protocol/tasks.ts";
import type { CallOptions, Connection } from "../connection/connection.ts";
import { packSmall } from "../payloads/parcel.ts";
import { type Reader, unpack } from "../payloads/unpack.ts";

/** A description with the values of its payloads in the place of their travelling forms. */
export async function readDescription({ bucket }: Connection, sent: TaskDescription, options: CallOptions) {
  const description = { ...sent };
  for (const field of ["input", "progress", "result"] as const) {
    if (field in sent) description[field] = await bucket.open(sent[field], bucket.retrying(options));
  }
  return description;
}

/** The request for a schedule or a sequence, with the input of its cleanup packed. It has not been checked yet. */
export function withPackedCleanup<Request extends JobOptions>(request: Request): Request {
  const cleanup = request?.cleanup;
  if (cleanup?.input === undefined) return request;
  return { ...request, cleanup: { ...cleanup, input: packSmall(cleanup.input, ["cleanup", "input"]).wire } };
}

/** The description of a schedule or a sequence, with the values of its payloads. */
export function readStanding<Sent extends { input?: unknown; options: JobOptions<number> }>(
  sent: Sent,
  reader: Reader,
): Sent {
  const { cleanup } = sent.options;
  const options =
    cleanup && "input" in cleanup
      ? { ...sent.options, cleanup: { ...cleanup, input: unpack(cleanup.input, reader) } }
      : sent.options;
  return { ...sent, ...("input" in sent ? { input: unpack(sent.input, reader) } : {}), options };
}
