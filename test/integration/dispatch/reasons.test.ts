import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure } from "../sdk/stage.ts";
import { announcements, lastGauge, results, submitAll, total } from "./scene.ts";

const declared = (settings = {}) => ({ config: { queues: [{ name: "q", ...settings }] } });
const warnings = (world) => world.logs.filter(({ level, message }) => level === "WARN" && message.includes("parked"));

describe("a parked task", () => {
  it("has a reason that follows the pool, announced and logged once for each change", () =>
    simulate({ logLevel: "DEBUG", ...declared({ unservedAlarmAfter: "1h" }) }, async (world) => {
      const client = world.client();
      const [task] = await submitAll(client, 3);
      await client.submit(job());
      await world.sleep("2m");
      await expectTask(task, { state: "parked", reason: "NO_LIVE_POLLERS" });

      await world.worker({ queues: ["q"], activities: { other() {} } });
      expect(announcements(world)).toEqual(["DispatchParked NO_LIVE_POLLERS", "DispatchParked POLLERS_INCOMPATIBLE"]);
      const census = {
        workersInPool: 1,
        workersServingActivity: 0,
        compatibleWorkers: 0,
        lastCompatiblePollerAgeMs: null,
      };
      expect((await client.queues.describe("q")).unserved).toMatchObject([
        { activity: "echo", node: null, reason: "POLLERS_INCOMPATIBLE", waiting: 4, census, oldestTaskId: task.id },
      ]);
      expect(warnings(world)).toMatchObject([
        { reason: "NO_LIVE_POLLERS", lastCompatiblePoller: "never" },
        { reason: "POLLERS_INCOMPATIBLE", census },
      ]);
      expect(world.logs.filter(({ level }) => level === "DEBUG").length).toBeGreaterThan(3);

      await serve(world, {}, { concurrency: 10 });
      await task.result();
      expect(announcements(world).slice(2)).toEqual(["DispatchRestored POLLERS_INCOMPATIBLE"]);
      expect((await client.queues.describe("q")).unserved).toEqual([]);
      const listed = await collect(client.events.list());
      expect(listed.map(({ type }) => type)).toEqual(["DispatchParked", "DispatchParked", "DispatchRestored"]);
    }));

  it("for a node that has gone says when a compatible worker was last seen", () =>
    simulate({}, async (world) => {
      await (await serve(world, {}, { node: "gpu" })).stop();
      await serve(world, {}, { node: "cpu" });
      await world.sleep("12m");
      const { reason, census } = await (await world.client().submit(job({ node: "gpu" }))).describe();
      expect(reason).toBe("POLLERS_INCOMPATIBLE");
      expect(census).toMatchObject({ workersInPool: 1, workersServingActivity: 1, compatibleWorkers: 0 });
      expect(Math.round(census.lastCompatiblePollerAgeMs / 60_000)).toBe(12);
      expect(warnings(world)[0].lastCompatiblePoller).toBe("12 minutes ago");
    }));

  it("behind busy workers is announced only once it has waited 5 s", () =>
    simulate({}, async (world) => {
      await serve(world, { echo: () => world.sleep("300ms") });
      const client = world.client();
      for (let burst = 0; burst < 8; burst++) await results(await submitAll(client, 3));
      expect(announcements(world)).toEqual([]);
      expect(warnings(world).length).toBeLessThanOrEqual(2);

      const holder = await client.submit(job({ activity: "hold" }));
      const waiter = await client.submit(job());
      await expectTask(waiter, { reason: "POLLERS_AT_CAPACITY" });
      await world.sleep("10m");
      expect(announcements(world)).toEqual(["DispatchParked POLLERS_AT_CAPACITY"]);
      expect(world.events[0].detail).toMatchObject({ page: false, oldestTaskId: waiter.id });
      expect(world.events[0].detail.oldestWaitMs).toBeGreaterThanOrEqual(5000);
      expect(lastGauge(world, "UnservedDispatches")).toBe(0);
      await holder.cancel();
      await waiter.result();
      expect(announcements(world).at(-1)).toBe("DispatchRestored POLLERS_AT_CAPACITY");
    }));

  it("is not announced where a worker arrives between the miss and the census", () =>
    simulate({}, async (world) => {
      const stalled = world.intercept((call) =>
        call.role === "submit" && call.operation === "BatchWriteItem" && call.body.includes("PutRequest")
          ? { stallMs: 3000 }
          : undefined,
      );
      const submitted = world.client().submit(job());
      await serve(world);
      stalled();
      await (await submitted).result();
      expect(total(world, "BacklogMatches")).toBe(1);
      expect([...announcements(world), ...warnings(world)]).toEqual([]);
    }));

  it("is never called unserved because the census cannot be read", () =>
    simulate({}, async (world) => {
      await serve(world);
      const client = world.client();
      await client.submit(job({ activity: "hold" }));
      const waiter = await client.submit(job());
      world.intercept((call) => (call.operation === "Query" && call.subject.includes("M#") ? "fail" : undefined));
      expect(await failure(waiter.describe())).toMatchObject({ code: "UNAVAILABLE", retryable: true });
      await world.sleep("2m");
      expect(announcements(world).join()).not.toContain("NO_LIVE_POLLERS");
    }));

  it("keeps its event through a failing bus", () =>
    simulate({}, async (world) => {
      const end = world.outage("events");
      const task = await world.client().submit(job());
      await serve(world);
      await task.result();
      await world.sleep("5m");
      expect(world.events).toEqual([]);
      end();
      await world.sleep("2m");
      expect(announcements(world).sort()).toEqual([
        "DispatchParked NO_LIVE_POLLERS",
        "DispatchRestored NO_LIVE_POLLERS",
      ]);
    }));

  it.each(["strict", "durable_pending"])("waits without limit under %s, and pages once", (policy) =>
    simulate(declared({ policy }), async (world) => {
      const task = await world.client().submit(job());
      await world.sleep("110s");
      expect(lastGauge(world, "UnservedDispatches")).toBe(0);
      await world.skip("40d");
      await world.sleep("3m");
      expect(world.events.map(({ type, detail }) => [type, detail.page, detail.policy])).toEqual([
        ["DispatchParked", false, policy],
        ["DispatchOverdue", true, policy],
      ]);
      expect(lastGauge(world, "UnservedDispatches")).toBe(1);
      await serve(world);
      expect(await task.result()).toEqual({ n: 1 });
    }),
  );
});

describe("an undeclared queue", () => {
  const config = { queues: [{ name: "render", policy: "durable_pending" }, { name: "mail" }] };

  it("is refused at once, naming the nearest, with one event for many refusals", () =>
    simulate({ config }, async (world) => {
      const client = world.client();
      await failure(client.submit(job({ queue: "rendr" })));
      const error = await failure(client.submit(job({ queue: "rendr", id: "a" })));
      expect(error).toMatchObject({
        code: "WORKER_UNAVAILABLE",
        retryable: false,
        details: { reason: "NO_QUEUE_DECLARATION" },
      });
      expect(error.message).toContain('nearest declared queue is "render"');
      expect((await failure(client.task("a").describe())).code).toBe("NOT_FOUND");
      expect(announcements(world)).toEqual(["DispatchRefused NO_QUEUE_DECLARATION"]);
    }));

  it("is accepted while a live worker serves it, and accepted work is never refused", () =>
    simulate({ config }, async (world) => {
      const worker = await serve(world);
      const client = world.client();
      const task = await client.submit(job({ id: "a", delay: "10s" }));
      await worker.stop();
      await reaches(world, task, "parked");
      await expectTask(task, { reason: "NO_LIVE_POLLERS" });
      expect((await client.submit(job({ id: "a" }))).created).toBe(false);
    }));
});

describe("availabilityTimeout", () => {
  it("fails each task after its own time unserved, and then the state clears", () =>
    simulate(declared({ availabilityTimeout: "1m" }), async (world) => {
      const client = world.client();
      const early = await submitAll(client, 250, (index) => ({
        priority: 1 + (index % 5),
        fairnessKey: index % 2 ? "k" : undefined,
      }));
      await world.sleep("30s");
      const late = await client.submit(job({ priority: 1 }));
      await world.sleep("33s");
      expect((await client.queues.describe("q")).backlog.size).toBe(1);
      for (const task of [early[0], early[249], late]) {
        const { code, details } = await failure(task.result());
        expect(code).toBe("WORKER_UNAVAILABLE");
        expect(details).toMatchObject({
          reason: "NO_LIVE_POLLERS",
          clock: "availabilityTimeout",
          census: { workersInPool: 0 },
        });
        expect(details.waitedMs).toBeGreaterThanOrEqual(60_000);
        expect(details.waitedMs).toBeLessThan(63_000);
      }
      expect((await client.queues.describe("q")).unserved).toEqual([]);
      expect(announcements(world)).toEqual(["DispatchRefused NO_LIVE_POLLERS"]);
    }));

  it("does not run while workers are merely full, and starts when the last one leaves", () =>
    simulate(declared({ availabilityTimeout: "10s" }), async (world) => {
      const worker = await serve(world);
      const client = world.client();
      await client.submit(job({ activity: "hold" }));
      const waiter = await client.submit(job());
      await world.sleep("5m");
      await worker.stop({ grace: 0 });
      await world.sleep("8s");
      await expectTask(waiter, { state: "parked", reason: "NO_LIVE_POLLERS" });
      await world.sleep("4s");
      await expectTask(waiter, { state: "failed" });
    }));
});

describe("scheduleToStartTimeout", () => {
  it.each(["strict", "durable_pending"])("bounds a wait behind full workers under %s", (policy) =>
    simulate(declared({ policy }), async (world) => {
      await serve(world);
      const client = world.client();
      await client.submit(job({ activity: "hold" }));
      const task = await client.submit(job({ scheduleToStartTimeout: "2m" }));
      const { code, details } = await failure(task.result());
      expect(code).toBe("WORKER_UNAVAILABLE");
      expect(details).toMatchObject({ reason: "POLLERS_AT_CAPACITY", clock: "scheduleToStartTimeout" });
      expect(Math.floor(details.waitedMs / 2000)).toBe(60);
    }),
  );

  it("does not count a pause", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const task = await client.submit(job({ scheduleToStartTimeout: "1m" }));
      await world.sleep("20s");
      await client.queues.pause("q");
      await world.sleep("3m");
      await client.queues.resume("q");
      await world.sleep("35s");
      await expectTask(task, { state: "parked" });
      expect((await failure(task.result())).details.clock).toBe("scheduleToStartTimeout");
    }));
});
