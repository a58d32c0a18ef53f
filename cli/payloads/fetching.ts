import type { Task } from "../../sdk/index.ts";
import { jsonOf, onlyBytes } from "./notation.ts";

/** The task's input or result, of any size. Undefined where it has none. */
export async function fetchPayload(task: Task, part: "input" | "result"): Promise<unknown> {
  const brief = await task.describe();
  return brief.large?.[part] === undefined ? brief[part] : (await task.describe({ whole: true }))[part];
}

/** A payload as the content of a file: its raw bytes if it is nothing else, and otherwise its JSON. */
export function asFile(payload: unknown): { format: "bytes" | "json"; content: Uint8Array } {
  const bytes = onlyBytes(payload);
  return bytes ? { format: "bytes", content: bytes } : { format: "json", content: Buffer.from(`${jsonOf(payload)}\n`) };
}
