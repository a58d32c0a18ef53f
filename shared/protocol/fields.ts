import * as z from "zod";
import { formatDuration, parseDuration } from "./duration.ts";
import { LIMITS } from "./limits.ts";
import { nearest, quote } from "./text.ts";

/** An object that refuses unknown keys, and suggests the nearest valid one. */
export function fields<Shape extends z.ZodRawShape>(shape: Shape) {
  const valid = Object.keys(shape);
  return z.strictObject(shape, {
    error: (issue) => {
      if (issue.code !== "unrecognized_keys") return "must be an object";
      if (valid.length === 0) return "is not a known key; none is taken here";
      const closest = quote(nearest(issue.keys[0] ?? "", valid));
      return `is not a known key; the nearest is ${closest} (valid keys: ${valid.join(", ")})`;
    },
  });
}

function label(maxBytes: number) {
  const rule = `must be text of 1 to ${maxBytes} bytes`;
  return z
    .string(rule)
    .refine((text) => text.length > 0 && Buffer.byteLength(text) <= maxBytes, rule)
    .refine((text) => !/[\p{Cc}\p{Cs}\ufffe\uffff]/u.test(text), "must not hold control characters or broken Unicode")
    .refine((text) => text === text.trim(), "must not start or end with white space");
}

/** The name of a namespace, queue, activity, node, key, schedule or sequence. */
export const name = label(LIMITS.nameBytes);
export const taskId = label(LIMITS.idBytes);

export function integer(min: number, max: number) {
  const rule = `must be a whole number from ${min} to ${max}`;
  return z.int(rule).min(min, rule).max(max, rule);
}

export function number(min: number, max: number) {
  const rule = `must be a number from ${min} to ${max}`;
  return z.number(rule).min(min, rule).max(max, rule);
}

export const flag = z.boolean("must be true or false");

export function list<Item extends z.ZodType>(item: Item, min: number, max: number) {
  const rule = `must be a list of ${min} to ${max} entries`;
  return z.array(item, rule).min(min, rule).max(max, rule);
}

export function oneOf<const Values extends readonly [string, ...string[]]>(values: Values) {
  return z.enum(values, `must be one of ${values.join(", ")}`);
}

function toMilliseconds(min: number, max: number) {
  return (value: string | number, context: z.RefinementCtx): number => {
    const ms = typeof value === "number" ? Math.ceil(value) : parseDuration(value);
    if (ms !== undefined && ms >= min && ms <= max) return ms;
    const range = `from ${formatDuration(min)} to ${formatDuration(max)}`;
    context.addIssue({ code: "custom", message: `must be a duration ${range}, such as "30s" or "15m"`, input: value });
    return z.NEVER;
  };
}

/** A duration with a unit, read as milliseconds. For files and messages, where a bare number would be ambiguous. */
export function writtenDuration(min = 0, max: number = LIMITS.longestWaitMs) {
  return z.string('must be a duration with a unit, such as "30s" or "15m"').transform(toMilliseconds(min, max));
}

/** A duration with a unit, or a number of milliseconds. */
export function duration(min = 0, max: number = LIMITS.longestWaitMs) {
  const rule = 'must be a duration such as "30s", or a number of milliseconds';
  return z.union([z.string(), z.number()], rule).transform(toMilliseconds(min, max));
}

const TIME_RULE = 'must be an ISO 8601 time with a zone, such as "2027-01-31T09:00:00Z"';
const isoText = z.union([z.iso.datetime({ offset: true }), z.iso.datetime({ offset: true, precision: -1 })]);

/** An instant, read as milliseconds since the epoch. */
export const time = z
  .union([z.date(), z.string().refine((text) => isoText.safeParse(text).success, TIME_RULE)], TIME_RULE)
  .transform((value) => new Date(value).getTime());

/** A plain or a packed payload, or none. `received` checks it. */
export const payload = z.unknown().optional();
