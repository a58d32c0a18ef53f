// How a payload travels. One that plain JSON carries exactly is sent as it is, and any other is packed, as
// `{ "$payload": form }`. Data that has that shape itself is packed too, so it is never mistaken for a form.

import * as z from "zod";
import { TaskberthError } from "./errors.ts";
import { parseExactJson } from "./exact-json.ts";
import { fields, integer } from "./fields.ts";
import { encodePayload, fieldName, type Path, plainCopy, requireSmall, tooLarge } from "./json.ts";
import { LIMITS } from "./limits.ts";
import { validate } from "./validate.ts";

/** A request or a registration with this knows packed payloads. To any other, every payload is plain JSON. */
export const packedFlag = z.literal("packed", 'must be "packed"').optional();

const ID_RULE = "must be 12 to 32 letters and digits";
const HASH_RULE = "must be a SHA-256 in base64";
const BASE64_RULE = "must be base64";
const path = z.array(z.union([z.string(), z.int().min(0)]));
const sha256 = z.string(HASH_RULE).regex(/^[A-Za-z0-9+/]{43}=$/, HASH_RULE);
export const objectId = z.string(ID_RULE).regex(/^[0-9a-zA-Z]{12,32}$/, ID_RULE);

/** JSON text as it was written. It has a null wherever `bytes` has a path, and the base64 of what stands there. */
const inlineForm = fields({
  json: z.string("must be JSON text"),
  bytes: z.array(z.tuple([path, z.string(BASE64_RULE).regex(/^[A-Za-z0-9+/]*={0,2}$/, BASE64_RULE)])).optional(),
});

/** An object may be larger than its payload by the list of where its bytes belong. */
export const LARGEST_OBJECT = 2 * LIMITS.largestPayload;

/** An object of the deployment's bucket. `digest` stands for its value, whatever the order of its keys. */
export const objectForm = fields({
  object: objectId,
  size: integer(1, LARGEST_OBJECT),
  sha256,
  digest: sha256.optional(),
});

/** The list of the results of a fork's children. Only the control plane makes one. */
const childrenForm = fields({ children: z.string(), total: z.int(), size: z.int() });

export const packedPayload = fields({ $payload: z.union([inlineForm, objectForm, childrenForm]) });

export type InlineForm = z.output<typeof inlineForm>;
export type ObjectForm = z.output<typeof objectForm>;
export type Form = InlineForm | ObjectForm | z.output<typeof childrenForm>;

export const packed = (form: Form): unknown => ({ $payload: form });

const looksPacked = (value: unknown): value is { $payload: unknown } =>
  typeof value === "object" && value !== null && Object.hasOwn(value, "$payload") && Object.keys(value).length === 1;

/** The form of a payload that has been checked, or undefined for a plain one. */
export const formOf = (wire: unknown): Form | undefined => (looksPacked(wire) ? (wire.$payload as Form) : undefined);

export function objectIn(wire: unknown): ObjectForm | undefined {
  const form = formOf(wire);
  return form && "object" in form ? form : undefined;
}

/** A plain value as it travels. */
export const fromValue = (value: unknown): unknown =>
  looksPacked(value) ? packed({ json: JSON.stringify(value) }) : value;

/** JSON text as it travels: as a plain value, unless writing that out would give another text. */
export function fromText(json: string): unknown {
  const value: unknown = JSON.parse(json);
  return JSON.stringify(value) === json ? fromValue(value) : packed({ json });
}

/** The JSON text of a payload, unless it has bytes or is kept elsewhere. */
export function textOf(wire: unknown): string | undefined {
  const form = formOf(wire);
  if (!form) return JSON.stringify(wire);
  return "json" in form && !form.bytes ? form.json : undefined;
}

/** A payload for somebody who knows only plain JSON. Throws where that cannot carry it. */
export function toPlain(wire: unknown): unknown {
  if (!formOf(wire)) return wire;
  const json = textOf(wire);
  if (json !== undefined) return JSON.parse(json);
  const message =
    "The payload has bytes or is larger than 256 KiB, and the caller has not said that it knows packed payloads. " +
    "Upgrade its SDK.";
  throw new TaskberthError("UNSUPPORTED_FORMAT", message);
}

/** The value with some bytes in the place of the null that a path leads to. Throws where it leads to none. */
export function withBytesAt(value: unknown, path: Readonly<Path>, bytes: unknown): unknown {
  const holder = { value };
  const keys = ["value", ...path];
  const member = (parent: unknown, key: string | number): unknown =>
    typeof parent === "object" && parent !== null && Object.hasOwn(parent, key) ? Reflect.get(parent, key) : undefined;
  if (keys.reduce(member, holder) !== null) {
    throw new TaskberthError("INVALID_REQUEST", `A packed payload has no null for its bytes at ${fieldName(keys)}.`);
  }
  Reflect.set(keys.slice(0, -1).reduce(member, holder) as object, keys.at(-1) ?? "", bytes);
  return holder.value;
}

function checkInline({ json, bytes = [] }: InlineForm, place: Path): unknown {
  requireSmall(json, place);
  const value = plainCopy(parseExactJson(json, fieldName(place)), place);
  bytes.reduce((filled, [path]) => withBytesAt(filled, path, true), value);
  const wire = bytes.length > 0 ? packed({ json, bytes }) : fromText(json);
  const size = Buffer.byteLength(JSON.stringify(wire));
  if (size <= LIMITS.packedBytes) return wire;
  throw tooLarge(place, size, LIMITS.packedBytes, "That is its size once packed. Upload it, and send its reference.");
}

export interface Sending {
  /** Whether the sender knows packed payloads. */
  isPacked: boolean;
  /** Whether it is a payload that cannot be an object, such as a progress report. */
  isSmall?: boolean;
}

/** Checks a payload that has come from outside, and gives it as a sender who knows packed payloads would have sent it. */
export function received(sent: unknown, place: string | Path, { isPacked, isSmall }: Sending): unknown {
  if (!isPacked || !looksPacked(sent)) {
    encodePayload(sent, place);
    return fromValue(sent);
  }
  const path = [place].flat();
  const subject = `packed ${fieldName(path)}`;
  const isObject = !isSmall && Object.hasOwn(Object(sent.$payload), "object");
  if (isObject) return packed(validate(objectForm, sent.$payload, subject));
  return checkInline(validate(inlineForm, sent.$payload, subject), path);
}

/** What stands for a payload's value when two are compared. It ignores the order of keys, and how numbers are written. */
export function identityOf(wire: unknown): { input?: unknown; bytes?: string[]; object?: string } {
  const form = formOf(wire);
  if (!form) return { input: wire };
  if (!("json" in form)) return { object: "object" in form ? (form.digest ?? form.sha256) : form.children };
  return { input: JSON.parse(form.json), bytes: form.bytes?.map((entry) => JSON.stringify(entry)).sort() };
}

/** Throws where one request would have the control plane hold too many objects. */
export function requireFewObjects(wires: readonly unknown[], what: string): void {
  const count = wires.filter(objectIn).length;
  if (count <= LIMITS.objectsAtOnce) return;
  const message = `${what} has ${count} inputs that are larger than 256 KiB; the limit is ${LIMITS.objectsAtOnce}. Split it.`;
  throw new TaskberthError("PAYLOAD_TOO_LARGE", message);
}
