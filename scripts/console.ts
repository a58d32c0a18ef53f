import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import type { Assets } from "../cli/console/assets.ts";
import { notices } from "./bundle.ts";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const PAGE = join(ROOT, "cli", "console", "page");
const BUILT = join(ROOT, "dist", "cli", "console", "assets");

/** Builds the console's page in memory, with its libraries, so that it asks nothing of the network. */
export async function bundleConsole(): Promise<Assets> {
  const { outputFiles, metafile } = await build({
    entryPoints: { app: join(PAGE, "main.tsx"), style: join(PAGE, "style.css") },
    absWorkingDir: ROOT,
    outdir: BUILT,
    bundle: true,
    format: "esm",
    target: "es2023",
    minify: true,
    legalComments: "none",
    metafile: true,
    write: false,
  });
  return new Map([
    ...outputFiles.map(({ path, text }) => [basename(path), text] as const),
    ...["index.html", "icon.svg"].map((name) => [name, readFileSync(join(PAGE, name), "utf8")] as const),
    ["THIRD-PARTY-LICENSES.txt", notices(metafile)],
  ]);
}

export async function writeConsole(): Promise<void> {
  mkdirSync(BUILT, { recursive: true });
  for (const [name, text] of await bundleConsole()) writeFileSync(join(BUILT, name), text);
}
