// Runs the examples of docs/operating/production.md as they are written, with the source in place of the installed package.
import { execFileSync } from "node:child_process";
import { readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, it } from "vitest";
import { scratchFolder } from "../support/cli.ts";
import { deployLocally, until } from "../support/local.ts";
import { launch } from "./launch.ts";

const PAGE = readFileSync("docs/operating/production.md", "utf8");
const line = (start: string) =>
  PAGE.split("\n")
    .find((text) => text.startsWith(start))
    .slice(start.length);
const RESIZE = { queue: "render", activity: "resize", input: { width: 640 } };

/** A folder with the page's files, each of which begins with its name. */
function project(): string {
  const files = [...PAGE.matchAll(/```js\n\/\/ (\S+)\n(.*?)```/gs)].map(([, name, source]) => [name, source]);
  const folder = scratchFolder(Object.fromEntries(files));
  symlinkSync(resolve("node_modules"), join(folder, "node_modules"));
  return folder;
}

it("the container's command serves tasks, and its health check follows the worker", async () => {
  const local = await deployLocally();
  const [, ...args] = JSON.parse(line("CMD ").replace("8080", "0"));
  const env = { TASKBERTH_ENDPOINT: local.endpoint };
  const worker = launch(["--import", "tsx", resolve("cli/main.ts"), ...args, "--json"], env, { cwd: project() });
  const { health } = await until(() => JSON.parse(worker.output()));
  const [, ...check] = JSON.parse(line("HEALTHCHECK CMD ").replace("http://127.0.0.1:8080", health));
  expect(await local.client().call(RESIZE)).toEqual({ width: 640 });
  expect(await launch(check, {}).exited).toBe(0);

  await local.stop();
  await until(async () => (await fetch(health)).status === 503);
  expect((await (await fetch(health)).json()).problems).toMatchObject([{ code: "CANNOT_POLL" }]);
  expect(await launch(check, {}).exited).toBe(1);
});

it("the worker in one file serves tasks, logs their fields, and stops at a signal", async () => {
  const local = await deployLocally();
  const cwd = project();
  const args = [...line("npx esbuild ").split(" "), `--alias:taskberth=${resolve("sdk/index.ts")}`];
  execFileSync(resolve("node_modules/.bin/esbuild"), args, { cwd, stdio: "pipe" });
  const worker = launch(["dist/worker.mjs"], { TASKBERTH_ENDPOINT: local.endpoint }, { cwd });
  const task = await local.client().submit(RESIZE);
  expect(await task.result()).toEqual({ width: 640 });
  worker.child.kill("SIGTERM");
  expect(await worker.exited).toBe(0);
  const entries = worker
    .output()
    .trim()
    .split("\n")
    .map((text) => JSON.parse(text));
  expect(entries).toContainEqual(expect.objectContaining({ msg: "Resizing.", taskId: task.id, width: 640 }));
  expect(entries).toContainEqual(expect.objectContaining({ msg: "Ran.", ms: expect.any(Number) }));
});

it("the traced program exports a run as the child of its submit", async () => {
  const local = await deployLocally();
  const cwd = project();
  const aliases = [`--alias:taskberth=${resolve("sdk/index.ts")}`, `--alias:taskberth/otel=${resolve("sdk/otel.ts")}`];
  const args = [...line("npx esbuild ").replaceAll("worker.mjs", "traced.mjs").split(" "), ...aliases];
  execFileSync(resolve("node_modules/.bin/esbuild"), args, { cwd, stdio: "pipe" });
  const program = launch(["dist/traced.mjs"], { TASKBERTH_ENDPOINT: local.endpoint, FORCE_COLOR: "0" }, { cwd });
  expect(await program.exited).toBe(0);
  const [, submitId] = program.output().match(/name: 'submit render',\s+id: '(\w+)'/);
  expect(program.output()).toMatch(new RegExp(`spanId: '${submitId}'[^}]*}[^}]*name: 'process render'`));
});
