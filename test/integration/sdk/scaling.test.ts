import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setImmediate } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { ScaleInProtection } from "../../../sdk/worker/scale-in-protection.ts";
import { HOUR, MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import { deployLocally, until } from "../../support/local.ts";
import { expectTask, job, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure, heard, isOp, never } from "./stage.ts";

const protect = (ExpiresInMinutes: number) => ({ ProtectionEnabled: true, ExpiresInMinutes });
const RELEASE = { ProtectionEnabled: false };
const BLOCKED = [200, JSON.stringify({ failure: { Arn: "task", Detail: null, Reason: "DEPLOYMENT_BLOCKED" } })];

/** Stands in for the ECS container agent. It gives the `answers` in turn, and then grants every request. */
async function startAgent(...answers: unknown[]) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const body = await json(request);
    const isKnown = request.method === "PUT" && request.url === "/api/task-protection/v1/state";
    if (isKnown) requests.push(body);
    const granted = JSON.stringify({ protection: { ProtectionEnabled: body.ProtectionEnabled, TaskArn: "task" } });
    const [status, text] = isKnown ? ((await answers.shift()) ?? [200, granted]) : [404, ""];
    response.writeHead(status).end(text);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { uri: `http://127.0.0.1:${server.address().port}/api`, requests };
}

/** A protection on a clock that moves only by `pass`, which also waits for the requests that fall due. */
async function protectionWith(...answers: unknown[]) {
  const { uri, requests } = await startAgent(...answers);
  let now = 0;
  const timers = new Set<{ at: number; wake(): void }>();
  const sleep = (ms: number, signal: AbortSignal) =>
    new Promise<void>((resolve) => {
      const timer = { at: now + ms, wake: () => resolve(void timers.delete(timer)) };
      timers.add(timer);
      signal.addEventListener("abort", timer.wake);
    });
  const protection = new ScaleInProtection(uri, { now: () => now, sleep }, () => 0);
  const troubles = [];
  return {
    ...{ protection, requests, troubles, timers },
    hold: (timeoutMs = HOUR) => protection.hold(timeoutMs, (error) => troubles.push(error)),
    async pass(ms: number) {
      await protection.settled();
      now += ms;
      for (const timer of timers) if (timer.at <= now) timer.wake();
      await setImmediate();
      await protection.settled();
    },
  };
}

describe("protection from scale-in", () => {
  it("covers the attempt's timeout, is renewed while it runs, and is released once idle", async () => {
    const { hold, pass, requests, timers } = await protectionWith();
    const done = hold();
    await pass(10 * MINUTE - 1);
    expect(requests).toEqual([protect(80)]);
    await pass(1);
    expect(requests).toEqual([protect(80), protect(80)]);
    done();
    await pass(5 * SECOND);
    expect(requests.slice(2)).toEqual([RELEASE]);
    expect(timers.size).toBe(0);
  });

  it("takes one request for a stream of short tasks", async () => {
    const { hold, pass, requests } = await protectionWith();
    for (let task = 0; task < 50; task++) {
      hold()();
      await pass(4 * SECOND);
    }
    expect(requests).toEqual([protect(80)]);
  });

  it("is lengthened at once for a longer attempt, up to what ECS grants, and lasts until the last has ended", async () => {
    const { hold, pass, requests } = await protectionWith();
    hold(MINUTE);
    const longDone = hold(100 * HOUR);
    await pass(0);
    longDone();
    await pass(10 * MINUTE);
    expect(requests).toEqual([protect(21), protect(2880), protect(21)]);
  });

  it("is asked for again only after a slow release has been answered", async () => {
    let answer: () => void;
    const slow = new Promise<void>((resolve) => {
      answer = resolve;
    });
    const { hold, pass, requests } = await protectionWith(undefined, slow);
    hold()();
    const passed = pass(5 * SECOND);
    await until(() => requests.length === 2);
    hold();
    answer();
    await passed;
    expect(requests).toEqual([protect(80), RELEASE, protect(80)]);
  });

  it.each([
    [BLOCKED, /DEPLOYMENT_BLOCKED/],
    [[400, '{"error":{"Code":"ThrottlingException","Message":"Rate exceeded"}}'], /ThrottlingException: Rate exceeded/],
    [[404, "not found"], /no usable answer from the agent/],
    [[200, "{}"], /gave no reason/],
  ])("reports the answer %j, and asks again with backoff", async (refusal, message) => {
    const { hold, pass, requests, troubles } = await protectionWith(refusal, refusal);
    hold();
    await pass(SECOND);
    await pass(SECOND);
    expect(requests).toHaveLength(2);
    await pass(SECOND);
    await pass(MINUTE);
    expect(requests).toHaveLength(3);
    const reported = { code: "SCALE_IN_PROTECTION_FAILED", message: expect.stringMatching(message) };
    expect(troubles).toMatchObject([reported, reported]);
  });

  it("tells of a surplus from a DEPLOYMENT_BLOCKED until it is granted, or until that is old news", async () => {
    const throttled = [400, '{"error":{"Code":"ThrottlingException"}}'];
    const { protection, hold, pass } = await protectionWith(throttled, BLOCKED, undefined, BLOCKED);
    protection.fleet = "renderers";
    const done = hold();
    const surplusAfter = (ms: number) => pass(ms).then(() => protection.hasSurplus);
    expect(await surplusAfter(0)).toBe(false);
    expect(await surplusAfter(SECOND)).toBe(true);
    expect(await surplusAfter(2 * SECOND)).toBe(false);
    expect(await surplusAfter(10 * MINUTE)).toBe(true);
    done();
    expect(await surplusAfter(MINUTE)).toBe(true);
    expect(await surplusAfter(2 * MINUTE)).toBe(false);
  });

  it("retries a release that fails, but not once the worker has stopped", async () => {
    const { protection, hold, pass, requests, timers } = await protectionWith(undefined, BLOCKED, BLOCKED, BLOCKED);
    hold()();
    await pass(5 * SECOND);
    await pass(SECOND);
    await protection.leave();
    expect(requests).toEqual([protect(80), RELEASE, RELEASE, RELEASE]);
    expect(timers.size).toBe(0);
  });
});

describe("a worker in an ECS task", () => {
  async function workerOn(agent, variable: string | undefined, activities) {
    vi.stubEnv("ECS_AGENT_URI", agent.uri);
    vi.stubEnv("TASKBERTH_ECS_PROTECTION", variable);
    onTestFinished(() => void vi.unstubAllEnvs());
    const deployment = await deployLocally();
    const newWorker = () => deployment.worker({ queues: ["q"], activities });
    return { client: deployment.client(), worker: await newWorker(), newWorker };
  }

  it("stays protected while any worker of the process is busy, and is released at the last stop", async () => {
    const agent = await startAgent();
    const { client, worker, newWorker } = await workerOn(agent, "true", { echo: never });
    const runs = heard(worker, "started");
    await client.submit(job({ timeout: "3h" }));
    await until(() => runs.length > 0 && agent.requests.length > 0);
    await (await newWorker()).stop();
    expect(agent.requests).toEqual([protect(200)]);
    await worker.stop({ grace: 0 });
    await until(() => agent.requests.length > 1);
    expect(agent.requests).toEqual([protect(200), RELEASE]);
  });

  it("works on when the agent is slow, and reports its refusal", async () => {
    let refuse: () => void;
    const agent = await startAgent(
      new Promise((resolve) => {
        refuse = () => resolve(BLOCKED);
      }),
    );
    const { client, worker } = await workerOn(agent, "true", { echo: (input) => input });
    const errors = heard(worker, "error");
    expect(await (await client.submit(job())).result()).toEqual({ n: 1 });
    refuse();
    await until(() => errors.some(({ code }) => code === "SCALE_IN_PROTECTION_FAILED"));
    expect(worker.health().ok).toBe(true);
  });

  it("that is refused has the oldest of its fleet rest, which finishes its task and lets go", async () => {
    const [oldAgent, newAgent] = [await startAgent(), await startAgent(...Array(100).fill(BLOCKED))];
    const local = await deployLocally({ config: { workerLease: "6s" } });
    const client = local.client();
    const finish = [];
    const echo = () => new Promise((resolve) => finish.push(resolve));
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv("TASKBERTH_ECS_PROTECTION", "true");
    vi.stubEnv("TASKBERTH_ECS_FLEET", "renderers");
    const busyWorkerOn = async ({ uri }) => {
      vi.stubEnv("ECS_AGENT_URI", uri);
      const worker = await local.worker({ queues: ["q"], concurrency: 1, activities: { echo } });
      const runs = heard(worker, "started");
      await client.submit(job());
      await until(() => runs.length > 0);
      return worker;
    };
    const old = await busyWorkerOn(oldAgent);
    await busyWorkerOn(newAgent);
    const waiting = await client.submit(job());

    await until(async () => {
      await local.tick();
      const { workers } = await client.queues.describe("q");
      return workers.find(({ id }) => id === old.id).status === "resting";
    });
    finish[0]();
    await until(() => oldAgent.requests.length === 2);
    expect(oldAgent.requests[1]).toEqual(RELEASE);
    await expectTask(waiting, { state: "parked" });
  });

  it("leaves the agent alone on a service that scaleFleet does not scale", async () => {
    const agent = await startAgent();
    const { client, worker } = await workerOn(agent, undefined, { echo: (input) => input });
    await (await client.submit(job())).result();
    await worker.stop();
    expect(agent.requests).toEqual([]);
  });
});

describe("exitWhenIdle", () => {
  const newWorker = (world, echo) => world.newWorker({ queues: ["q"], concurrency: 1, activities: { echo } });

  it("stops a worker that long after its last task, and never during one", () =>
    simulate({}, async (world) => {
      const worker = newWorker(world, () => world.sleep("10m"));
      const running = worker.run({ exitWhenIdle: "5m" });
      await world.sleep("4m");
      const task = await world.client().submit(job());
      await task.result();
      await world.sleep("4m");
      expect(worker.health().ok).toBe(true);
      await world.sleep("61s");
      expect(worker.health().problems).toMatchObject([{ code: "WORKER_STOPPING" }]);
      await running;
      await expectTask(task, { state: "completed", run: 1 });
    }));

  it("starts no task that was already on its way, and hands it back with no attempt used", () =>
    simulate({}, async (world) => {
      const worker = newWorker(world, () => "the leaver");
      const running = worker.run({ exitWhenIdle: "5m" });
      await world.sleep("299s");
      // The control plane goes on taking the worker for a live one, while the task is sent and delivered.
      const mend = world.intercept((call) =>
        isOp(call, "report") || isOp(call, "deregister") ? { stallMs: 3000 } : undefined,
      );
      await world.until(() => !worker.health().ok);
      const task = await world.client().submit(job());
      await expectTask(task, { state: "running", worker: worker.id });
      await running;
      mend();
      await newWorker(world, () => "the next").start();
      expect(await task.result()).toBe("the next");
      await expectTask(task, { attempt: 1, workerLosses: 0 });
      expect(world.runs).toHaveLength(1);
    }));

  it("counts a handler that ignores its signal as work", () =>
    simulate({}, async (world) => {
      const worker = newWorker(world, () => world.sleep("10m"));
      const running = worker.run({ exitWhenIdle: "1m" });
      const task = await world.client().submit(job());
      await started(world);
      await task.cancel();
      await world.sleep("9m");
      expect(worker.health().ok).toBe(true);
      await running;
    }));

  it("must be a duration of a second or more", () =>
    simulate({}, async (world) => {
      const { message } = await failure(newWorker(world, () => 1).run({ exitWhenIdle: 0 }));
      expect(message).toMatch(/exitWhenIdle must be a duration from 1s/);
    }));
});
