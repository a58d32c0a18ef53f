import type { Client } from "../../sdk/index.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { oneOf } from "../../shared/protocol/fields.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { byteSize } from "../output/words.ts";
import { asFile, fetchPayload } from "../payloads/fetching.ts";
import { hasBytes, jsonOf } from "../payloads/notation.ts";
import { indented } from "../payloads/tokens.ts";

/** A payload as text, since the page would change its numbers and the order of its keys by parsing it. */
export interface ShownPayload {
  json: string;
  /** Where it has bytes, the same with only their sizes. */
  outline?: string;
}

export function shown(payload: unknown): ShownPayload | undefined {
  if (payload === undefined) return undefined;
  const sizeOnly = ({ length }: Uint8Array) => JSON.stringify({ $bytes: `… ${byteSize(length)}` });
  const outline = hasBytes(payload) ? indented(jsonOf(payload, sizeOnly)) : undefined;
  return { json: indented(jsonOf(payload)), outline };
}

/** A task's input or result as a file. */
export async function download(client: Client, { namespace, id = "", part }: Record<string, string>) {
  const wanted = validate(oneOf(["input", "result"]), part, "part");
  const payload = await fetchPayload(client.task(id, { namespace }), wanted);
  if (payload === undefined) throw new TaskberthError("NOT_FOUND", `${quote(id)} has no ${wanted}.`);
  return asFile(payload);
}
