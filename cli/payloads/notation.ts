// How payloads are spelt as JSON for people and scripts. Bytes are `{"$bytes":"BASE64"}`. A user's own key that is
// `$bytes`, with any number of dollar signs, is given one more, so that it is never mistaken for bytes.

import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fieldName } from "../../shared/protocol/json.ts";
import { type Blob, WrittenJson } from "../../shared/protocol/written-payload.ts";
import { type Token, tokensOf } from "./tokens.ts";

const BYTES_KEY = "$bytes";
const BYTES_KEYS = /^\$+bytes$/;
/** Text without this has no such key, not even one that is spelt with escapes. */
const MAY_HAVE_BYTES_KEY = /\$bytes"|\\u00(24|62|65|7[349])/;

type WriteBytes = (bytes: Uint8Array) => string;

const inBase64: WriteBytes = ({ buffer, byteOffset, length }) =>
  `{"${BYTES_KEY}":"${Buffer.from(buffer, byteOffset, length).toString("base64")}"}`;

/** The token's key, if that is `$bytes` with any number of dollar signs. */
function bytesKeyOf({ isKey, path }: Token): string | undefined {
  const key = isKey ? String(path.at(-1)) : "";
  return BYTES_KEYS.test(key) ? key : undefined;
}

function spelt({ text, blobs }: WrittenJson, writeBytes: WriteBytes): string {
  // In valid JSON, a raw line break can only stand between tokens.
  const json = text.replace(/[\r\n\t]/g, "");
  if (blobs.length === 0 && !MAY_HAVE_BYTES_KEY.test(json)) return json;
  const bytesAt = new Map(blobs.map(({ path, bytes }) => [JSON.stringify(path), bytes]));
  let written = "";
  let copied = 0;
  for (const token of tokensOf(json)) {
    const key = bytesKeyOf(token);
    const bytes = token.text === "null" ? bytesAt.get(JSON.stringify(token.path)) : undefined;
    if (key === undefined && bytes === undefined) continue;
    written += json.slice(copied, token.start) + (bytes ? writeBytes(bytes) : `"$${key}"`);
    copied = token.start + token.text.length;
  }
  return written + json.slice(copied);
}

/** A value as one line of JSON, in which each payload has the text that was stored. */
export function jsonOf(value: unknown, writeBytes = inBase64): string {
  if (typeof value !== "object" || value === null) return JSON.stringify(value) ?? "null";
  if (value instanceof WrittenJson) return spelt(value, writeBytes);
  if (value instanceof Uint8Array) return writeBytes(value);
  if ("toJSON" in value && typeof value.toJSON === "function") return jsonOf(value.toJSON(), writeBytes);
  if (Array.isArray(value)) return `[${value.map((member) => jsonOf(member, writeBytes)).join(",")}]`;
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return `{${members.map(([key, member]) => `${JSON.stringify(key)}:${jsonOf(member, writeBytes)}`).join(",")}}`;
}

export const hasBytes = (payload: unknown): boolean => payload instanceof WrittenJson && payload.blobs.length > 0;

/** The bytes of a payload that is nothing else. */
export function onlyBytes(payload: unknown): Uint8Array | undefined {
  return payload instanceof WrittenJson ? payload.blobs.find(({ path }) => path.length === 0)?.bytes : undefined;
}

const withoutExtraSign = (step: string | number) =>
  typeof step === "string" && BYTES_KEYS.test(step) ? step.slice(1) : step;

/** Reads what `jsonOf` writes. The JSON must be valid, and have no spaces between its tokens. */
export function withDecodedBytes(json: string): WrittenJson {
  const blobs: Blob[] = [];
  let written = "";
  let copied = 0;
  for (const token of tokensOf(json)) {
    const key = bytesKeyOf(token);
    if (key === undefined) continue;
    const keyEnd = token.start + token.text.length;
    if (key !== BYTES_KEY) {
      written += `${json.slice(copied, token.start)}"${withoutExtraSign(key)}"`;
      copied = keyEnd;
      continue;
    }
    const path = token.path.slice(0, -1).map(withoutExtraSign);
    const [rest, base64] = /^:"([A-Za-z0-9+/]*)={0,2}"\}/.exec(json.slice(keyEnd)) ?? [];
    if (json[token.start - 1] !== "{" || rest === undefined || base64 === undefined || base64.length % 4 === 1) {
      const message =
        `${fieldName(["value", ...path])} must be {"$bytes":"BASE64"}, with valid base64 and no other key. ` +
        'Write a key of your own as "$$bytes".';
      throw new TaskberthError("INVALID_REQUEST", message);
    }
    blobs.push({ path, bytes: Buffer.from(base64, "base64") });
    written += `${json.slice(copied, token.start - 1)}null`;
    copied = keyEnd + rest.length;
  }
  return new WrittenJson(written + json.slice(copied), blobs);
}
