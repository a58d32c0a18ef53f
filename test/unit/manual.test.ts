import { readdirSync, readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { generatedPages } from "../../scripts/reference/index.ts";
import { deadLinksIn } from "../support/links.ts";

const read = (path: string) => readFileSync(path, "utf8");
const pages = readdirSync("docs", { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);

describe("the manual", () => {
  it.each(Object.entries(generatedPages()))("has the current %s, which `npm run schema` writes", (path, text) => {
    expect(read(path)).toBe(text);
    expect(text).not.toContain("undefined");
  });

  it("has every error code", () => {
    const codes = [...read("shared/protocol/errors.ts").matchAll(/^ {2}\| "(\w+)"/gm)].map(([, code]) => code);
    expect(codes).toContain("NOT_FOUND");
    expect(codes.filter((code) => !read("docs/reference/errors.md").includes(`\`${code}\``))).toEqual([]);
  });

  it("has no dead link", () => {
    expect(deadLinksIn(".", ["README.md", "CHANGELOG.md", ...pages])).toEqual([]);
  });

  it.each(["guide", "reference", "operating", "contributing"])("lists every page of docs/%s in its index", (part) => {
    const index = read(`docs/${part}/README.md`);
    expect(readdirSync(`docs/${part}`).filter((name) => name !== "README.md" && !index.includes(`](${name})`))).toEqual(
      [],
    );
  });
});
