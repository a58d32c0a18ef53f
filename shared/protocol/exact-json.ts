import { TaskberthError } from "./errors.ts";
import { quote } from "./text.ts";

/** In valid JSON: an escape, a double quote, or what would be a number outside a string. */
const TOKEN = /\\.|"|-?\d[\d.eE+-]*/g;
/** A JavaScript number holds any 15 digits. */
const ALWAYS_EXACT = /^-?[\d.]{1,15}$/;
/** The most that `toPrecision` gives. */
const MOST_DIGITS = 100;

/**
 * Parses JSON text from outside. Throws INVALID_REQUEST, naming `subject`, where the text is not JSON or holds a
 * number that `JSON.parse` would change in silence.
 */
export function parseExactJson(text: string, subject: string): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (cause) {
    throw new TaskberthError("INVALID_REQUEST", `Invalid ${subject}: it is not JSON; got ${quote(text)}.`, { cause });
  }
  let inString = false;
  for (const [token] of text.matchAll(TOKEN)) {
    if (token === '"') inString = !inString;
    else if (!inString && !isExact(token)) {
      throw new TaskberthError("INVALID_REQUEST", `Invalid ${subject}: ${inexactCause(token)}.`);
    }
  }
  return value;
}

/** Whether a number, as JSON writes it, keeps its digits when JavaScript reads it and writes it again. */
export function isExact(written: string): boolean {
  if (ALWAYS_EXACT.test(written)) return true;
  const value = Number(written);
  if (!Number.isFinite(value)) return false;
  const digits = significantDigits(written);
  if (digits === significantDigits(String(value))) return true;
  if (Number.isInteger(value) && !/e/i.test(written)) return false;
  // Other languages print a float with more digits than it needs, such as 0.10000000000000001 for 0.1.
  return digits.length <= MOST_DIGITS && digits === significantDigits(value.toPrecision(digits.length));
}

export const inexactCause = (written: string): string =>
  `the number ${quote(written)} would lose digits and become ${Number(written)}; write it as text, in quotes`;

function significantDigits(number: string): string {
  const mantissa = number.replace(/e.*/i, "").replace(".", "");
  return /[1-9](\d*[1-9])?/.exec(mantissa)?.[0] ?? "";
}
