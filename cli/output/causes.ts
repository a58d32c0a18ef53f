import type { ErrorData } from "../../shared/protocol/errors.ts";
import { trim } from "../../shared/protocol/text.ts";

/** The lines of a handler's stack that are not frames: each error's fields, and the errors within it. */
export function causesOf({ details }: Partial<ErrorData>): string[] {
  const stack = details?.stack;
  return typeof stack === "string"
    ? stack.split("\n").filter((line) => /^(With|Caused by|Including): /.test(line))
    : [];
}

/** A task's error on one line, with its causes. */
export function gist(error: ErrorData | undefined): string {
  if (!error) return "";
  const headline = trim(error.message.split("\n")[0] ?? "", 300);
  const causes = causesOf(error);
  return causes.length > 0 ? `${headline} (${trim(causes.join("; "), 600)})` : headline;
}
