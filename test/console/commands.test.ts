import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { expect, it, onTestFinished } from "vitest";
import { scratchFolder } from "../support/cli.ts";
import { openConsole } from "./open-console.ts";

/** A shell in a project that has the command where npm installs it, and not on the path. */
function projectShell(files = {}) {
  const cwd = scratchFolder({ "package.json": "{}", ...files });
  const bin = join(cwd, "node_modules/.bin");
  const main = fileURLToPath(new URL("../../cli/main.ts", import.meta.url));
  const script = `#!/bin/sh\nexec "${process.execPath}" --import "${import.meta.resolve("tsx")}" "${main}" "$@"\n`;
  mkdirSync(bin, { recursive: true });
  writeFileSync(join(bin, "taskberth"), script, { mode: 0o755 });
  const env = {
    PATH: process.env.PATH,
    HOME: cwd,
    npm_config_offline: "true",
    npm_config_update_notifier: "false",
    // A command that failed to name its endpoint must not reach AWS.
    AWS_ENDPOINT_URL: "http://127.0.0.1:9",
    AWS_ACCESS_KEY_ID: "test",
    AWS_SECRET_ACCESS_KEY: "test",
    AWS_REGION: "us-east-1",
    AWS_EC2_METADATA_DISABLED: "true",
  };

  function start(command) {
    const shell = spawn("sh", ["-c", command], { cwd, env, detached: true });
    onTestFinished(() => void (shell.exitCode === null && process.kill(-shell.pid, "SIGKILL")));
    return shell;
  }
  async function run(command) {
    const shell = start(command);
    const [stdout, stderr, [status]] = await Promise.all([text(shell.stdout), text(shell.stderr), once(shell, "exit")]);
    expect(status, `${command}\n${stderr}`).toBe(0);
    return stdout;
  }
  return { start, run };
}

const commandAfter = (page, advice) =>
  page.getByRole("listitem").filter({ hasText: advice }).locator("code").innerText();

it("takes a newcomer to a first result with commands pasted as they are, and keeps the steps until then", async () => {
  const { page, client, sees, go } = await openConsole({ config: { queues: [{ name: "render" }] } });
  const shell = projectShell();
  await shell.run(await commandAfter(page, "Write an activity"));
  shell.start(await commandAfter(page, "Start a worker"));
  await sees("leave it running (done)");
  expect(await shell.run(await commandAfter(page, "submit a task"))).toContain("Hello, Ada");
  await page.getByText("Start a worker, and give it a task.").waitFor({ state: "detached" });

  await go("Schedules");
  await shell.run(await commandAfter(page, "make a schedule"));
  expect(await (await client.schedules.trigger("morning")).result()).toBe("Hello, world");
  await go("Sequences");
  await shell.run(await commandAfter(page, "make a sequence"));
  await sees("caught up");
});

it("raises each kind of limit by the command that it offers, and keeps the other limits", async () => {
  const config = { queues: [{ name: "vendor", rateLimit: { perSecond: 0, burst: 3 } }] };
  const { page, client, worker, visit, submitUntil } = await openConsole({ config });
  const shell = projectShell();
  await worker({ queues: ["vendor", "mail"], activities: { hold: (_, { signal }) => once(signal, "abort") } });
  await submitUntil("parked", { id: "limited", queue: "vendor", activity: "hold" });
  await visit("task?id=limited");
  await shell.run(await commandAfter(page, "for example to 1/s"));
  expect((await client.queues.describe("vendor")).rateLimit).toMatchObject({ perSecond: 1, burst: 3 });

  const grouped = { queue: "mail", activity: "hold", group: { key: "tenant-7", concurrency: 1 } };
  await submitUntil("running", grouped);
  await submitUntil("parked", grouped);
  await visit("group?name=tenant-7");
  await shell.run(await commandAfter(page, "for example to 2,"));
  expect((await client.groups.describe("tenant-7")).concurrency).toBe(2);
});

it("starts a worker by the command that why prints, in a shell that lacks the endpoint's variable", async () => {
  const { local, submitUntil } = await openConsole();
  const shell = projectShell({ "activities.mjs": 'export const resize = () => "small";' });
  const task = await submitUntil("parked", { queue: "render", activity: "resize" });
  const said = await shell.run(`TASKBERTH_ENDPOINT=${local.endpoint} npx taskberth why render`);
  const command = said.split("\n").find((line) => line.includes("taskberth work"));
  expect(command).toContain(`--endpoint ${local.endpoint}`);
  shell.start(command);
  expect(await task.result()).toBe("small");
});
