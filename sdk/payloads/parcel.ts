// Makes a payload ready to travel. An object is a line that says where its bytes belong, a line of JSON, and the bytes.

import { createHash } from "node:crypto";
import type { Random } from "../../shared/protocol/clock.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import { randomId } from "../../shared/protocol/ids.ts";
import { type Path, plainCopy, tooLarge } from "../../shared/protocol/json.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { fromText, fromValue, LARGEST_OBJECT, type ObjectForm, packed } from "../../shared/protocol/packing.ts";
import { type Blob, WrittenJson } from "../../shared/protocol/written-payload.ts";
import { digestOf } from "./digest.ts";
import { hasLongText, jsonPieces } from "./long-text.ts";

/** A payload as it travels, and its size in a request. A large one also has what must be uploaded first. */
export interface Parcel {
  wire: unknown;
  bytes: number;
  upload?: Upload;
}

export interface Upload {
  form: ObjectForm;
  body: Buffer;
}

/** A payload taken apart. `value` has a null in the place of each blob. */
interface Contents {
  value: unknown;
  /** Undefined where the value has a long string, and its JSON is only ever made in pieces. */
  json: string | undefined;
  jsonBytes: number;
  blobs: Blob[];
  /** Its JSON and its bytes together. */
  size: number;
}

/**
 * A checked copy of a payload, as its receiver will see it. Later changes to the original do not reach it.
 *
 * @param copies The bytes that have been copied already, which several payloads may share.
 */
export function snapshot(value: unknown, place: string | Path, copies = new Map<Uint8Array, Uint8Array>()): unknown {
  return plainCopy(value, place, (bytes) => {
    const copy = copies.get(bytes) ?? new Uint8Array(bytes);
    copies.set(bytes, copy);
    return copy;
  });
}

const piecesOf = ({ value, json }: Pick<Contents, "value" | "json">) =>
  json === undefined ? jsonPieces(value) : [json];

function contentsOf(payload: unknown, place: string | Path): Contents {
  const blobs: Blob[] = payload instanceof WrittenJson ? [...payload.blobs] : [];
  const depth = [place].flat().length;
  const written = payload instanceof WrittenJson ? payload.text : undefined;
  const value = plainCopy(written === undefined ? payload : JSON.parse(written), place, (bytes, path) => {
    blobs.push({ path: path.slice(depth), bytes });
    return null;
  });
  const json = written ?? (hasLongText(value) ? undefined : JSON.stringify(value));
  let jsonBytes = 0;
  for (const piece of piecesOf({ value, json })) jsonBytes += Buffer.byteLength(piece);
  const size = jsonBytes + sumOf(blobs, ({ bytes }) => bytes.length - "null".length);
  return { value, json, jsonBytes, blobs, size };
}

const base64Of = ({ buffer, byteOffset, length }: Uint8Array) =>
  Buffer.from(buffer, byteOffset, length).toString("base64");

/** Undefined where the payload is too large to pass through a function. */
function inlineParcel(payload: unknown, { value, json, blobs, size }: Contents): Parcel | undefined {
  if (json === undefined || size > LIMITS.payloadBytes || json.length > LIMITS.payloadBytes) return undefined;
  const bytes = blobs.map((blob): [Path, string] => [blob.path, base64Of(blob.bytes)]);
  const withoutBytes = () => (payload instanceof WrittenJson ? fromText(json) : fromValue(value));
  const wire = blobs.length > 0 ? packed({ json, bytes }) : withoutBytes();
  const wireBytes = wire === value ? size : Buffer.byteLength(JSON.stringify(wire));
  return wireBytes <= LIMITS.packedBytes ? { wire, bytes: wireBytes } : undefined;
}

function bodyOf(contents: Contents, place: string | Path): Buffer {
  const { jsonBytes, blobs } = contents;
  const index = `${JSON.stringify(blobs.map(({ path, bytes }) => [path, bytes.length]))}\n`;
  const size = Buffer.byteLength(index) + jsonBytes + 1 + sumOf(blobs, ({ bytes }) => bytes.length);
  if (size > LARGEST_OBJECT)
    throw tooLarge(place, size, LARGEST_OBJECT, "That is with the paths of all its bytes. Join some.");
  const body = Buffer.allocUnsafe(size);
  let at = body.write(index);
  for (const piece of piecesOf(contents)) at += body.write(piece, at);
  at += body.write("\n", at);
  for (const { bytes } of blobs) {
    body.set(bytes, at);
    at += bytes.length;
  }
  return body;
}

export const sha256Of = (body: Uint8Array): string => createHash("sha256").update(body).digest("base64");

const NONE: Parcel = { wire: undefined, bytes: 0 };

/** Packs a payload that has to pass through a function, such as a progress report. */
export function packSmall(payload: unknown, place: string | Path): Parcel {
  if (payload === undefined) return NONE;
  const contents = contentsOf(payload, place);
  const parcel = inlineParcel(payload, contents);
  if (parcel) return parcel;
  const advice = "Only an input, a result or a resume value may be larger. Bytes count for a third more here.";
  throw tooLarge(place, contents.size, LIMITS.payloadBytes, advice);
}

interface Packing {
  /** The control plane may have to tell whether a later payload has the same value. */
  isCompared?: boolean;
  /** How many of its bytes the SDK has added, which do not count towards the limit. */
  slack?: number;
}

/** Packs an input, a result or a resume value. Later changes to the original do not reach the parcel. */
export function pack(payload: unknown, place: string | Path, random: Random, packing: Packing = {}): Parcel {
  const { isCompared = false, slack = 0 } = packing;
  if (payload === undefined) return NONE;
  const contents = contentsOf(payload, place);
  const parcel = inlineParcel(payload, contents);
  if (parcel) return parcel;
  if (contents.size > LIMITS.largestPayload + slack) {
    throw tooLarge(place, contents.size, LIMITS.largestPayload, "Store the data elsewhere, and pass its key.");
  }
  const body = bodyOf(contents, place);
  const digest = isCompared ? digestOf(contents.value, contents.blobs) : undefined;
  const form = { object: randomId(random), size: body.length, sha256: sha256Of(body), digest };
  return { wire: packed(form), bytes: JSON.stringify(form).length, upload: { form, body } };
}

export const uploadsOf = (parcels: readonly Parcel[]): Upload[] => parcels.flatMap(({ upload }) => upload ?? []);
