import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, posix } from "node:path";
import { build, transform } from "esbuild";

const ENTRIES = ["dist/sdk/index.js", "dist/sdk/testing.js", "dist/sdk/otel.js", "dist/infra/index.js"];
const FOLDER = "dist/commonjs";

/**
 * Copies the SDK and the construct as CommonJS, for loaders that cannot `require` an ES module, such as Jest.
 * Node itself takes the ES modules for `require` too, so a process never has two of a class.
 */
export async function writeCommonJs(): Promise<void> {
  const graph = { bundle: true, packages: "external", platform: "node", format: "esm", outdir: FOLDER } as const;
  const { metafile } = await build({ entryPoints: ENTRIES, ...graph, metafile: true, write: false });
  for (const source of Object.keys(metafile.inputs)) {
    const copy = source.replace("dist", FOLDER);
    // Files that a module finds beside itself stay beside the original.
    const original = JSON.stringify(posix.relative(posix.dirname(copy), source));
    const { code } = await transform(readFileSync(source, "utf8"), {
      format: "cjs",
      define: { "import.meta.url": "originalUrl" },
      banner: `"use strict";\nconst originalUrl = require("node:url").pathToFileURL(require("node:path").join(__dirname, ${original})).href;`,
    });
    mkdirSync(dirname(copy), { recursive: true });
    writeFileSync(copy, code);
  }
  writeFileSync(join(FOLDER, "package.json"), '{ "type": "commonjs" }\n');
}
