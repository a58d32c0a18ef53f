import { TaskberthError } from "./errors.ts";
import { fields, name, payload } from "./fields.ts";
import { encodePayload } from "./json.ts";
import { LIMITS } from "./limits.ts";

/** A task that undoes a job's work. It is created once each time that the job fails for good or is cancelled. */
export interface Cleanup {
  activity: string;
  input?: unknown;
  /** By default, the queue of the job's first task. */
  queue?: string;
}

export const cleanupOptions = fields({ activity: name, input: payload, queue: name.optional() });

function problemWith(input: unknown): string | undefined {
  const mostBytes = LIMITS.standingCleanupBytes;
  try {
    const bytes = Buffer.byteLength(encodePayload(input, "input") ?? "");
    return bytes > mostBytes ? `must be at most ${mostBytes} bytes of JSON here, and is ${bytes}` : undefined;
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    return `cannot be stored (${error.message})`;
  }
}

/** The `cleanup` of a schedule or a sequence, which is stored with its other options. */
export const standingCleanup = cleanupOptions.superRefine(({ input }, context) => {
  const message = problemWith(input);
  if (message) context.addIssue({ code: "custom", path: ["input"], message });
});
