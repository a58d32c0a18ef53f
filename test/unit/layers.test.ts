import { spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, posix } from "node:path";
import { expect, it } from "vitest";
import { scratchFolder } from "../support/cli.ts";

const inShared = (...folders: string[]) => folders.map((folder) => `shared/${folder}`);
const BASE = inShared("protocol", "table", "effects");
const CORE = [...BASE, ...inShared("tasks", "workers", "matching", "diagnosis")];
const OF_ADMISSION = inShared("features/requirements", "features/quarantine");
const FEATURES = [...OF_ADMISSION, ...inShared("features/groups", "features/forks")];
const SHARED = [...CORE, ...FEATURES, ...inShared("files", "formats", "operations")];
const INFRA = [...SHARED, "functions", "infra/cdk", "infra/local"];

/** The table of docs/contributing/architecture.md. */
const MAY_IMPORT = {
  "shared/protocol": [],
  "shared/files": ["shared/protocol"],
  "shared/table": BASE,
  "shared/tasks": BASE,
  "shared/workers": [...BASE, "shared/tasks", ...OF_ADMISSION],
  "shared/matching": [...CORE, ...OF_ADMISSION],
  "shared/diagnosis": [...CORE, ...OF_ADMISSION],
  "shared/effects": [...CORE, ...OF_ADMISSION],
  ...Object.fromEntries(FEATURES.map((feature) => [feature, CORE])),
  "shared/formats": SHARED,
  "shared/operations": SHARED,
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

it("refuses a rule that imports anything but rules and the protocol", () => {
  const folders = [...CORE.filter((folder) => folder !== "shared/protocol"), ...FEATURES, "shared/formats"];
  const imports = folders.flatMap((folder) => [
    [`${folder}/pure.rules.ts`, `${folder}/other.rules.ts`],
    [`${folder}/basic.rules.ts`, "shared/protocol/limits.ts"],
    [`${folder}/reading.rules.ts`, `${folder}/other.store.ts`],
    [`${folder}/calling.rules.ts`, "shared/context.ts"],
  ]);
  const impure = imports.map(([from]) => from).filter((from) => /reading|calling/.test(from));
  expect(refusedBy("noRestrictedImports", imports)).toEqual(impure.sort());
});

it("refuses import cycles", () => {
  const imports = FOLDERS.flatMap((folder) => [
    [`${folder}/one.ts`, `${folder}/other.ts`],
    [`${folder}/other.ts`, `${folder}/one.ts`],
  ]);
  expect(refusedBy("noImportCycles", imports)).toEqual(imports.map(([from]) => from).sort());
});
