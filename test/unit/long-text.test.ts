import fc from "fast-check";
import { expect, it } from "vitest";
import { jsonPieces, parseInPlace } from "../../sdk/payloads/long-text.ts";

const AWKWARD = ["a", "é", "€", "🎬", "\\", '"', "\n", "\u0000", "\ud800", "\udc00", "\ufffd", "\ufeff", "u", ":"];
const short = fc.string({ unit: fc.constantFrom(...AWKWARD), minLength: 1, maxLength: 7 });
/** The start shifts the repeated part against the places where a text is cut. */
const long = fc.tuple(short, short).map(([start, part]) => start + part.repeat(270_000 / part.length));
const payload = fc.oneof(
  long,
  fc.tuple(short, long, fc.jsonValue({ maxDepth: 2 })).map(([key, text, other]) => [other, { [key]: text, 1: [] }]),
  long.map((text) =>
    Object.fromEntries([
      [text, "a long key"],
      ["__proto__", text],
    ]),
  ),
);

const inAscii = (json: string) =>
  json.replace(/[^ -~\n]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

it("writes and reads long strings exactly as JSON does, however they are spaced and escaped", () => {
  for (const value of fc.sample(payload, { seed: 1, numRuns: 24 })) {
    const json = JSON.stringify(value);
    const written = Buffer.concat([...jsonPieces(value)].map((piece) => Buffer.from(piece)));
    // A difference between texts of this length would take minutes to print.
    expect(written.equals(Buffer.from(json))).toBe(true);
    for (const text of [json, inAscii(JSON.stringify(value, null, 1).replaceAll('": ', '" : '))]) {
      expect(JSON.stringify(parseInPlace(Buffer.from(text))) === JSON.stringify(JSON.parse(text))).toBe(true);
    }
  }
});

it.each(["", '\\x"', '\t"', '"]'])("refuses a long string that ends in %j, as JSON does", (end) => {
  expect(() => parseInPlace(Buffer.from(`"${"a".repeat(300_000)}${end}`))).toThrow(SyntaxError);
});
