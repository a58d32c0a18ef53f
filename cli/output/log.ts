import { inspect } from "node:util";
import { dim, type Style, styled, type Text } from "./text.ts";

const LEVEL_STYLES: Record<string, Style> = { ERROR: "red", WARN: "yellow" };

/** What the functions' logger adds to every entry, which says nothing on one machine. */
const BOILERPLATE = /^(timestamp|service|sampling_rate|cold_start|xray_trace_id|requestId|function(_\w+)?)$/;

/** A log entry for a person: one line, and below it the stack of its `error`, if it has one. */
export function logLines(level: string, message: string, fields: Record<string, unknown> = {}): Text[] {
  const { stack } = Object(fields.error);
  const trace = typeof stack === "string" ? stack.split("\n") : [];
  const details = Object.entries(fields)
    .filter(([key, value]) => value !== undefined && !BOILERPLATE.test(key) && !(key === "error" && trace.length > 0))
    .map(([key, value]) => ` ${key}=${inspect(value, { breakLength: Number.POSITIVE_INFINITY, compact: true })}`);
  const clock = new Date().toTimeString().slice(0, 8);
  return [
    [dim(clock), " ", styled(LEVEL_STYLES[level] ?? "dim", level.padEnd(5)), " ", message, dim(details)],
    ...trace.map((line) => dim(`    ${line}`)),
  ];
}
