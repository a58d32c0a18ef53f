// What a task carries beside its input: tags, by which it can be found, and headers, which only its handlers read.
import * as z from "zod";
import { sumOf } from "./collections.ts";
import { name } from "./fields.ts";
import { LIMITS } from "./limits.ts";

export type TextMap = Record<string, string>;

const NAME_RULE = `needs a name of 1 to ${LIMITS.nameBytes} bytes, with no control characters or white space at its ends`;

/** Zod would leave a key named `__proto__` out in silence. */
function refuseProto<Written>(written: Written, context: z.RefinementCtx): Written {
  if (Object.hasOwn(Object(written), "__proto__")) {
    context.addIssue({ code: "custom", message: 'must not use the name "__proto__"', input: written });
  }
  return written;
}

/** An object whose keys users choose. `values` says what it holds, and `limit` what `fits` asks. */
export function namedMap<Value>(
  value: z.ZodType<Value, Value>,
  values: string,
  fits: (map: Record<string, Value>) => boolean,
  limit: string,
) {
  const map = z.record(name, value, {
    error: ({ code }) => (code === "invalid_key" ? NAME_RULE : `must be an object whose values are ${values}`),
  });
  return z.preprocess(refuseProto<Record<string, Value>>, map.refine(fits, limit));
}

export const tags = namedMap(
  name,
  "text",
  (map) => Object.keys(map).length <= LIMITS.tags,
  `must have at most ${LIMITS.tags} entries`,
);

const bytesOf = (map: TextMap) => sumOf(Object.entries(map).flat(), (text) => Buffer.byteLength(text));

/** An empty set is read as none, so that it is neither sent nor stored. */
export const headers = namedMap(
  z.string("must be text"),
  "text",
  (map) => bytesOf(map) <= LIMITS.headerBytes,
  `must be at most ${LIMITS.headerBytes} bytes (8 KiB) of names and values in all`,
).transform((map) => (Object.keys(map).length > 0 ? map : undefined));
