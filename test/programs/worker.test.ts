import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { build, buildSync } from "esbuild";
import { describe, expect, it, onTestFinished } from "vitest";
import { bundleHeartbeatThread } from "../../scripts/heartbeat-thread.ts";
import { startProxy } from "../integration/sdk/proxy.ts";
import { collect, failure } from "../integration/sdk/stage.ts";
import { deployLocally, until } from "../support/local.ts";
import { job } from "../support/stage.ts";
import { launch } from "./launch.ts";

const WORKER = "test/fixtures/sdk/worker-process.ts";

const launchWorker = (env: object) => launch(["--import", "tsx", WORKER], env);

function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), "taskberth-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Stands before an endpoint, notes each invoke's arguments and the key that signed it, and may refuse some. */
async function tap(endpoint: string, refuses = (_args): unknown => false) {
  const keys: string[] = [];
  const invokes = [];
  const server = createServer(async (incoming, outgoing) => {
    const body = await buffer(incoming);
    if (incoming.url.includes("invocations")) {
      keys.push(/Credential=(\w+)/.exec(incoming.headers.authorization)[1]);
      invokes.push(JSON.parse(String(body)).args);
      if (refuses(invokes.at(-1))) return void outgoing.writeHead(503).end();
    }
    const headers = { ...incoming.headers, host: new URL(endpoint).host };
    const onward = request(endpoint + incoming.url, { method: incoming.method, headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)),
    );
    onward.on("error", () => outgoing.destroy()).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, keys, invokes };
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

  it("names unsent runs from its standby thread too, until the main thread has stayed blocked for a lease", async () => {
    const local = await deployLocally({ config: { workerLease: "3s" } });
    // Only the main thread's reports have a list of outcomes.
    const { url, invokes } = await tap(local.endpoint, (args) => args.outcomes);
    const lastBeat = () => invokes.findLast((args) => args.heartbeat && !args.outcomes)?.heartbeat;
    launchWorker({ TASKBERTH_ENDPOINT: url, SLOTS: 2 });
    await local.client().submit(job());
    const [token] = await until(() => lastBeat()?.unsent);

    await local.client().submit(job({ activity: "block", input: join(scratch(), "release") }));
    await until(() => lastBeat().holding.length === 2 && !lastBeat().unsent);
    expect(lastBeat().holding).toContain(token);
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

  it("hands back a task whose child process was killed by the signal to its group", async () => {
    const local = await deployLocally();
    const worker = launchWorker({ TASKBERTH_ENDPOINT: local.endpoint });
    const task = await local.client().submit(job({ activity: "child", retry: { maxAttempts: 1 } }));
    await worker.prints("child");
    worker.signalGroup("SIGTERM");
    expect(await worker.exited).toBe(0);
    expect(await task.describe()).toMatchObject({ state: "parked", attempt: 1, workerLosses: 0 });
  });

  it.runIf(process.platform === "linux")(
    "stops gracefully when a signal ends the shell of its npm script",
    async () => {
      const local = await deployLocally();
      const script = `"${process.execPath}" --import tsx ${WORKER} && true`;
      const shell = launch(
        ["-c", script],
        { TASKBERTH_ENDPOINT: local.endpoint, npm_lifecycle_script: script },
        { program: "sh" },
      );
      await shell.prints("registered");
      shell.child.kill("SIGTERM");
      await shell.exited;
      expect(shell.output()).toContain("stopped");
      expect(await collect(local.client().workers.list())).toEqual([]);
    },
  );

  it.each(["forgetAndGoOn", "forgetAndReturn"])(
    "that %s brings down gives that task the error, and hands its neighbour back",
    async (activity) => {
      const local = await deployLocally();
      const client = local.client();
      const worker = launchWorker({ TASKBERTH_ENDPOINT: local.endpoint, SLOTS: 2 });
      const neighbour = await client.submit(job({ activity: "hold" }));
      await worker.prints("started");
      const guilty = await client.submit(job({ activity, retry: { maxAttempts: 1 } }));
      expect(await worker.exited).toBe(1);
      expect(worker.output()).not.toContain("stopped");
      expect(worker.errors()).toMatch(/^Error: upstream said 429/m);
      expect(await guilty.describe()).toMatchObject({ state: "failed", error: { message: "upstream said 429" } });
      expect(await neighbour.describe()).toMatchObject({ state: "parked", attempt: 1, workerLosses: 0 });
    },
  );

  it("hands nothing back for an error that no run answers for, so that its cause counts a lost worker", async () => {
    const local = await deployLocally();
    const task = await local.client().submit(job({ activity: "throwInListener" }));
    const worker = launchWorker({ TASKBERTH_ENDPOINT: local.endpoint });
    expect(await worker.exited).toBe(1);
    expect(worker.errors()).toMatch(/^Error: bad row/m);
    expect(await task.describe()).toMatchObject({ state: "running", run: 1 });
  });

  it("leaves uncaught errors to an application that listens, ignores the wall clock, and warns of nothing", async () => {
    const local = await deployLocally();
    const run = async (activity) =>
      (await local.client().submit(job({ activity, timeout: "1m", retry: { maxAttempts: 1 } }))).result();
    const worker = launchWorker({
      TASKBERTH_ENDPOINT: local.endpoint,
      SURVIVE: "yes",
      AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: undefined,
    });
    await run("forgetAndReturn");
    await worker.prints("survived");
    await run("fanOut");
    expect(await run("stepClock")).toBe("in time");
    worker.child.kill("SIGTERM");
    expect(await worker.exited).toBe(0);
    expect(worker.errors()).toBe("");
  });

  it("bundled as one ES module starts, and its heartbeat thread keeps the lease through a proxy", async () => {
    const local = await deployLocally({ config: { workerLease: "3s" } });
    const proxy = await startProxy(local.endpoint);
    const folder = scratch();
    const outfile = join(folder, "worker.mjs");
    const { code } = await bundleHeartbeatThread();
    const asBuilt = {
      name: "as built",
      setup: ({ onLoad }) => onLoad({ filter: /thread-code/ }, () => ({ contents: code })),
    };
    await build({ entryPoints: [WORKER], bundle: true, platform: "node", format: "esm", plugins: [asBuilt], outfile });

    // Nothing listens at this endpoint, so only the proxy can take a request to the runtime.
    const worker = launch([outfile], { TASKBERTH_ENDPOINT: "http://127.0.0.1:9", TASKBERTH_PROXY: proxy.url });
    const client = local.client();
    const release = join(folder, "release");
    const task = await client.submit(job({ activity: "block", input: release }));
    await worker.prints("started");
    const blockedAt = Date.now();
    await until(async () => Date.parse((await collect(client.workers.list()))[0].lastSeenAt) > blockedAt + 1000);
    writeFileSync(release, "");
    expect(await task.result()).toBe(1);
    expect(worker.errors()).not.toMatch(/Warning|NO_HEARTBEAT_THREAD/);
  });

  it("that a handler exits ends the task as WORKER_LOST", async () => {
    const local = await deployLocally({ config: { workerLease: "2s" } });
    const task = await local.client().submit(job({ activity: "exit", maxWorkerLosses: 1 }));
    expect(await launchWorker({ TASKBERTH_ENDPOINT: local.endpoint }).exited).toBe(1);
    expect((await failure(task.result())).code).toBe("WORKER_LOST");
  });

  it("says so when its heartbeat thread cannot start, and works all the same", async () => {
    const local = await deployLocally();
    const outfile = join(scratch(), "worker.mjs");
    // The source, unlike the package, leaves the thread in a file of its own.
    buildSync({ entryPoints: [WORKER], bundle: true, platform: "node", format: "esm", outfile });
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
