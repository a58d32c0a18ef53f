import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { commandWriter } from "../../cli/explain/finding.ts";
import { table } from "../../cli/output/table.ts";
import { bold, render, safeJson, wrap } from "../../cli/output/text.ts";

const anyCodeUnit = fc.oneof(fc.integer({ min: 0, max: 0xa0 }), fc.integer({ min: 0x2000, max: 0xffff }));
const anyText = fc.string({ unit: anyCodeUnit.map((code) => String.fromCharCode(code)) });

describe("text for a terminal", () => {
  it("spells out escape sequences, line breaks and marks that reorder text", () => {
    expect(render(["a\x1b[2J", bold("\x9b\n\u202e🚢")])).toBe("a\\u001b[2J\\u009b\\n\\u202e🚢");
  });

  it("keeps its own colours while it escapes the words", () => {
    expect(render(bold("\x1b[0m"), true)).toBe("\x1b[1m\\u001b[0m\x1b[0m");
  });

  it("prints JSON that holds no control character and reads back the same", () => {
    const property = fc.property(anyText, (text) => {
      const printed = safeJson({ [text]: text }, 0);
      expect(printed).not.toMatch(/[\p{Cc}\u202a-\u202e]/u);
      expect(render(printed)).toBe(printed);
      expect(JSON.parse(printed)).toEqual({ [text]: text });
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  it("wraps at spaces and leaves a long word whole", () => {
    expect(wrap("the task 0123456789abcdef is late", 10)).toEqual(["the task", "0123456789abcdef", "is late"]);
  });

  it("lines up a table under wide and escaped characters, with numbers to the right", () => {
    const rows = [
      ["東京", 5, "x"],
      ["a\tb", 1200, null],
    ];
    const lines = table(rows, { NAME: (row) => row[0], N: (row) => row[1], NOTE: (row) => row[2] });
    expect(lines.map((line) => render(line))).toEqual(["NAME     N  NOTE", "東京     5  x", "a\\tb  1200  -"]);
  });
});

describe("a suggested command", () => {
  it("reaches the same deployment and namespace", () => {
    const command = commandWriter({ deployment: "staging", namespace: "shop" });
    expect(command("queue resume", ["render"])).toBe(
      "npx taskberth queue resume render --deployment staging --namespace shop",
    );
  });

  it("keeps a name that looks like a flag from being one", () => {
    expect(commandWriter({})("tasks resume", ["-x"], { key: "--yes" })).toBe(
      "npx taskberth tasks resume --key=--yes -- -x",
    );
  });

  it.skipIf(process.platform === "win32")("gives a shell each name as one word", () => {
    const names = ["two words", "it's", '"quoted"', "$HOME", "a;b", "*", "~", "back\\slash", "Rīga"];
    const script = `npx() { shift; printf '%s\\n' "$@"; }; ${commandWriter({})("why", names)}`;
    expect(execFileSync("sh", ["-c", script], { encoding: "utf8" })).toBe(`${["why", ...names].join("\n")}\n`);
  });
});
