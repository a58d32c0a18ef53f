import { execFileSync } from "node:child_process";
import { chmodSync, existsSync, readdirSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { bundleFunctions } from "./bundle.ts";
import { writeCommonJs } from "./commonjs.ts";
import { writeConsole } from "./console.ts";
import { writeHeartbeatThread } from "./heartbeat-thread.ts";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

// The bundles clear away their own stale files, and a synthesis may be reading them.
for (const name of existsSync("dist") ? readdirSync("dist") : []) {
  if (name !== "bundles") rmSync(`dist/${name}`, { recursive: true });
}
// One file out for each file in: the console's assets are found beside their module.
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc", "-p", "tsconfig.build.json"], { stdio: "inherit" });
await writeConsole();
chmodSync("dist/cli/main.js", 0o755);
await writeHeartbeatThread();
await writeCommonJs();
await bundleFunctions();
