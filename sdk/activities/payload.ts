import { decodePayload, encodePayload } from "../../shared/protocol/json.ts";

/** A checked copy of a payload, as its receiver will see it. Later changes to the original do not reach it. */
export function snapshot(value: unknown, field: string): { value: unknown; bytes: number } {
  const text = encodePayload(value, field);
  return { value: decodePayload(text), bytes: Buffer.byteLength(text ?? "") };
}
