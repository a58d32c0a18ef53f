// Writes and reads JSON that has very long strings in it. `JSON.stringify` and `JSON.parse` would hold the whole JSON as one
// more string, which takes two bytes a character as soon as any character is beyond Latin-1.

import { randomUUID } from "node:crypto";
import { LIMITS } from "../../shared/protocol/limits.ts";

/** A payload with a longer string is an object in any case. */
const LONG = LIMITS.payloadBytes;
const SLICE = 32 * 1024;
const [QUOTE, BACKSLASH, COLON, SPACE] = [0x22, 0x5c, 0x3a, 0x20];
const LONGEST_ESCAPE = "\\u0000".length;

export function hasLongText(value: unknown): boolean {
  if (typeof value === "string") return value.length > LONG;
  if (typeof value !== "object" || value === null) return false;
  return (Array.isArray(value) ? value : Object.values(value)).some(hasLongText);
}

function* piecesOfText(text: string): Generator<string> {
  yield '"';
  for (let from = 0; from < text.length; ) {
    const splitsPair = (text.codePointAt(from + SLICE - 1) ?? 0) > 0xffff;
    const to = from + SLICE + (splitsPair ? 1 : 0);
    yield JSON.stringify(text.slice(from, to)).slice(1, -1);
    from = to;
  }
  yield '"';
}

/** What `JSON.stringify` gives for a value of plain JSON types, a piece at a time. */
export function* jsonPieces(value: unknown): Generator<string> {
  if (!hasLongText(value)) return yield JSON.stringify(value);
  if (typeof value === "string") return yield* piecesOfText(value);
  const isList = Array.isArray(value);
  let separator = isList ? "[" : "{";
  for (const [key, member] of isList ? value.entries() : Object.entries(value as object)) {
    yield isList ? separator : `${separator}${JSON.stringify(key)}:`;
    yield* jsonPieces(member);
    separator = ",";
  }
  yield isList ? "]" : "}";
}

function closingQuote(json: Buffer, opening: number): number {
  for (let at = json.indexOf(QUOTE, opening + 1); at !== -1; at = json.indexOf(QUOTE, at + 1)) {
    let backslashes = 0;
    while (json[at - backslashes - 1] === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  throw new SyntaxError("A string has no end.");
}

function isKey(json: Buffer, closing: number): boolean {
  let next = closing + 1;
  while ((json[next] ?? COLON) <= SPACE) next++;
  return json[next] === COLON;
}

/** Whether a string's JSON can be cut before `at` without splitting a character or an escape. */
function canCut(written: Buffer, at: number): boolean {
  const byte = written[at];
  if (byte === undefined) return true;
  if (byte === BACKSLASH) return written[at - 1] !== BACKSLASH;
  const continuesCharacter = byte >> 6 === 0b10;
  return !continuesCharacter && !written.subarray(at - LONGEST_ESCAPE, at).includes(BACKSLASH);
}

/** Reads what stands between two quotes. Its escapes are undone in place, so that the string can be made in one step. */
function readText(written: Buffer): string {
  let text = "";
  let length = 0;
  for (let from = 0; from < written.length; ) {
    let to = from + SLICE;
    while (!canCut(written, to)) to++;
    const slice: string = JSON.parse(`"${written.toString("utf8", from, to)}"`);
    // UTF-8 cannot hold half of a pair, and U+FFFD may be longer than the damage that it stands for.
    if (/[\p{Surrogate}\ufffd]/u.test(slice)) {
      text += written.toString("utf8", 0, length) + slice;
      length = 0;
    } else length += written.write(slice, length);
    from = to;
  }
  return text + written.toString("utf8", 0, length);
}

/** What `JSON.parse` gives for this UTF-8, which it overwrites. */
export function parseInPlace(json: Buffer): unknown {
  // Each long string is read apart, and a name that nobody can have chosen stands in for it.
  const texts = new Map<string, string>();
  let rest = "";
  let restFrom = 0;
  for (let opening = json.indexOf(QUOTE); opening !== -1; ) {
    const closing = closingQuote(json, opening);
    if (closing - opening > LONG && !isKey(json, closing)) {
      const name = randomUUID();
      rest += json.toString("utf8", restFrom, opening + 1) + name;
      restFrom = closing;
      texts.set(name, readText(json.subarray(opening + 1, closing)));
    }
    opening = json.indexOf(QUOTE, closing + 1);
  }
  rest += json.toString("utf8", restFrom);
  return texts.size === 0 ? JSON.parse(rest) : JSON.parse(rest, (_, value) => texts.get(value) ?? value);
}
