import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, it, onTestFinished } from "vitest";
import { loadActivities } from "../../cli/serving/activity-module.ts";
import { Worker } from "../../sdk/index.ts";
import { runActivity } from "../../sdk/testing.ts";
import { commandLine, scratchFile, scratchFolder } from "../support/cli.ts";
import { until } from "../support/local.ts";

const inProject = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

function launch(cwd: string, line: string, env = {}) {
  const child = spawn(process.execPath, ["--import", "tsx", inProject("cli/main.ts"), ...line.split(" ")], {
    cwd,
    env: { ...process.env, ...env },
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const printed = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].on("data", (chunk) => {
      printed[name] += chunk;
    });
  }
  return {
    child,
    printed,
    answer: until(() => JSON.parse(printed.stdout)),
    status: once(child, "close").then(([status]) => status),
  };
}

it.skipIf(process.platform === "win32")(
  "runs dev and a TypeScript worker as processes, and stops both on a signal",
  async () => {
    const folder = scratchFolder({
      "taskberth.config.json": '\ufeff{ "queues": [{ "name": "maths" }], } // Saved on Windows.\r\n',
      "activities.ts": `
      import { once } from "node:events";
      // Like a database pool, this would keep the process alive.
      setInterval(() => {}, 1000);
      export const double = (n: number): number => n * 2;
      export const linger = (_: unknown, ctx: { stopping: AbortSignal }) => once(ctx.stopping, "abort").then(() => "saved");`,
    });
    symlinkSync(inProject("node_modules"), join(folder, "node_modules"));

    const dev = launch(folder, "dev --port 0 --json");
    const ready = await dev.answer;
    expect(await (await fetch(ready.console)).text()).toContain("<title>Taskberth</title>");
    expect(existsSync(join(folder, ".taskberth"))).toBe(true);
    const taskberth = commandLine(ready.endpoint);
    expect((await taskberth("submit math double 1")).stderr).toMatch(/WORKER_UNAVAILABLE.*"maths"/);

    const work = launch(folder, "work activities.ts --queue maths --json", { TASKBERTH_ENDPOINT: ready.endpoint });
    expect((await work.answer).activities.sort()).toEqual(["double", "linger"]);
    expect((await taskberth("submit maths double 21 --wait")).stdout).toBe("42\n");

    await taskberth("submit maths linger --id last");
    // A later delivery has run, so the earlier one has been picked up.
    await taskberth("submit maths double 1 --wait");
    work.child.kill("SIGTERM");
    expect(await work.status).toBe(0);
    expect(work.printed.stderr).toContain('linger "last" completed');
    expect((await taskberth("tasks result last")).stdout).toBe('"saved"\n');
    expect((await taskberth("workers --json")).json).toEqual([]);

    dev.child.kill("SIGINT");
    expect(await dev.status).toBe(0);
    expect(dev.printed.stdout).toBe(`${JSON.stringify(ready)}\n`);
  },
);

describe("a module of activities", () => {
  it.each([
    ["named.mjs", "export const a = () => 1; export class Model {} export const limit = 3;"],
    ["default.mjs", "export default { one: 1, a() { return this.one; } };"],
    ["function.mjs", "export default function a() { return 1; }"],
    ["holder.mjs", "export const activities = { a: () => 1 };"],
    ["instance.mjs", "export default new (class { #one = 1; pool = {}; a() { return this.#one; } })();"],
    ["common.cjs", "module.exports = Object.fromEntries([['a', () => 1]]);"],
    ["compiled.cjs", "exports.__esModule = true; exports.default = { a: () => 1 };"],
  ])("gives the functions of %s", async (name, source) => {
    const activities = await loadActivities(scratchFile(name, source));
    expect(Object.keys(activities)).toEqual(["a"]);
    expect(activities.a()).toBe(1);
  });

  it("gives a batch activity, whose size the worker still checks", async () => {
    const source = `import { batch } from "${new URL("../../sdk/index.ts", import.meta.url).href}";
      export const double = batch({ size: 4 }, (items) => items.map(({ input }) => 2 * input));`;
    const activities = await loadActivities(scratchFile("batch.mjs", source));
    expect(await runActivity(activities.double, 21)).toBe(42);
    expect(() => new Worker({ queues: ["q"], concurrency: 3, activities })).toThrow(/size of 4, above/);
  });

  it("is refused where it has none, or throws as it loads", async () => {
    await expect(loadActivities(scratchFile("none.mjs", "export const a = 1;"))).rejects.toThrow(
      /exports no named function/,
    );
    await expect(loadActivities(scratchFile("bad.mjs", "throw new Error('No key.');"))).rejects.toThrow(
      /bad\.mjs could not be loaded: Error: No key/,
    );
  });
});
