import { readFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { invoked } from "../../infra/local/calls.ts";
import { Connection } from "../../sdk/connection/connection.ts";
import { commandLine, scratchFile, scratchFolder, told } from "../support/cli.ts";
import { type Deployment, startDeployment, until } from "../support/local.ts";
import { bytes, KIB, large, MIB } from "./payloads/scene.ts";

const EXACT = '{"9":2.0,"1":[1e3]}';
const IMAGE = Buffer.from(bytes(600 * KIB));

let local: Deployment;
let client: ReturnType<Deployment["client"]>;
let taskberth: ReturnType<typeof commandLine>;
let uploads = 0;
let areObjectsMissing = false;

beforeAll(async () => {
  local = await startDeployment({
    async intercept(call, next) {
      if (invoked(call) && String(call.input.Payload).includes('"objects.upload"')) uploads++;
      if (areObjectsMissing && call.action === "GetObject") await next({ ...call, action: "DeleteObject" });
      return next(call);
    },
  });
  client = local.client();
  taskberth = commandLine(local.endpoint);
  const activities = {
    echo: (input) => input,
    say: (input, ctx) => ctx.emit(input),
    ask: (_, ctx) => ctx.resumeValue ?? ctx.suspend(),
    needBytes: (input, ctx) => (input instanceof Uint8Array ? input.length : ctx.reject("No bytes.")),
    fork: (input, ctx) => ctx.fork([{ activity: "echo", input }], { join: { activity: "echo" } }),
  };
  await local.worker({ queues: ["q"], concurrency: 4, activities });
});
afterAll(() => local.stop());

const reaches = (id: string, state: string) => until(async () => (await client.task(id).describe()).state === state);
const inputOf = async (id: string) => (await taskberth(["tasks", "input", id, "--json"])).stdout;

/** Registers a worker that never polls. Unless `extras` says otherwise, it knows no packed payloads. */
async function otherWorker(queue: string, extras = {}) {
  const connection = new Connection({ endpoint: local.endpoint });
  const worker = queue.padEnd(16, "0");
  await connection.worker("register", { worker, queues: [queue], activities: ["echo"], concurrency: 1, ...extras });
  connection.close();
  return worker;
}

describe("JSON", () => {
  it("arrives and is printed as it was written, however it is given", async () => {
    const saved = `\ufeff// A comment.\r\n{ "9": 2.0,\r\n "1": [1e3,] }\r\n`;
    await taskberth(`submit idle echo ${EXACT} --id typed`);
    await taskberth("submit idle echo --json-file - --id piped", { stdin: saved });
    await taskberth("submit idle echo --file - --id-prefix line", { stdin: saved });
    await taskberth("submit idle echo --file - --as-tasks", { stdin: `{"id":"whole","input":${EXACT}}` });
    for (const id of ["typed", "piped", "line1", "whole"]) {
      expect(await inputOf(id)).toBe(`{"id":"${id}","input":${EXACT}}\n`);
    }
    expect((await taskberth("tasks describe typed")).stdout).toContain(EXACT);
    expect((await taskberth("tasks --queue idle --json")).stdout).toContain(`"input":${EXACT}`);
    expect((await taskberth(`schedule put exact @yearly -q q --activity echo --input ${EXACT}`)).stdout).toContain(
      EXACT,
    );
  });

  it("stays exact when it is large, and a description gives only its size", async () => {
    const json = `[2.0,"${large()}"]`;
    await taskberth("submit idle echo --id long --json-file -", { stdin: json });
    const { stdout } = await taskberth("tasks describe long");
    expect(stdout).toMatch(/Input +300 KiB; save it with npx taskberth tasks input long/);
    expect((await taskberth("tasks describe long --whole")).stdout.length).toBeLessThan(2000);
    expect((await taskberth("tasks describe long --whole --json")).stdout.includes(json)).toBe(true);
    const file = join(scratchFolder(), "input.json");
    await taskberth(["tasks", "input", "long", "--output", file]);
    expect(readFileSync(file, "utf8") === `${json}\n`).toBe(true);
  });
});

describe("bytes", () => {
  it("go from a file to a file, and never flood a terminal", async () => {
    const file = join(scratchFolder(), "out.bin");
    const flags = ["--id", "image", "--bytes-file", scratchFile("in.bin", IMAGE), "--output", file, "--json"];
    const { json } = await taskberth(["submit", "q", "echo", ...flags]);
    expect(json.output).toEqual({ file, format: "bytes", size: IMAGE.length });
    expect(readFileSync(file).equals(IMAGE)).toBe(true);
    expect(await taskberth("tasks result image", { tty: true })).toMatchObject({
      stdout: "",
      stderr: expect.stringContaining("too long for a terminal"),
    });
    expect(await taskberth(["tasks", "result", "image", "-o", join(file, "below")])).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("could not be saved"),
    });
  });

  it("may stand anywhere, and are printed as they are given", async () => {
    const json = '{"a":[{"$bytes":"AQI="}],"$$bytes":"mine"}';
    const { stdout } = await taskberth(`submit q echo ${json} --decode-bytes --id nested --wait --json`);
    expect(stdout).toContain(`"result":${json}`);
    expect(await client.task("nested").result()).toEqual({ a: [Uint8Array.of(1, 2)], $bytes: "mine" });
    expect((await taskberth("submit q echo --file - --decode-bytes --wait", { stdin: json })).stdout).toBe(`${json}\n`);
    await taskberth(`submit q say ${json} --decode-bytes --id said`);
    expect((await taskberth("tasks stream said")).stdout).toBe(`${json}\n`);
    await taskberth('submit q echo {"$bytes":"AQI="} --id plain');
    expect(await client.task("plain").result()).toEqual({ $bytes: "AQI=" });
  });

  it("can resume a task, retry one, and be the input of a schedule or a sequence", async () => {
    const piped = (line: string) => taskberth(`${line} --bytes-file - --json`, { stdin: IMAGE });
    const asked = await client.submit({ queue: "q", activity: "ask" });
    await piped(`tasks resume ${asked.id}`);
    expect(IMAGE.equals(await asked.result())).toBe(true);

    await client.submit({ id: "mended", queue: "q", activity: "needBytes" });
    await reaches("mended", "failed");
    await piped("tasks retry mended");
    await piped("schedule put photo @yearly -q q --activity needBytes");
    const run = await client.schedules.trigger("photo");
    const { taskIdPrefix } = await client.sequences.create({ name: "photos", queue: "q", activity: "needBytes" });
    await piped("sequence append photos");
    for (const id of ["mended", run.id, `${taskIdPrefix}1`]) {
      await reaches(id, "completed");
      expect(await client.task(id).result()).toBe(IMAGE.length);
    }
  });

  it("are refused past the limit before any upload", async () => {
    const file = scratchFile("huge.bin", "");
    truncateSync(file, 100 * MIB + 1);
    const before = uploads;
    expect(await taskberth(["submit", "q", "echo", "--bytes-file", file])).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("huge.bin is larger than the limit of 100 MiB"),
    });
    expect(uploads).toBe(before);
  });

  it("that are missing from the bucket fail the command, and why says what to do", async () => {
    await (await client.submit({ id: "sound", queue: "q", activity: "echo", input: IMAGE })).result();
    areObjectsMissing = true;
    try {
      const lost = { status: 1, json: { error: { code: "PAYLOAD_LOST" } } };
      expect(await taskberth("tasks result sound --json")).toMatchObject(lost);
      expect(await taskberth("submit q echo --id lost --bytes-file - -w --json", { stdin: IMAGE })).toMatchObject(lost);
      expect((await taskberth("why lost")).stdout).toContain("add --json-file or --bytes-file with a copy");
    } finally {
      areObjectsMissing = false;
    }
  });
});

describe("why a task with bytes waits", () => {
  const findingOn = async (id: string) => told((await taskberth(`why ${id} --json`)).json.findings[0]);

  it("is an old SDK, where only such workers serve it, and the hidden label is never shown", async () => {
    const worker = await otherWorker("old");
    for (const id of ["runs", "plain-waits"]) await client.submit({ id, queue: "old", activity: "echo" });
    await client.submit({ id: "bytes-wait", queue: "old", activity: "echo", input: bytes(1) });
    await until(async () => (await client.queues.describe("old")).unserved.length === 2);

    expect(await findingOn("plain-waits")).toMatchObject({ reason: "POLLERS_AT_CAPACITY" });
    const finding = await findingOn("bytes-wait");
    expect(finding).toMatchObject({ reason: "POLLERS_INCOMPATIBLE", text: expect.stringContaining("upgrade the SDK") });
    const { stdout } = await taskberth("why old");
    expect(stdout).toContain(`Upgrade the Taskberth SDK of "${worker}"`);
    expect(stdout).toContain("that needs an SDK that reads bytes and large payloads");
    for (const line of ["why old", "why bytes-wait", "status", "queue describe old", "tasks describe bytes-wait"]) {
      expect((await taskberth(line)).stdout).not.toContain("taskberth.payloads");
    }
  });

  it("is a lack of slots, where its worker is current", async () => {
    await otherWorker("current", { payloads: "packed" });
    for (const id of ["first", "second"])
      await client.submit({ id, queue: "current", activity: "echo", input: bytes(1) });
    await reaches("second", "parked");
    expect(await findingOn("second")).toMatchObject({
      reason: "POLLERS_AT_CAPACITY",
      text: expect.stringContaining('1 worker offers "echo"'),
    });
  });
});

describe("tasks delete", () => {
  const exists = (id: string) =>
    client
      .task(id)
      .describe()
      .then(Boolean, () => false);

  it("asks, and erases a job by its id, but not a child alone", async () => {
    await taskberth("submit q fork 1 --id forked --retention 2h --wait");
    expect((await taskberth("tasks describe forked")).stdout).toContain("retention 2h");
    const child = await until(async () =>
      (await taskberth("tasks --root forked --json")).json.find(({ childIndex }) => childIndex === 0),
    );
    expect(await taskberth(`tasks delete ${child.id} --yes`)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('"forked"'),
    });
    expect((await taskberth("tasks delete forked")).status).toBe(2);
    expect((await taskberth("tasks delete forked", { tty: true, stdin: "n\n" })).status).toBe(1);
    expect((await taskberth("tasks delete forked --yes --json")).json).toEqual({ deleted: 1, skipped: 0, pending: 0 });
    expect([await exists("forked"), await exists(child.id)]).toEqual([false, false]);
  });

  it("leaves unfinished jobs to a filter by tag, and counts those that wait for a cleanup", async () => {
    const job = { queue: "erased", activity: "echo", tags: { customer: "c-1" } };
    await (await client.submit({ ...job, id: "ended" })).cancel();
    await client.submit({ ...job, id: "open", cleanup: { activity: "undo" } });
    expect((await taskberth("tasks delete --yes")).status).toBe(2);
    expect((await taskberth("tasks delete -q erased --state parked --yes")).stderr).toContain("Cancel it first");
    expect((await taskberth("tasks delete -q erased")).stderr).toContain('Delete 1 job on "erased"?');
    expect(await exists("ended")).toBe(true);

    expect(await taskberth("tasks delete -q erased --yes")).toMatchObject({
      stdout: "1 job deleted.\n",
      stderr: expect.stringContaining("Left out: 1 unfinished job."),
    });
    expect([await exists("ended"), await exists("open")]).toEqual([false, true]);
    const { json } = await taskberth("tasks delete --tag customer=c-1 --yes --json");
    expect(json).toEqual({ deleted: 1, pending: 1, unfinished: 0 });
  });
});
