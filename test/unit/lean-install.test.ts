import { readFileSync } from "node:fs";
import { build } from "esbuild";
import { expect, it } from "vitest";

it("needs no optional dependency but for the local runtime", async () => {
  const { optionalDependencies } = JSON.parse(readFileSync("package.json", "utf8"));
  const { metafile } = await build({
    entryPoints: [
      "cli/main.ts",
      "sdk/index.ts",
      "sdk/testing.ts",
      "sdk/otel.ts",
      "infra/index.ts",
      "infra/local/index.ts",
    ],
    // What `startLocal` loads once it is called.
    external: ["./infra/local/runtime.ts", "./functions/index.ts"],
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    outdir: "unused",
    write: false,
    metafile: true,
    logLevel: "silent",
  });
  const imported = Object.values(metafile.outputs).flatMap(({ imports }) => imports.map(({ path }) => path));
  expect(imported).toContain("@aws-sdk/client-sqs");
  expect(imported.filter((name) => name in optionalDependencies)).toEqual([]);
});
