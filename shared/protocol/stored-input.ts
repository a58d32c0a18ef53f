import type * as z from "zod";
import { TaskberthError } from "./errors.ts";
import { encodePayload } from "./json.ts";

function problemWith(input: unknown, mostBytes: number): string | undefined {
  try {
    const bytes = Buffer.byteLength(encodePayload(input, "input") ?? "");
    return bytes > mostBytes ? `must be at most ${mostBytes} bytes of JSON here, and is ${bytes}` : undefined;
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    return `cannot be stored (${error.message})`;
  }
}

/** A refinement that refuses an `input` which is no payload, or is larger than `mostBytes`. */
export function refuseBadInput(mostBytes = Number.POSITIVE_INFINITY) {
  return ({ input }: { input?: unknown }, context: z.RefinementCtx): void => {
    const message = problemWith(input, mostBytes);
    if (message) context.addIssue({ code: "custom", path: ["input"], message });
  };
}
