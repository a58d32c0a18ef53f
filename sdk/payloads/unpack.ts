import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { Path } from "../../shared/protocol/json.ts";
import { formOf, type ObjectForm, withBytesAt } from "../../shared/protocol/packing.ts";
import { type Blob, WrittenJson } from "../../shared/protocol/written-payload.ts";
import { parseInPlace } from "./long-text.ts";
import { sha256Of } from "./parcel.ts";

/** Makes what a caller is given of a payload, from each of the shapes in which one arrives. */
export interface Reader {
  plain(value: unknown): unknown;
  /** The JSON of an object comes as its UTF-8, which the reader may overwrite. */
  packed(json: string | Buffer, blobs: Blob[]): unknown;
  /** The members have been read already. */
  list(members: unknown[]): unknown;
}

/** Each `Uint8Array` in a value has a buffer of its own. */
export const AS_VALUES: Reader = {
  plain: (value) => value,
  packed(json, blobs) {
    const parsed: unknown = typeof json === "string" ? JSON.parse(json) : parseInPlace(json);
    return blobs.reduce((value, { path, bytes }) => withBytesAt(value, path, new Uint8Array(bytes)), parsed);
  },
  list: (members) => members,
};

export const AS_TEXT: Reader = {
  plain: (value) => (value === undefined ? undefined : new WrittenJson(JSON.stringify(value))),
  packed: (json, blobs) => new WrittenJson(json.toString(), blobs),
  list(members) {
    const parts = members.filter((member) => member instanceof WrittenJson);
    const blobs = parts.flatMap((part, at) => part.blobs.map(({ path, bytes }) => ({ path: [at, ...path], bytes })));
    return new WrittenJson(`[${parts.map(({ text }) => text).join(",")}]`, blobs);
  },
};

/** Whether a payload has to be fetched before it can be read. */
export function isElsewhere(wire: unknown): boolean {
  const form = formOf(wire);
  return form !== undefined && !("json" in form);
}

/** The value of a payload that has come whole. */
export function unpack(wire: unknown, reader = AS_VALUES): unknown {
  const form = formOf(wire);
  if (!form) return reader.plain(wire);
  if (!("json" in form))
    throw new TaskberthError("UNSUPPORTED_FORMAT", "This payload has a form that is unknown here.");
  const blobs = (form.bytes ?? []).map(([path, base64]) => ({ path, bytes: Buffer.from(base64, "base64") }));
  return reader.packed(form.json, blobs);
}

export function lost({ object }: ObjectForm, why: string, cause?: unknown): TaskberthError {
  const message = `The payload cannot be read: its object in the deployment's bucket, ${object}, ${why}.`;
  return new TaskberthError("PAYLOAD_LOST", message, { details: { object }, cause });
}

/** The value of an object that has been downloaded, which uses up `body`. Throws unless it is exactly what was uploaded. */
export function unpackObject(form: ObjectForm, body: Buffer, reader = AS_VALUES): unknown {
  if (body.length !== form.size || sha256Of(body) !== form.sha256) throw lost(form, "is not what was uploaded");
  try {
    const indexEnd = body.indexOf("\n");
    let at = body.indexOf("\n", indexEnd + 1);
    const index: [Path, number][] = JSON.parse(body.toString("utf8", 0, indexEnd));
    const json = body.subarray(indexEnd + 1, at++);
    const blobs: Blob[] = [];
    for (const [path, length] of index) {
      blobs.push({ path, bytes: body.subarray(at, at + length) });
      at += length;
    }
    if (at !== body.length) throw new Error("Its bytes do not add up to its size.");
    return reader.packed(json, blobs);
  } catch (cause) {
    throw lost(form, "is not in the format of a payload", cause);
  }
}
