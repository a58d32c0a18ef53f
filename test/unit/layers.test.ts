import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, posix } from "node:path";
import { expect, it } from "vitest";
import { scratchFolder } from "../support/cli.ts";

const STORAGE = ["shared/protocol", "shared/rules", "shared/store", "shared/transport"];
const LEVELS = ["writes", "placement", "features", "effects", "operations"].map((level) => `shared/services/${level}`);
const SHARED = [...STORAGE, "shared/files", ...LEVELS];
const INFRA = [...SHARED, "functions", "infra/cdk", "infra/local"];

/** The table of docs/architecture.md. */
const MAY_IMPORT = {
  "shared/protocol": [],
  "shared/files": ["shared/protocol"],
  "shared/rules": ["shared/protocol"],
  "shared/store": STORAGE,
  "shared/transport": STORAGE,
  ...Object.fromEntries(LEVELS.map((level, index) => [level, [...STORAGE, "shared/files", ...LEVELS.slice(0, index)]])),
  functions: SHARED,
  "infra/cdk": INFRA,
  "infra/local": INFRA,
  sdk: ["shared/protocol"],
  cli: ["sdk", "infra/local", "shared/protocol", "shared/files"],
};
const FOLDERS = Object.keys(MAY_IMPORT);

/** Lints files that each import one other, under the project's configuration, and gives those that `rule` refuses. */
function refusedBy(rule: string, imports: [from: string, to: string][]): string[] {
  const root = scratchFolder();
  const config = JSON.parse(readFileSync(new URL("../../biome.json", import.meta.url), "utf8"));
  writeFileSync(join(root, "biome.json"), JSON.stringify({ ...config, vcs: { enabled: false } }));
  for (const [from, to] of imports) {
    const path = posix.relative(posix.dirname(from), to).replace(/^(?!\.)/, "./");
    mkdirSync(dirname(join(root, from)), { recursive: true });
    writeFileSync(join(root, from), `import { b } from "${path}";\nexport const a = b;\n`);
  }
  const biome = createRequire(import.meta.url).resolve("@biomejs/biome/bin/biome");
  const args = [biome, "lint", "--reporter=github", "--max-diagnostics=none"];
  const { stdout } = spawnSync(process.execPath, args, { cwd: root, encoding: "utf8" });
  const errors = stdout.matchAll(new RegExp(`^::error title=\\S+/${rule},file=([^,]+)`, "gm"));
  return [...errors].map(([, file]) => file.replace(`${root}/`, "")).sort();
}

it("refuses exactly the imports that go against the layer table", () => {
  const pairs = FOLDERS.flatMap((from) => FOLDERS.map((to) => [from, to]));
  const file = ([from, to]) => `${from}/uses-${to.replaceAll("/", "-")}.ts`;
  const forbidden = pairs.filter(([from, to]) => from !== to && !MAY_IMPORT[from].includes(to));
  const imports = pairs.map((pair) => [file(pair), `${pair[1]}/target.ts`]);
  expect(refusedBy("noRestrictedImports", imports)).toEqual(forbidden.map(file).sort());
});

it("refuses import cycles", () => {
  const imports = FOLDERS.flatMap((folder) => [
    [`${folder}/one.ts`, `${folder}/other.ts`],
    [`${folder}/other.ts`, `${folder}/one.ts`],
  ]);
  expect(refusedBy("noImportCycles", imports)).toEqual(imports.map(([from]) => from).sort());
});
