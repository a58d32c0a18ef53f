import { createHash } from "node:crypto";
import { canonicalJson } from "../protocol/json.ts";

/** 96 bits that stand for a JSON value, whatever its key order. */
export function digest(value: unknown): string {
  return createHash("sha256").update(canonicalJson(value)).digest("base64url").slice(0, 16);
}
