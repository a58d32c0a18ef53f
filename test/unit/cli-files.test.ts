import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseInputs } from "../../cli/submitting/input-file.ts";
import { readConfigFile } from "../../shared/files/config-file.ts";
import { decodeSource } from "../../shared/files/text-file.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { scratchFile, scratchFolder } from "../support/cli.ts";

const utf16 = (text) => Buffer.from(text, "utf16le");

const SAVED_AS = {
  "UTF-8": (text) => text,
  "UTF-8 with a byte order mark": (text) => `\ufeff${text}`,
  "UTF-16 LE": (text) => utf16(`\ufeff${text}`),
  "UTF-16 BE": (text) => utf16(`\ufeff${text}`).swap16(),
  CRLF: (text) => text.replaceAll("\n", "\r\n"),
  "CR alone": (text) => text.replaceAll("\n", "\r"),
  "CRLF converted twice": (text) => text.replaceAll("\n", "\r\r\n"),
  "pasted from a page": (text) => text.replace(/^ +/gm, (indent) => "\u00a0".repeat(indent.length)),
};

describe("a configuration file", () => {
  const read = (content) => readConfigFile(scratchFile("taskberth.config.json", content));
  const text = `// Staging.\n{\n\n  "queues": [\n    { "name": "Rīga\u00a0🚢 //", /* slow */ "availabilityTimeout": "5 minutes", },\n  ],\n}\n`;

  it.each(Object.entries(SAVED_AS))("reads the same as %s, with comments and trailing commas", (_, save) => {
    expect(read(save(text))).toStrictEqual({ queues: [{ name: "Rīga\u00a0🚢 //", availabilityTimeout: "5 minutes" }] });
  });

  it.each(Object.entries(SAVED_AS))("counts lines the same as %s", (_, save) => {
    expect(() => read(save(text.replace("5 minutes", "soon")))).toThrow(/taskberth\.config\.json, line 5, /);
  });

  it.each([
    ['{\n"queues": [{\n"name": "a",\n"polcy": "strict"}]}', /line 4, .*queues\[0\]\.polcy .* the nearest is "policy"/],
    ['{\n"queues": [\n{"name": "a"},\n{}]}', /line 4, .*queues\[1\]\.name .* it is missing/],
    ['{"queues": [\n{"name": "a"},\n{"name": "a"}]}', /line 3, .*declared twice/],
    ['{\n"retention": 30}', /line 2, .*retention must be a duration with a unit/],
    ['{\n"retention": "1d",\n"retention": "2d"}', /line 3, .*"retention" is given twice; it is also on line 2/],
    ['{\n"__proto__": {"retention": "1d"}}', /line 2, .*__proto__ is not a known key/],
    ['{\n"retention": "1d"\n"queues": []}', /line 3, column 1: a comma is missing/],
    ['{\n"queues": [\n\n', /line 2, .*closing "\]" is missing/],
    ["{\n'retention': '1d'}", /line 2, .*straight double quotes/],
    ["{\n“retention”: “1d”}", /line 2, .*straight double quotes/],
    ["# Staging\n{}", /line 1, .*a comment starts with \/\//],
    ["```json\n{}\n```", /line 1, .*Markdown fence/],
    ["{}\n{}", /line 2, .*more follows/],
    ["[]", /line 1, .*must be an object/],
    [" \n", /is empty/],
    ["[".repeat(100_000), /nested deeper/],
    [Buffer.from('{\n"queues": [{"name": "caf\xe9"}]}', "latin1"), /line 2, .*not UTF-8/],
    [utf16("\ufeff{}").subarray(0, 5), /line 1, .*not UTF-16/],
    [utf16("{}"), /line 1, .*plain text in UTF-8/],
    [gzipSync("{}"), /line 1, .*not UTF-8/],
  ])("names the place and the cause of fault %#", (content, message) => {
    expect(() => read(content)).toThrow(message);
  });

  it("says why it cannot be read", () => {
    const folder = scratchFolder();
    expect(() => readConfigFile(`${folder}/absent.json`)).toThrow(/absent\.json cannot be read: there is no such file/);
    expect(() => readConfigFile(folder)).toThrow(/it is a folder/);
  });
});

describe("a file of inputs", () => {
  const read = (content) =>
    Array.from(parseInputs(decodeSource("in.jsonl", Buffer.from(content)), JSON.parse), ({ value }) => value);

  it.each(Object.entries(SAVED_AS))("reads the same as %s", (_, save) => {
    expect(read(save('{"a":"é"}\n\n  \n  "two"\n3'))).toEqual([{ a: "é" }, "two", 3]);
  });

  it.each([
    ["one array", "[1, [2], null]", [1, [2], null]],
    ["an empty array", "[]", []],
    ["an array a line", "[1]\n[2]\n", [[1], [2]]],
    ["one object", '{"a": 1}', [{ a: 1 }]],
    ["values over several lines", '{\n  "a": 1\n}\n{\n  "a": "}"\n}\n', [{ a: 1 }, { a: "}" }]],
    ["commas and comments after lines", '// Monday\n{"a":1}, // first\n{"a":2},\n', [{ a: 1 }, { a: 2 }]],
    ["files joined end to end", "\ufeff1\n\ufeff2\n", [1, 2]],
  ])("takes %s", (_, content, inputs) => {
    expect(read(content)).toEqual(inputs);
  });

  it.each([
    ['{"a":1}\n{"a":2\n{"a":3}\n', /line 3, .*comma is missing.* starts on line 2/],
    [`1\n{"a":2\n${`"${"x".repeat(1000)}"\n`.repeat(5000)}`, /line 3, .*comma is missing.* starts on line 2/],
    ["[1,\n2", /line 2, .*closing "\]" is missing/],
    ["[1,\n,2]", /line 2, .*a value is expected/],
    ["[1\n2]", /line 2, .*a comma .* may be missing/],
    ["[1] 2", /column 5: more follows/],
    ["[1}", /line 1, column 3/],
    ['{"a":1}\n{"a":"b}\n{"a":3}\n', /line 2, .*no closing double quote/],
    ['[\n{"a":1},\n{"a":}\n]', /line 3, .*a value is expected/],
    ["1\n1,234\n", /line 2, .*more follows/],
    ['1\n{"id":12345678901234567891}', /line 2, .*would lose digits/],
    ["1e999", /would lose digits/],
    ['{"path":"C:\\data"}', /unknown escape/],
    ['{"a":True}', /true, false and null/],
    ["1\n/* never closed\n2", /line 2, .*never closed/],
    ["id,name\n1,Ann\n", /line 1, .*"id" is not JSON/],
    ["\n// nothing\n", /holds no inputs/],
  ])("names the line and the cause of fault %#", (content, message) => {
    expect(() => read(content)).toThrow(message);
  });

  it("keeps a __proto__ key, NUL and a lone surrogate", () => {
    const line = '{"__proto__":{"a":1},"text":"\\u0000\\ud800"}';
    expect(JSON.stringify(read(line)[0])).toBe(line);
  });

  it("reads any values as JSON.parse does, as lines and as an array", () => {
    const property = fc.property(fc.array(fc.jsonValue({ stringUnit: "binary" }), { minLength: 2 }), (values) => {
      const array = JSON.stringify(values, null, 2);
      expect(read(array)).toEqual(JSON.parse(array));
      expect(read(values.map((value) => JSON.stringify(value)).join("\n"))).toEqual(JSON.parse(array));
    });
    fc.assert(property, { seed: 1 });
  });

  it("answers anything else with inputs or a refusal that names the file", () => {
    const scraps = fc.array(fc.constantFrom(...'{}[]",:\\/*\n\r \u00a0\ufeff\0-1e.ax'), { maxLength: 24 });
    const property = fc.property(
      fc.oneof(
        fc.uint8Array(),
        scraps.map((chars) => chars.join("")),
      ),
      (content) => {
        try {
          return Array.isArray(read(content));
        } catch (error) {
          return error instanceof TaskberthError && error.message.startsWith("in.jsonl");
        }
      },
    );
    fc.assert(property, { seed: 1, numRuns: 2000 });
  });
});
