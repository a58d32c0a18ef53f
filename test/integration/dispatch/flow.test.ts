import { describe, expect, it } from "vitest";
import { expectTask, job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure } from "../sdk/stage.ts";
import { announcements, inputsRun, lastGauge, submitAll } from "./scene.ts";

const limited = (rateLimit, more = {}) => ({ config: { queues: [{ name: "q", rateLimit, ...more }] } });
const startTimes = (world) => world.runs.map(({ startedAt }) => startedAt);

/** The most starts by which any window exceeds rate × T. */
function greatestBurst(times: number[], perSecond: number): number {
  const excesses = times.flatMap((from, i) => times.slice(i).map((to, n) => n + 1 - ((to - from) / 1000) * perSecond));
  return excesses.reduce((a, b) => Math.max(a, b));
}

describe("a rate limit", () => {
  it.each([
    { perSecond: 0.5, burst: 1, count: 20, partitions: 1, concurrency: 2 },
    { perSecond: 50, burst: 1, count: 300, partitions: 1, concurrency: 100 },
    { perSecond: 50, burst: 1, count: 200, partitions: 1, concurrency: 8 },
    { perSecond: 10, burst: 5, count: 80, partitions: 4, concurrency: 10 },
  ])("binds, and is nearly reached, at %o", ({ perSecond, burst, count, partitions, concurrency }) =>
    simulate(limited({ perSecond, burst }, { partitions }), async (world) => {
      await serve(world, {}, { concurrency });
      await serve(world, {}, { concurrency });
      await Promise.all([submitAll(world.client(), count / 2), submitAll(world.client(), count / 2)]);
      await started(world, count);
      const times = startTimes(world);
      // Real starts, so the workers' estimates of the control plane's clock add a few milliseconds.
      expect(greatestBurst(times, perSecond)).toBeLessThanOrEqual(burst + perSecond * 0.01);
      expect(((count - 1) * 1000) / (times.at(-1) - times[0])).toBeGreaterThanOrEqual(0.9 * perSecond);
    }),
  );

  it("does not crowd the first starts of a worker that is slow to begin polling", () =>
    simulate(limited({ perSecond: 50 }), async (world) => {
      await submitAll(world.client(), 10);
      const prompt = world.intercept((call) => {
        if (call.operation !== "ReceiveMessage") return undefined;
        prompt();
        return { stallMs: 60 };
      });
      await serve(world, {}, { concurrency: 10 });
      await started(world, 10);
      expect(greatestBurst(startTimes(world), 50)).toBeLessThan(1.5);
    }));

  it("gives the next start to the best task, and wastes none on cancelled ones", () =>
    simulate(limited({ perSecond: 0.2 }), async (world) => {
      await serve(world, {}, { concurrency: 5 });
      const client = world.client();
      const tasks = await submitAll(client, 5, (input) => ({ input }));
      await started(world);
      for (const task of tasks.slice(1, 4)) await task.cancel();
      await client.submit(job({ input: "urgent", priority: 1 }));
      await expectTask(tasks[4], { reason: "RATE_LIMITED" });
      await started(world, 3);
      expect(inputsRun(world)).toEqual([0, "urgent", 4]);
      expect(Math.round((startTimes(world)[2] - startTimes(world)[0]) / 1000)).toBe(10);
    }));

  it("hands on a start time whose task was cancelled at the last moment", () =>
    simulate(limited({ perSecond: 0.1, burst: 1 }), async (world) => {
      await serve(world, {}, { concurrency: 5 });
      const client = world.client();
      const tasks = await submitAll(client, 3, (input) => ({ input }));
      await started(world);
      const stop = world.intercept((call) => {
        if (call.operation !== "PutItem" || !call.subject.includes(tasks[1].id)) return undefined;
        stop();
        void tasks[1].cancel();
        return { stallMs: 60 };
      });
      await started(world, 2);
      expect(inputsRun(world)).toEqual([0, 2]);
      expect(startTimes(world)[1] - startTimes(world)[0]).toBeLessThan(11_000);
    }));

  it("of 0 holds everything, until an override that a deploy leaves alone", () =>
    simulate(limited({ perSecond: 0 }, { availabilityTimeout: "5s" }), async (world) => {
      const client = world.client();
      const task = await client.submit(job());
      await world.sleep("5m");
      await expectTask(task, { state: "parked", reason: "RATE_LIMITED" });
      expect(lastGauge(world, "UnservedDispatches")).toBe(0);
      await serve(world);
      await client.queues.setRateLimit("q", { perSecond: 100 });
      await task.result();
      world.redeploy(limited({ perSecond: 1 }).config);
      expect((await client.queues.describe("q")).rateLimit).toEqual({ perSecond: 100, burst: 1, source: "override" });
    }));

  it("that is raised takes effect at once, whatever the old one owed", () =>
    simulate(limited({ perSecond: 0.001 }), async (world) => {
      await serve(world);
      const client = world.client();
      await submitAll(client, 3);
      await started(world);
      await client.queues.setRateLimit("q", { perSecond: 10 });
      await world.sleep("3s");
      expect(world.runs).toHaveLength(3);
    }));
});

describe("a pause", () => {
  it("parks submits, runs no clock, raises no alarm, outlasts a deploy, and ends at once", () =>
    simulate(limited(undefined, { availabilityTimeout: "5s" }), async (world) => {
      const client = world.client();
      await client.queues.pause("q");
      const task = await client.submit(job());
      await world.sleep("5m");
      world.redeploy({ queues: [{ name: "q" }] });
      await serve(world);
      await expectTask(task, { state: "parked", reason: "QUEUE_PAUSED" });
      expect([lastGauge(world, "UnservedDispatches"), lastGauge(world, "BacklogAge")]).toEqual([0, 0]);
      await client.queues.resume("q");
      await world.sleep("100ms");
      expect(world.runs).toHaveLength(1);
      expect(announcements(world)).toEqual(["DispatchParked QUEUE_PAUSED", "DispatchRestored QUEUE_PAUSED"]);
    }));
});

describe("requests", () => {
  it("go ahead of the backlog", () =>
    simulate({}, async (world) => {
      await serve(world, { echo: (input) => world.sleep("1s").then(() => input) });
      const client = world.client();
      await submitAll(client, 10, () => ({ input: "task", priority: 1 }));
      await world.sleep("6500ms");
      const before = world.runs.length;
      expect(await Promise.all([client.call(job({ input: "call" })), client.query(job({ input: "query" }))])).toEqual([
        "call",
        "query",
      ]);
      expect(
        inputsRun(world)
          .slice(before, before + 2)
          .sort(),
      ).toEqual(["call", "query"]);
    }));

  it.each([
    ["a pause", (client) => client.queues.pause("q"), "QUEUE_PAUSED"],
    ["a rate limit", (client) => client.queues.setRateLimit("q", { perSecond: 0 }), "RATE_LIMITED"],
  ])("pass %s only as a query, even one that has to wait for a slot", (_name, hold, reason) =>
    simulate({}, async (world) => {
      await serve(world, { slow: () => world.sleep("2s") });
      const client = world.client();
      await client.submit(job({ activity: "slow" }));
      await hold(client);
      expect(await client.query(job({ timeout: "4s" }))).toEqual({ n: 1 });
      expect((await failure(client.call(job({ timeout: "4s" })))).details.reason).toBe(reason);
    }),
  );

  it("tell a worker that has just left from one long gone", () =>
    simulate({}, async (world) => {
      await (await serve(world)).stop();
      const client = world.client();
      expect((await failure(client.query(job({ timeout: "5s" })))).code).toBe("WORKER_UNAVAILABLE");
      await world.sleep("15s");
      const { code, details } = await failure(client.query(job({ timeout: "5s" })));
      expect([code, details.census.compatibleWorkers]).toEqual(["NO_RECENT_POLLER", 0]);
    }));

  it.each(["reports the hand-back", "only deregisters"])("are not run again after a worker that %s", (how) =>
    simulate({}, async (world) => {
      const leaving = await serve(world);
      const failed = failure(world.client().call(job({ activity: "hold", timeout: "1m" })));
      await started(world);
      await serve(world);
      if (how === "only deregisters")
        world.intercept((call) => (call.body.includes("handedBack") ? "fail" : undefined));
      else world.intercept((call) => (call.body.includes("deregister") ? { stallMs: 1000 } : undefined));
      await leaving.stop({ grace: 0 });
      expect((await failed).code).toBe("WORKER_LOST");
      expect(world.runs).toHaveLength(1);
    }),
  );

  it("are released by a drain", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const refused = failure(client.call(job({ timeout: "10m" })));
      await world.sleep("3s");
      await client.drain();
      const drainedAt = world.now;
      expect((await refused).code).toBe("NOT_ACCEPTING");
      expect(world.now - drainedAt).toBeLessThan(5000);
    }));

  it("leave nothing behind when the caller is gone", () =>
    simulate({}, async (world) => {
      const args = { requestId: "r".repeat(12), kind: "call", ...job({ timeout: "5s" }) };
      await world.invoke("submit", { v: 1, op: "request", args });
      await world.sleep("7s");
      expect((await world.client().queues.describe("q")).backlog.size).toBe(0);
      await serve(world);
      await world.sleep("3m");
      expect(world.runs).toEqual([]);
      expect(world.table.dump().filter(({ pk }) => /^[TB]#/.test(pk.S))).toEqual([]);
    }));
});
