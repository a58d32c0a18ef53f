import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build, type Metafile } from "esbuild";
import type { BundleId } from "../infra/cdk/code.ts";
import { FUNCTIONS } from "../shared/protocol/names.ts";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const BUNDLES = join(ROOT, "dist", "bundles");

/** The AWS SDK imports these only in a browser, or where the environment has no credentials. Lambda's always has. */
const NEVER_LOADED = [
  "bowser",
  ...["sso", "ini", "process", "web-identity", "http"].map((source) => `@aws-sdk/credential-provider-${source}`),
];

function entry(id: BundleId): string {
  return `
    import { createHandler } from "./functions/${id}.ts";
    import { platformFromEnvironment } from "./functions/lambda.ts";
    export const handler = createHandler(platformFromEnvironment());`;
}

/** The licences of the packages in a bundle, each text once. */
export function notices({ outputs }: Metafile): string {
  const inputs = Object.values(outputs).flatMap((output) => Object.keys(output.inputs));
  const folders = new Set(inputs.flatMap((input) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? []));
  const packagesByText = new Map<string, string[]>();
  for (const folder of [...folders].sort().map((each) => join(ROOT, each))) {
    const { name, version, license } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
    const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
    const text = file ? readFileSync(join(folder, file), "utf8") : `Licence: ${license}\n`;
    packagesByText.set(text, [...(packagesByText.get(text) ?? []), `${name}@${version}`]);
  }
  return [...packagesByText].map(([text, names]) => `==== ${names.join(", ")}\n\n${text}`).join("\n");
}

/** Touches only what changed, and that by renaming, so that a synthesis beside this one never reads half a file. */
function publish(folder: string, files: Map<string, string>): void {
  mkdirSync(folder, { recursive: true });
  for (const [name, text] of files) {
    const path = join(folder, name);
    if (existsSync(path) && readFileSync(path, "utf8") === text) continue;
    const draft = `${folder}.${process.pid}`;
    writeFileSync(draft, text);
    renameSync(draft, path);
  }
  for (const name of readdirSync(folder)) if (!files.has(name)) rmSync(join(folder, name), { force: true });
}

async function bundle(id: BundleId): Promise<void> {
  const outdir = join(BUNDLES, id);
  const { outputFiles, metafile } = await build({
    stdin: { contents: entry(id), resolveDir: ROOT, loader: "ts" },
    absWorkingDir: ROOT,
    outdir,
    entryNames: "index",
    outExtension: { ".js": ".mjs" },
    bundle: true,
    platform: "node",
    target: "node24",
    format: "esm",
    // The AWS SDK's ES modules shed what is unused, and its CommonJS build does not.
    mainFields: ["module", "main"],
    conditions: ["module"],
    // A client that is imported on first use stays out of the cold start.
    splitting: true,
    external: NEVER_LOADED,
    // Identifiers stay, for the stack traces in the logs. `keepNames` would cost time at every cold start.
    minifySyntax: true,
    minifyWhitespace: true,
    legalComments: "none",
    metafile: true,
    write: false,
  });
  const files = new Map(outputFiles.map(({ path, text }) => [basename(path), text]));
  publish(outdir, files.set("THIRD-PARTY-LICENSES.txt", notices(metafile)));
}

/** Builds the code of every Lambda function, so that whoever deploys needs neither esbuild nor Docker. */
export async function bundleFunctions(): Promise<void> {
  await Promise.all([...FUNCTIONS, "teardown" as const].map(bundle));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await bundleFunctions();
