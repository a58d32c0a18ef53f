// A hash of a payload's value. Every SDK computes the same one, so a repeated submit is recognised whoever sends it.

import { createHash } from "node:crypto";
import type { Path } from "../../shared/protocol/json.ts";

const FLUSH_AT = 64 * 1024;

/** `value` is plain JSON, with a null in the place of each blob. The protocol's page has the encoding that is hashed. */
export function digestOf(value: unknown, blobs: readonly { path: Path; bytes: Uint8Array }[]): string {
  const hash = createHash("sha256");
  const bytesAt = new Map(blobs.map(({ path, bytes }) => [JSON.stringify(path), bytes]));
  const double = Buffer.alloc(8);
  const path: Path = [];
  let pending = "";

  function flush(): void {
    hash.update(pending);
    pending = "";
  }

  function addSized(tag: string, content: string | Uint8Array): void {
    pending += `${tag}${Buffer.byteLength(content)}:`;
    if (typeof content === "string" && content.length < FLUSH_AT) pending += content;
    else {
      flush();
      hash.update(content);
    }
  }

  function addAt(key: string | number, member: unknown): void {
    path.push(key);
    add(member);
    path.pop();
  }

  function add(part: unknown): void {
    if (pending.length > FLUSH_AT) flush();
    const bytes = part === null && blobs.length > 0 ? bytesAt.get(JSON.stringify(path)) : undefined;
    if (bytes) addSized("b", bytes);
    else if (typeof part === "string") addSized("s", part);
    else if (typeof part === "number") {
      // Adding 0 makes -0 the same as 0.
      double.writeDoubleBE(part + 0);
      pending += `d${double.toString("hex")}`;
    } else if (typeof part !== "object" || part === null) pending += String(part);
    else if (Array.isArray(part)) {
      pending += "[";
      for (const [index, member] of part.entries()) addAt(index, member);
      pending += "]";
    } else {
      pending += "{";
      for (const [key, member] of Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1))) {
        addSized("s", key);
        addAt(key, member);
      }
      pending += "}";
    }
  }

  add(value);
  flush();
  return hash.digest("base64");
}
