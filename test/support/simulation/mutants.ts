import { mkdir, mkdtemp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { build } from "esbuild";
import type { Handlers } from "../world/functions.ts";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

export interface Mutation {
  file: string;
  find: string | RegExp;
  put: string;
}

/** The functions, built from source with one deliberate fault. Throws unless `find` occurs exactly once. */
export async function mutant({ file, find, put }: Mutation): Promise<Handlers> {
  const path = join(ROOT, file);
  const pieces = (await readFile(path, "utf8")).split(find);
  if (pieces.length !== 2) throw new Error(`${file} holds ${find} ${pieces.length - 1} times. Update the mutation.`);

  // Inside node_modules, so that the bundle finds its packages.
  const cache = join(ROOT, "node_modules", ".cache");
  await mkdir(cache, { recursive: true });
  const folder = await mkdtemp(join(cache, "mutant-"));
  const outfile = join(folder, "functions.mjs");
  const load = (source) => (source.path === path ? { contents: pieces.join(put), loader: "ts" } : undefined);
  try {
    await build({
      entryPoints: [join(ROOT, "functions", "index.ts")],
      bundle: true,
      packages: "external",
      platform: "node",
      format: "esm",
      outfile,
      plugins: [{ name: "mutation", setup: (plugin) => plugin.onLoad({ filter: /\.ts$/ }, load) }],
    });
    return (await import(pathToFileURL(outfile).href)).HANDLERS;
  } finally {
    await rm(folder, { recursive: true });
  }
}
