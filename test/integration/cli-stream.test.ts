import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { RESTART_NOTE } from "../../cli/output/chunks.ts";
import { commandLine } from "../support/cli.ts";
import { type Deployment, startDeployment, until } from "../support/local.ts";

let local: Deployment;
let client: ReturnType<Deployment["client"]>;
let taskberth: ReturnType<typeof commandLine>;

beforeAll(async () => {
  local = await startDeployment();
  client = local.client();
  taskberth = commandLine(local.endpoint);
  const activities = {
    async say(values, ctx) {
      for (const value of values) await ctx.emit(value);
    },
    async pause(_, ctx) {
      await ctx.emit(ctx.resumeValue ?? "Hello");
      if (ctx.resumeValue === undefined) return ctx.suspend();
    },
    async fail(_, ctx) {
      await ctx.emit(`try ${ctx.attempt}`);
      throw new Error("No luck.");
    },
  };
  await local.worker({ queues: ["model"], activities });
});
afterAll(() => local.stop());

const submit = (id, activity, input?) =>
  client.submit({ id, queue: "model", activity, input, retry: { maxAttempts: 2, initialDelay: 1 } });
const jsonLines = (text: string) => text.match(/.+/g).map((line) => JSON.parse(line));

describe("tasks stream", () => {
  it("prints chunks while the job goes on, and why and describe point to it", async () => {
    const task = await submit("live", "pause");
    const command = taskberth.start("tasks stream live");
    await until(() => command.printed.stdout === "Hello");
    expect((await taskberth("why live")).stdout).toContain("taskberth tasks stream live");
    expect((await taskberth("tasks describe live")).stdout).toContain("taskberth tasks stream live");
    expect(await taskberth("tasks stream live --timeout 1ms")).toMatchObject({ status: 3 });

    await task.resume(", world");
    expect(await command.ended).toMatchObject({ status: 0, stdout: "Hello, world\n" });
  });

  it("prints nothing for a task that emitted nothing, and nothing points to it", async () => {
    await submit("mute", "say", []);
    expect(await taskberth("tasks stream mute")).toMatchObject({ status: 0, stdout: "" });
    expect((await taskberth("why mute")).stdout).not.toContain("tasks stream");
    expect((await taskberth("tasks describe mute")).stdout).not.toContain("tasks stream");
  });

  it("keeps lines and tabs, escapes other controls, and gives other values a line each", async () => {
    const values = ["a\tb\r\n", "\x1b[2J\r\u202e", { step: "\x9b" }, 7, "end\n"];
    await submit("mixed", "say", values);
    const { stdout } = await taskberth("tasks stream mixed", { tty: true });
    expect(stdout).toBe('a\tb\n\\u001b[2J\\u000d\\u202e\n{"step":"\\u009b"}\n7\nend\n');

    const chunks = jsonLines((await taskberth("tasks stream mixed --json")).stdout);
    expect(chunks).toEqual(values.map((value) => ({ value, cursor: expect.any(String), restarted: false })));
    const rest = await taskberth(`tasks stream mixed --json --after ${chunks[2].cursor}`);
    expect(jsonLines(rest.stdout)).toEqual(chunks.slice(3));
  });

  it("shows a restart, and fails with the job's error after the last chunk", async () => {
    await submit("doomed", "fail");
    const { status, stdout, stderr } = await taskberth("tasks stream doomed");
    expect({ status, stdout }).toEqual({ status: 1, stdout: "try 1\ntry 2\n" });
    expect(stderr).toMatch(new RegExp(`${RESTART_NOTE}\n.*ACTIVITY_FAILED.*No luck`, "s"));
    expect(jsonLines((await taskberth("tasks stream doomed --json")).stdout)).toMatchObject([
      { value: "try 1", restarted: false },
      { value: "try 2", restarted: true },
      { error: { code: "ACTIVITY_FAILED" } },
    ]);
  });

  it.each([
    ["nobody", 1, "NOT_FOUND"],
    ["short --after start", 2, "must be the cursor of a chunk"],
    ["short --after 9-0", 2, 'has no chunk at the cursor "9-0"'],
  ])("refuses %s", async (line, status, message) => {
    await submit("short", "say", ["a"]);
    expect(await taskberth(`tasks stream ${line}`)).toMatchObject({ status, stderr: expect.stringContaining(message) });
  });
});
