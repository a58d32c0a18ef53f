import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { describe, expect, it, onTestFinished } from "vitest";
import { offline } from "../../deploy/programs.ts";
import { deployLocally, until } from "../../support/local.ts";
import { job } from "../../support/stage.ts";
import { collect, failure } from "./stage.ts";

const WORKER = "test/fixtures/sdk/worker-process.ts";

function launch(args: string[], env: object) {
  const child = spawn(process.execPath, args, { env: { ...offline(), ...env }, stdio: ["ignore", "pipe", "ignore"] });
  const exited = once(child, "close").then(([status]) => status);
  let output = "";
  child.stdout.on("data", (text) => {
    output += text;
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  return { child, exited, output: () => output, prints: (line: string) => until(() => output.includes(line)) };
}

const launchWorker = (env: object) => launch(["--import", "tsx", WORKER], env);

function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), "taskberth-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Stands before an endpoint, and notes the access key that signed each invoke. */
async function tap(endpoint: string) {
  const keys: string[] = [];
  const server = createServer((incoming, outgoing) => {
    if (incoming.url.includes("invocations")) keys.push(/Credential=(\w+)/.exec(incoming.headers.authorization)[1]);
    const headers = { ...incoming.headers, host: new URL(endpoint).host };
    const onward = request(endpoint + incoming.url, { method: incoming.method, headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
    );
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, keys };
}

describe("a worker's process", () => {
  it("keeps its lease, with a custom provider's credentials, while a handler blocks the event loop", async () => {
    const local = await deployLocally({ config: { workerLease: "3s" } });
    const { url, keys } = await tap(local.endpoint);
    const worker = launchWorker({ AWS_ENDPOINT_URL: url, PROVIDED_KEY: "provided" });
    await worker.prints("registered");
    const release = join(scratch(), "release");
    const task = await local.client().submit(job({ activity: "block", input: release }));
    await worker.prints("started");

    const client = local.client();
    const lastSeen = async () => Date.parse((await collect(client.workers.list()))[0].lastSeenAt);
    const blockedAt = Date.now();
    await until(async () => (await lastSeen()) > blockedAt + 4000);
    writeFileSync(release, "");
    expect(await task.result()).toBe(1);
    expect(new Set(keys)).toEqual(new Set(["provided"]));
    expect(local.events("WorkerExpired")).toEqual([]);
  });

  it("begins its grace at one signal and ends it at a second, hands back, and exits by itself", async () => {
    const local = await deployLocally();
    const client = local.client();
    const worker = launchWorker({ TASKBERTH_ENDPOINT: local.endpoint });
    const task = await client.submit(job({ activity: "hold" }));
    await worker.prints("started");
    worker.child.kill("SIGTERM");
    await until(async () => (await collect(client.workers.list()))[0].status === "stopping");
    expect(await task.describe()).toMatchObject({ state: "running" });
    worker.child.kill("SIGINT");
    expect(await worker.exited).toBe(0);
    expect(await task.describe()).toMatchObject({ state: "parked", attempt: 1, workerLosses: 0 });
  });

  it("that a handler exits ends the task as WORKER_LOST", async () => {
    const local = await deployLocally({ config: { workerLease: "2s" } });
    const task = await local.client().submit(job({ activity: "exit", maxWorkerLosses: 1 }));
    expect(await launchWorker({ TASKBERTH_ENDPOINT: local.endpoint }).exited).toBe(1);
    expect((await failure(task.result())).code).toBe("WORKER_LOST");
  });

  it("says so when a bundler has left its heartbeat thread behind, and works all the same", async () => {
    const local = await deployLocally();
    const outfile = join(scratch(), "worker.mjs");
    const js = 'import { createRequire as made } from "node:module"; const require = made(import.meta.url);';
    buildSync({ entryPoints: [WORKER], bundle: true, platform: "node", format: "esm", banner: { js }, outfile });
    const worker = launch([outfile], { TASKBERTH_ENDPOINT: local.endpoint });
    await worker.prints("error NO_HEARTBEAT_THREAD");
    expect(await (await local.client().submit(job())).result()).toEqual({ n: 1 });
  });
});

it("the quickstart runs to its end and exits by itself", async () => {
  const example = launch(["--import", "tsx", "examples/quickstart.ts"], {});
  expect(await example.exited).toBe(0);
  expect(example.output()).toBe("parked: NO_LIVE_POLLERS\nresult: Hello, Ada!\n");
});
