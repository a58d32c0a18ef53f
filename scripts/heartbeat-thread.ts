import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { notices } from "./bundle.ts";

/** What takes the place of `sdk/worker/thread-code.ts` in the package, and the licences of the packages in it. */
export async function bundleHeartbeatThread(): Promise<{ code: string; licences: string }> {
  const { outputFiles, metafile } = await build({
    entryPoints: ["sdk/worker/heartbeat-thread.js"],
    absWorkingDir: fileURLToPath(new URL("..", import.meta.url)),
    bundle: true,
    platform: "node",
    target: "node20",
    // A thread that is started from text runs it as CommonJS.
    format: "cjs",
    // The AWS SDK's ES modules shed what is unused, and its CommonJS build does not.
    mainFields: ["module", "main"],
    minify: true,
    legalComments: "none",
    metafile: true,
    write: false,
  });
  const script = outputFiles.map(({ text }) => text).join("");
  return { code: `export const threadCode = () => ${JSON.stringify(script)};\n`, licences: notices(metafile) };
}

export async function writeHeartbeatThread(): Promise<void> {
  const { code, licences } = await bundleHeartbeatThread();
  writeFileSync("dist/sdk/worker/thread-code.js", code);
  writeFileSync("dist/sdk/worker/THIRD-PARTY-LICENSES.txt", licences);
}
