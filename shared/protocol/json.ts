import { TaskberthError } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import { quote } from "./text.ts";

/**
 * The JSON text of a payload, or undefined for none. Refuses what JSON would drop or distort, and what is too large.
 * As in `JSON.stringify`, `toJSON` is honoured and an undefined property is left out.
 */
export function encodePayload(value: unknown, place: string | (string | number)[]): string | undefined {
  if (value === undefined) return undefined;
  const path = [place].flat();
  assertCarriable(value, path, new Set());
  const text = JSON.stringify(value);
  const bytes = Buffer.byteLength(text);
  if (bytes <= LIMITS.payloadBytes) return text;
  const field = fieldName(path);
  throw new TaskberthError(
    "PAYLOAD_TOO_LARGE",
    `${field} is ${bytes} bytes of JSON; the limit is ${LIMITS.payloadBytes} (256 KiB). ` +
      "Store the data elsewhere, such as S3, and pass its key.",
    { details: { field, bytes, limit: LIMITS.payloadBytes } },
  );
}

export function decodePayload(text: string | undefined): unknown {
  return text === undefined ? undefined : JSON.parse(text);
}

function assertCarriable(value: unknown, path: (string | number)[], ancestors: Set<object>): void {
  const refuse: (what: string) => never = (what) => {
    const field = fieldName(path.slice(0, 12));
    throw new TaskberthError("INVALID_REQUEST", `${field} is ${what}, which JSON cannot carry.`, {
      details: { field },
    });
  };
  if (value === null || typeof value === "string" || typeof value === "boolean" || Number.isFinite(value)) return;
  if (typeof value !== "object") refuse(typeof value === "bigint" ? `the BigInt ${value}n` : quote(value));
  if (ancestors.has(value)) refuse("a circular reference");
  if (ancestors.size >= LIMITS.payloadDepth) refuse(`nested deeper than the limit of ${LIMITS.payloadDepth} levels`);
  if (ArrayBuffer.isView(value)) refuse("binary data (encode it as base64)");
  if (value instanceof Date && Number.isNaN(value.getTime())) refuse("an invalid Date");

  ancestors.add(value);
  const visit = (key: string | number, child: unknown) => {
    path.push(key);
    assertCarriable(child, path, ancestors);
    path.pop();
  };
  if ("toJSON" in value && typeof value.toJSON === "function") assertCarriable(value.toJSON(), path, ancestors);
  else if (Array.isArray(value)) for (const [index, child] of value.entries()) visit(index, child);
  else {
    const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
    if (kind !== "Object") refuse(`an instance of ${kind}`);
    for (const [key, child] of Object.entries(value)) if (child !== undefined) visit(key, child);
  }
  ancestors.delete(value);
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
export function sqsJson(value: unknown): string {
  return JSON.stringify(value).replace(/[\ufffe\uffff]/g, (char) => `\\u${char.charCodeAt(0).toString(16)}`);
}
