import { TaskberthError } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import { quote } from "./text.ts";

/** The keys and indexes that lead to a value. */
export type Path = (string | number)[];

/** `instanceof` would miss one from another realm, as under Jest. */
const isUint8Array = (value: object): value is Uint8Array =>
  ArrayBuffer.isView(value) && Reflect.get(value, Symbol.toStringTag) === "Uint8Array";

/** Gives what stands for some bytes in a copy. The path begins with the name of the payload. */
type CopyBytes = (bytes: Uint8Array, path: Readonly<Path>) => unknown;

/**
 * A copy of a payload in plain JSON types. It refuses what JSON would drop or distort, and bytes too unless there is a
 * `copyBytes`. As in `JSON.stringify`, `toJSON` is honoured and an undefined property is left out.
 */
export function plainCopy(payload: unknown, place: string | Path, copyBytes?: CopyBytes): unknown {
  const path = [place].flat();
  const ancestors = new Set<object>();

  function refuse(what: string): never {
    const field = fieldName(path.slice(0, 12));
    const message = `${field} is ${what}, which JSON cannot carry.`;
    throw new TaskberthError("INVALID_REQUEST", message, { details: { field } });
  }

  function copyAt(key: string | number, child: unknown): unknown {
    path.push(key);
    const copied = copy(child);
    path.pop();
    return copied;
  }

  function copyMembers(value: object): unknown {
    if ("toJSON" in value && typeof value.toJSON === "function") return copy(value.toJSON());
    if (Array.isArray(value)) return Array.from(value, (child, index) => copyAt(index, child));
    const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
    if (kind !== "Object") refuse(`an instance of ${kind}`);
    const members = Object.entries(value).filter(([, child]) => child !== undefined);
    return Object.fromEntries(members.map(([key, child]) => [key, copyAt(key, child)]));
  }

  function copy(value: unknown): unknown {
    if (value === null || typeof value === "string" || typeof value === "boolean" || Number.isFinite(value))
      return value;
    if (typeof value !== "object") refuse(typeof value === "bigint" ? `the BigInt ${value}n` : quote(value));
    if (isUint8Array(value)) return copyBytes ? copyBytes(value, path) : refuse("binary data");
    if (ArrayBuffer.isView(value)) refuse("binary data that is no Uint8Array");
    if (ancestors.has(value)) refuse("a circular reference");
    if (ancestors.size >= LIMITS.payloadDepth) refuse(`nested deeper than the limit of ${LIMITS.payloadDepth} levels`);
    if (value instanceof Date && Number.isNaN(value.getTime())) refuse("an invalid Date");
    ancestors.add(value);
    const copied = copyMembers(value);
    ancestors.delete(value);
    return copied;
  }

  return payload === undefined ? undefined : copy(payload);
}

/** The refusal of a payload that is larger than `limit`, which is a whole number of KiB. */
export function tooLarge(place: string | Path, bytes: number, limit: number, advice: string): TaskberthError {
  const field = fieldName([place].flat());
  const inUnits = limit >= 2 ** 20 ? `${limit / 2 ** 20} MiB` : `${limit / 2 ** 10} KiB`;
  const message = `${field} is ${bytes} bytes; the limit is ${limit} (${inUnits}). ${advice}`;
  return new TaskberthError("PAYLOAD_TOO_LARGE", message, { details: { field, bytes, limit } });
}

/** Throws unless the JSON text of a payload may pass through a function. */
export function requireSmall(json: string, place: string | Path): void {
  const bytes = Buffer.byteLength(json);
  if (bytes <= LIMITS.payloadBytes) return;
  throw tooLarge(place, bytes, LIMITS.payloadBytes, "Upload a larger one, as the SDKs do, and send its reference.");
}

/** The JSON text of a payload that has no bytes and is small, or undefined for none. */
export function encodePayload(value: unknown, place: string | Path): string | undefined {
  if (value === undefined) return undefined;
  const json = JSON.stringify(plainCopy(value, place));
  requireSmall(json, place);
  return json;
}

/** A path as a programmer would write it: `queues[2].name`. */
export function fieldName(path: readonly PropertyKey[]): string {
  const step = (key: PropertyKey, index: number) => {
    if (typeof key === "string" && /^[\w$]{1,80}$/.test(key)) return index === 0 ? key : `.${key}`;
    return `[${quote(key)}]`;
  };
  return path.map(step).join("");
}

/** JSON text that is the same for equal values, whatever their key order. */
export function canonicalJson(value: unknown): string {
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(",")}]`;
  const entries = Object.entries(value).filter(([, child]) => child !== undefined);
  entries.sort(([a], [b]) => (a < b ? -1 : 1));
  return `{${entries.map(([key, child]) => `${JSON.stringify(key)}:${canonicalJson(child)}`).join(",")}}`;
}

/** JSON text that SQS accepts: it refuses U+FFFE and U+FFFF, which `JSON.stringify` leaves raw. */
export function forSqs(json: string): string {
  return json.replace(/[\ufffe\uffff]/g, (char) => `\\u${char.charCodeAt(0).toString(16)}`);
}

export const sqsJson = (value: unknown): string => forSqs(JSON.stringify(value));
