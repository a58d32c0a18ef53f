import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { Path } from "../../shared/protocol/json.ts";
import { formOf, type ObjectForm, withBytesAt } from "../../shared/protocol/packing.ts";
import { sha256Of } from "./parcel.ts";

/** Whether a payload has to be fetched before it can be read. */
export function isElsewhere(wire: unknown): boolean {
  const form = formOf(wire);
  return form !== undefined && !("json" in form);
}

/** The value of a payload that has come whole. Each `Uint8Array` in it has a buffer of its own. */
export function unpack(wire: unknown): unknown {
  const form = formOf(wire);
  if (!form) return wire;
  if (!("json" in form))
    throw new TaskberthError("UNSUPPORTED_FORMAT", "This payload has a form that is unknown here.");
  const fill = (value: unknown, [path, base64]: [Path, string]) =>
    withBytesAt(value, path, new Uint8Array(Buffer.from(base64, "base64")));
  return (form.bytes ?? []).reduce(fill, JSON.parse(form.json));
}

export function lost({ object }: ObjectForm, why: string, cause?: unknown): TaskberthError {
  const message = `The payload cannot be read: its object in the deployment's bucket, ${object}, ${why}.`;
  return new TaskberthError("PAYLOAD_LOST", message, { details: { object }, cause });
}

/** The value of an object that has been downloaded. Throws unless it is exactly what was uploaded. */
export function unpackObject(form: ObjectForm, body: Buffer): unknown {
  if (body.length !== form.size || sha256Of(body) !== form.sha256) throw lost(form, "is not what was uploaded");
  try {
    const indexEnd = body.indexOf("\n");
    let at = body.indexOf("\n", indexEnd + 1);
    const index: [Path, number][] = JSON.parse(body.toString("utf8", 0, indexEnd));
    let value: unknown = JSON.parse(body.toString("utf8", indexEnd, at++));
    for (const [path, length] of index) {
      value = withBytesAt(value, path, new Uint8Array(body.subarray(at, at + length)));
      at += length;
    }
    if (at !== body.length) throw new Error("Its bytes do not add up to its size.");
    return value;
  } catch (cause) {
    throw lost(form, "is not in the format of a payload", cause);
  }
}
