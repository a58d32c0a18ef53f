import { describe, expect, it } from "vitest";
import { expectTask, job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure } from "./stage.ts";

const codes = (worker) => worker.health().problems.map(({ code }) => code);

describe("a worker's health", () => {
  it("is good from its start until its stop, busy or idle", () =>
    simulate({}, async (world) => {
      const worker = world.newWorker({ queues: ["q"], concurrency: 1, activities: { echo: () => world.sleep("2m") } });
      expect(worker.health()).toMatchObject({ ok: false, problems: [{ code: "NOT_REGISTERED" }] });
      await worker.start();
      await world.client().submit(job());
      for (let second = 0; second < 240; second++) {
        expect(worker.health()).toEqual({ ok: true, problems: [] });
        await world.sleep("1s");
      }
      await worker.stop();
      expect(codes(worker)).toEqual(["WORKER_STOPPING"]);
    }));

  it.each([
    ["sqs", "fail", "CANNOT_POLL"],
    ["sqs", { stallMs: 3_600_000 }, "CANNOT_POLL"],
    ["lambda", "fail", "CANNOT_HEARTBEAT"],
  ])("is bad while it is cut off from %s by %j, and good again afterwards", (service, fault, code) =>
    simulate({}, async (world) => {
      const worker = await serve(world);
      const mend = world.intercept((call) => (call.role === "worker" && call.service === service ? fault : undefined));
      await world.until(() => !worker.health().ok, { within: "1m" });
      expect(codes(worker)).toEqual([code]);
      mend();
      await world.until(() => worker.health().ok, { within: "30s" });
    }),
  );

  it("is bad once it has been expired, until it has registered again", () =>
    simulate({}, async (world) => {
      const worker = await serve(world);
      worker.freeze();
      await world.sleep("3m");
      const mend = world.intercept((call) => (call.request.op === "register" ? "fail" : undefined));
      worker.thaw();
      await world.sleep("10s");
      expect(codes(worker)).toEqual(["NOT_REGISTERED"]);
      mend();
      await world.until(() => worker.health().ok);
    }));
});

describe("a throw while the worker is stopping", () => {
  it("hands a task back and is logged, but answers a call", () =>
    simulate({}, async (world) => {
      const echo = (_input, ctx) =>
        world.sleep("1h", ctx.stopping).then(() => Promise.reject(new Error("pool closed")));
      const worker = await serve(world, { echo }, { concurrency: 2 });
      const task = await world.client().submit(job({ retry: { maxAttempts: 1 } }));
      const called = failure(world.client().call(job()));
      await started(world, 2);
      await worker.stop();
      await expectTask(task, { state: "parked", attempt: 1 });
      expect(world.workerLogs).toContainEqual(
        expect.objectContaining({ taskId: task.id, error: expect.objectContaining({ message: "pool closed" }) }),
      );
      expect(await called).toMatchObject({ code: "ACTIVITY_FAILED", message: "pool closed" });
    }));
});

it("an async listener that throws is logged, and the worker goes on", () =>
  simulate({}, async (world) => {
    const worker = await serve(world);
    worker.on("started", () => Promise.reject(new Error("no metrics")));
    expect(await world.client().call(job())).toEqual({ n: 1 });
    expect(world.workerLogs).toMatchObject([
      { message: 'A listener for "started" threw.', error: { message: "no metrics" } },
    ]);
  }));
