import fc from "fast-check";
import { expect, it } from "vitest";
import { parseJson } from "../../shared/files/written-json.ts";
import { parseExactJson } from "../../shared/protocol/exact-json.ts";

const READERS = [(text) => parseExactJson(text, "task"), (text) => parseJson({ name: "in.json", text }).value];

it.each([
  "1234567890123456789",
  "-9007199254740993",
  "1152921504606846976",
  "9007199254740993.0",
  "1.234567890123456789e18",
  "1234567890123456.78",
  "0.1234567890123456789",
  "1.00000000000000000001",
  "1e999",
  "1e-999",
  `0.${"3".repeat(200)}`,
])("refuses %s, which would arrive as another number", (number) => {
  for (const read of READERS) expect(() => read(`{"a\\\\":"\\"", "n":[${number}]}`)).toThrow(/would lose digits/);
});

it.each([
  "9007199254740992",
  "1234567890123456800",
  "1000000000000000000000",
  "1.50000000000000000000",
  "0.10000000000000001",
  "1.000000000000000056e-01",
  "1E+30",
  "-0.0e7",
  "5e-324",
  '"1234567890123456789"',
  '{"\\"1234567890123456789":"\\u00311234567890123456789"}',
])("reads %s as JSON.parse does", (text) => {
  for (const read of READERS) expect(read(text)).toEqual(JSON.parse(text));
});

it("takes whatever JSON.stringify writes, and any float printed to 17 digits", () => {
  const float = fc.double({ noNaN: true, noDefaultInfinity: true });
  const property = fc.property(fc.jsonValue({ stringUnit: "binary" }), float, (value, number) => {
    const text = `[${JSON.stringify(value)},${number},${number.toExponential(16)}]`;
    expect(parseExactJson(text, "task")).toEqual(JSON.parse(text));
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});
