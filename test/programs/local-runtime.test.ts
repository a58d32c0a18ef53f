import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { SQS } from "@aws-sdk/client-sqs";
import { beforeAll, expect, it, onTestFinished } from "vitest";
import { startLocal } from "../../infra/local/index.ts";
import { awsSettings } from "../../sdk/connection/target.ts";
import { Client } from "../../sdk/index.ts";
import { scratchFolder } from "../support/cli.ts";
import { until } from "../support/local.ts";
import { launch } from "../support/processes.ts";

function start(file, settings) {
  const program = launch(new URL(`../support/${file}`, import.meta.url), settings);
  onTestFinished(() => program.kill());
  return program;
}

const node = (...args) => promisify(execFile)(process.execPath, ["--import", "tsx", ...args], { timeout: 100_000 });

let demo: ReturnType<typeof node>;

// The demo mostly waits, so it runs beside the other tests.
beforeAll(() => {
  demo = node("examples/demo/main.ts");
  demo.catch(() => {});
});

it("finishes every accepted task after SIGKILL and a restart, with the same worker", async () => {
  const folder = scratchFolder();
  const runsFile = join(folder, "runs.jsonl");
  const settings = { dataDir: join(folder, "data"), config: { workerLease: "4s" } };
  const first = start("runtime-process.ts", settings);
  const endpoint = await first.ready;
  const worker = start("worker-process.ts", { endpoint, queues: ["q"], concurrency: 2, runsFile });
  await expect(startLocal({ dataDir: settings.dataDir })).rejects.toThrow("is in use by another local runtime");
  await worker.ready;
  const client = new Client({ endpoint });
  onTestFinished(() => client.close());

  const job = { queue: "q", activity: "job", input: { takesMs: 300 } };
  const requests = Array.from({ length: 8 }, (_, index) => ({
    ...job,
    id: `t${index}`,
    delay: index < 2 ? "2s" : undefined,
  }));
  const sqs = new SQS(awsSettings({ deployment: "taskberth", endpoint }, {}));
  const { QueueUrl } = await sqs.getQueueUrl({ QueueName: "taskberth-intake" });
  expect((await client.submitMany(requests)).every(({ ok }) => ok)).toBe(true);
  await until(() => existsSync(runsFile));
  await sqs.sendMessage({ QueueUrl, MessageBody: JSON.stringify({ ...job, id: "by-intake" }), DelaySeconds: 2 });
  await first.kill("SIGKILL");

  await start("runtime-process.ts", { ...settings, port: Number(new URL(endpoint).port) }).ready;
  await until(() => client.task("by-intake").describe());
  const ids = [...requests.map(({ id }) => id), "by-intake"];
  const results = await Promise.all(ids.map((id) => client.task(id).result()));
  expect(results).toMatchObject(ids.map((taskId) => ({ taskId, pid: worker.child.pid })));
  const runs = readFileSync(runsFile, "utf8").trimEnd().split("\n");
  expect(new Set(runs).size).toBe(runs.length);
});

it("is silent by default, and leaves nothing alive after stop", async () => {
  const script = `
    import { startLocal } from "./infra/local/index.ts";
    import { Client } from "./sdk/index.ts";
    const local = await startLocal();
    const client = new Client({ endpoint: local.endpoint });
    await client.submit({ queue: "q", activity: "parked" });
    await client.submit({ queue: "q", activity: "delayed", delay: "5s" });
    await client.close();
    await local.stop();
    setTimeout(() => {
      console.log("Still alive:", process.getActiveResourcesInfo());
      process.exit(1);
    }, 5000).unref();`;
  expect(await node("--input-type=module", "-e", script)).toEqual({ stdout: "", stderr: "" });
});

it("gives onLog the log entries of its level, and no metrics", async () => {
  const entries = [];
  const local = await startLocal({ logLevel: "WARN", onLog: (line) => entries.push(JSON.parse(line)) });
  onTestFinished(local.stop);
  const client = new Client({ endpoint: local.endpoint });
  onTestFinished(() => client.close());
  await client.submit({ queue: "q", activity: "a" });
  await until(() => JSON.stringify(entries).includes("NO_LIVE_POLLERS"));
  expect(new Set(entries.map(({ level }) => level))).toEqual(new Set(["WARN"]));
});

it.each([
  [{ config: { workerLease: "1s" } }, "workerLease must be a duration from 2s"],
  [{ port: 70_000 }, "port must be a whole number from 0 to 65535"],
  [{ datadir: "x" }, 'the nearest is "dataDir"'],
])("refuses %j", async (options, message) => {
  await expect(startLocal(options)).rejects.toThrow(message);
});

it("tells the whole story in the demo", async () => {
  const { stdout, stderr } = await demo;
  const story =
    /NO_LIVE_POLLERS.*POLLERS_INCOMPATIBLE.*intro.mp4, finished by worker-b.*finale.mp4, finished by worker-c.*Workers lost: 1. Attempts used: 1.*DispatchParked.*WorkerExpired/s;
  expect(stdout).toMatch(story);
  expect(stderr).toBe("");
});
