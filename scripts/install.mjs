// Lets `npm start`, `npm test` and the like work on a fresh clone. Plain JavaScript, since nothing is installed yet.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";

const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  console.error(`Taskberth needs Node 20.19 or later, and this is ${process.version}.`);
  process.exit(1);
}

for (const folder of [".", ...process.argv.slice(2)]) {
  // npm writes this file last, so an interrupted install is done again.
  if (existsSync(join(folder, "node_modules", ".package-lock.json"))) continue;
  console.error(`Installing the dependencies of ${resolve(folder)}`);
  const command = "npm ci --include=dev --include=optional --ignore-scripts --no-audit --no-fund";
  const { status } = spawnSync(command, { cwd: folder, shell: true, stdio: "inherit" });
  if (status !== 0) process.exit(status ?? 1);
}
