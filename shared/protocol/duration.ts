import { DAY, HOUR, MINUTE, SECOND } from "./limits.ts";

/** `"500ms"`, `"30s"`, `"15m"`, `"2h"`, `"7d"` or, in the SDK alone, a number of milliseconds. */
export type Duration = string | number;

const UNITS: [spelling: RegExp, ms: number][] = [
  [/^(ms|msecs?|milliseconds?)$/i, 1],
  [/^(s|secs?|seconds?)$/i, SECOND],
  // A lone "M" could mean months.
  [/^(m|[mM](ins?|inutes?|INS?|INUTES?))$/, MINUTE],
  [/^(h|hrs?|hours?)$/i, HOUR],
  [/^(d|days?)$/i, DAY],
  [/^(w|weeks?)$/i, 7 * DAY],
];

/** Reads `30s`, `30 s`, `1.5 hours` or `1h30m` as whole milliseconds; undefined if it is no duration. */
export function parseDuration(text: string): number | undefined {
  const trimmed = text.trim();
  if (trimmed.length === 0 || trimmed.length > 64) return undefined;
  let total = 0;
  let read = 0;
  for (const [part, amount, spelling = ""] of trimmed.matchAll(/(\d+(?:\.\d+)?)\s*([a-z]+)\s*/giy)) {
    const unit = UNITS.find(([pattern]) => pattern.test(spelling));
    if (!unit) return undefined;
    total += Number(amount) * unit[1];
    read += part.length;
  }
  return read === trimmed.length ? Math.round(total) : undefined;
}

/** The exact duration in its largest whole unit; `parseDuration` reads it back. */
export function formatDuration(ms: number): string {
  for (const [unit, size] of Object.entries({ d: DAY, h: HOUR, m: MINUTE, s: SECOND })) {
    if (ms % size === 0 && (ms > 0 || unit === "s")) return `${ms / size}${unit}`;
  }
  return `${ms}ms`;
}

/** A rounded duration for a sentence, such as "12 minutes". */
export function describeDuration(ms: number): string {
  for (const [unit, size] of Object.entries({ day: DAY, hour: HOUR, minute: MINUTE, second: SECOND })) {
    if (ms >= 2 * size) return `${Math.round(ms / size)} ${unit}s`;
  }
  return `${Math.max(0, Math.round(ms))} ms`;
}
