import { describe, expect, it } from "vitest";
import { expectTask, job, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { announcements, lastGauge, results } from "../dispatch/scene.ts";
import { collect, failure } from "../sdk/stage.ts";
import { ONE, occupy, peak, serveAmply, storedAbout, submitWork, TWO, upTo } from "./scene.ts";

const EMPTY = { running: 0, waiting: 0, concurrency: null, rateLimit: null, paused: false, holders: [] };

describe("an operator", () => {
  it("sees a group's limits, what runs and what waits", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const group = { ...TWO, rateLimit: { perSecond: 5 } };
      const tasks = await submitWork(client, group, upTo(5), { activity: "hold" });
      await world.sleep("30s");
      const described = await client.groups.describe("g");
      expect(described).toMatchObject({ key: "g", concurrency: 2, running: 2, waiting: 3, paused: false });
      expect(described.rateLimit).toEqual({ perSecond: 5, burst: 1 });
      expect(described.holders.sort()).toEqual([tasks[0].id, tasks[1].id].sort());
      expect(described.oldestWaitMs).toBeGreaterThanOrEqual(30_000);
      expect(await client.groups.describe("g", { namespace: "blue" })).toMatchObject(EMPTY);
    }));

  it("lists the groups of a namespace that have tasks waiting, over several pages", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const keys = upTo(30).map((n) => `k${10 + n}`);
      await Promise.all(keys.map((key) => submitWork(client, { key, concurrency: 1 }, [1, 2])));
      await submitWork(client, { key: "roomy", concurrency: 2 }, [1, 2]);
      await submitWork(client, ONE, [1, 2], { namespace: "blue" });
      const listed = async (options?) => (await collect(client.groups.list(options))).map(({ key }) => key);
      expect(await listed()).toEqual(keys);
      expect(await listed({ namespace: "blue" })).toEqual(["g"]);
    }));

  it("lists and retries the tasks of one group, page by page", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const ids = async (filter) => (await collect(client.tasks.list({ group: "g", ...filter }))).map(({ id }) => id);
      await serveAmply(world, { refuse: (_input, ctx) => ctx.reject("no") });
      const failed = await client.submit(job({ activity: "refuse", group: ONE }));
      await failure((await client.submit(job({ activity: "refuse" }))).result());
      const parked = await submitWork(client, ONE, upTo(120), { queue: "gpu" });
      expect(await ids({ state: "parked" })).toHaveLength(120);
      expect(new Set(await ids({ order: "oldest" }))).toEqual(new Set([failed, ...parked].map(({ id }) => id)));
      expect(await ids({ state: "parked", queue: "q" })).toEqual([]);
      expect(await client.tasks.retry({ group: "g" })).toEqual({ retried: 1, skipped: 0 });
    }));

  it("sets a rate on a group that had none, for tasks that were only waiting for a worker", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await submitWork(client, { key: "g", concurrency: 4 }, upTo(4));
      await client.groups.setLimits("g", { rateLimit: { perSecond: 0.1 } });
      await serveAmply(world);
      await world.sleep("15s");
      expect(world.runs).toHaveLength(2);
    }));

  it("pauses a group: what runs finishes, submits wait, and other keys go on", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const [running, waiting] = await submitWork(client, ONE, ["running", "waiting"]);
      await client.groups.pause("g");
      const [later] = await submitWork(client, TWO, ["later"]);
      await results([running, ...(await submitWork(client, { key: "other", concurrency: 1 }, ["other"]))]);
      await world.sleep("10s");
      for (const task of [waiting, later]) await expectTask(task, { state: "parked", reason: "GROUP_PAUSED" });
      await client.groups.resume("g");
      expect(await Promise.all([waiting, later].map((task) => task.result({ timeout: "3s" })))).toHaveLength(2);
    }));

  it("pauses tasks that were only waiting for a worker", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const [task] = await submitWork(client, ONE, [1]);
      await client.groups.pause("g");
      await serveAmply(world);
      await world.sleep("10s");
      await expectTask(task, { state: "parked", reason: "GROUP_PAUSED" });
      await client.groups.resume("g");
      expect(await task.result({ timeout: "3s" })).toBe(1);
    }));

  it("overrides the limits of all submits, until the override is lifted", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await client.groups.setLimits("g", { concurrency: 1 });
      await submitWork(client, { key: "g", concurrency: 4 }, upTo(6), { activity: "hold" });
      const settled = () => world.sleep("2s").then(() => client.groups.describe("g"));
      expect(await settled()).toMatchObject({ concurrency: 1, overridden: true, running: 1, waiting: 5 });
      await client.groups.setLimits("g", { concurrency: 2 });
      expect(await settled()).toMatchObject({ concurrency: 2, running: 2 });
      await client.groups.setLimits("g", null);
      expect(await settled()).toMatchObject({ concurrency: 4, overridden: false, running: 4, waiting: 2 });
    }));

  it("lowers the limit of tasks that were only waiting for a worker", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const tasks = await submitWork(client, { key: "g", concurrency: 4 }, upTo(5));
      await client.groups.setLimits("g", { concurrency: 1 });
      await serveAmply(world);
      await results(tasks);
      expect(peak(world.runs)).toBe(1);
    }));
});

describe("an idle group", () => {
  const key = "tenant-7";

  it("describes as empty, and looking stores nothing", () =>
    simulate({}, async (world) => {
      expect(await world.client().groups.describe(key)).toMatchObject({ key, ...EMPTY });
      await world.client().groups.resume(key);
      await world.client().groups.setLimits(key, null);
      expect(storedAbout(world, key)).toEqual([]);
    }));

  it.each([{ concurrency: 1 }, { rateLimit: { perSecond: 0.5 } }, { ordered: true }])(
    "that had %o leaves nothing stored",
    (limits) =>
      simulate({}, async (world) => {
        const client = world.client();
        await serveAmply(world);
        const tasks = await submitWork(client, { key, ...limits }, upTo(4));
        expect(storedAbout(world, key)).not.toEqual([]);
        await tasks.pop().cancel();
        await results(tasks);
        // A result is sent before its permit is freed.
        await world.until(() => world.functions.running === 0);
        expect(await client.groups.describe(key)).toMatchObject(EMPTY);
        expect(await collect(client.groups.list())).toEqual([]);
        await world.sleep("150s");
        expect(storedAbout(world, key)).toEqual([]);
      }),
  );

  it.each([
    ["a pause", (groups) => groups.pause(key), (groups) => groups.resume(key), { paused: true }],
    [
      "an override",
      (groups) => groups.setLimits(key, { concurrency: 3 }),
      (groups) => groups.setLimits(key, null),
      { concurrency: 3 },
    ],
  ])("keeps %s, and goes when that is undone", (_name, set, undo, expected) =>
    simulate({}, async (world) => {
      const { groups } = world.client();
      await set(groups);
      await world.skip("60d");
      await world.sleep("2m");
      expect(await groups.describe(key)).toMatchObject(expected);
      await undo(groups);
      expect(storedAbout(world, key)).toEqual([]);
    }),
  );
});

describe("a task that waits for its group", () => {
  it("leads to the tasks that hold the permits, and to why those wait", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await submitWork(client, TWO, [1, 2], { queue: "gpu" });
      const [task] = await submitWork(client, TWO, [3]);
      await expectTask(task, { state: "parked", reason: "GROUP_AT_LIMIT", waitsForGroup: true });
      const { holders } = await client.groups.describe("g");
      const described = await Promise.all(holders.map((id) => client.task(id).describe()));
      const unserved = { state: "parked", queue: "gpu", reason: "NO_LIVE_POLLERS" };
      expect(described).toMatchObject([unserved, unserved]);
    }));

  it.each([
    ["is full", ONE, "GROUP_AT_LIMIT", 1],
    ["is rate-limited", { key: "g", rateLimit: { perSecond: 0.001 } }, "GROUP_RATE_LIMITED", 1],
    ["is paused", ONE, "GROUP_PAUSED", 0],
  ])("which %s runs no availability clock, pages nobody and is no demand", (_name, group, reason, running) => {
    const settings = { policy: "strict", availabilityTimeout: "30s", unservedAlarmAfter: "30s", metrics: true };
    const queues = ["q", "gpu"].map((name) => ({ name, ...settings }));
    return simulate({ config: { queues } }, async (world) => {
      const client = world.client();
      await serveAmply(world);
      if (reason === "GROUP_PAUSED") await client.groups.pause("g");
      await occupy(client, group);
      const tasks = [...(await submitWork(client, group, [1, 2])), await occupy(client, group, { queue: "gpu" })];
      await world.sleep("150s");
      for (const task of tasks) await expectTask(task, { state: "parked", reason });
      expect(announcements(world)).toEqual([]);
      expect(lastGauge(world, "UnservedDispatches")).toBe(0);
      expect(lastGauge(world, "BacklogAge")).toBe(0);
      const demand = (queue) => world.metrics.findLast((m) => m.name === "Demand" && m.dimensions.Queue === queue);
      expect([demand("q").value, demand("gpu").value]).toEqual([running, 0]);
    });
  });

  it("starts its availability clock when it is given a permit", () =>
    simulate(
      { config: { queues: [{ name: "q" }, { name: "gpu", policy: "strict", availabilityTimeout: "30s" }] } },
      async (world) => {
        const client = world.client();
        await serveAmply(world);
        const holder = await occupy(client, ONE);
        const unserved = await occupy(client, ONE, { queue: "gpu" });
        const [next] = await submitWork(client, ONE, ["next"]);
        await world.sleep("2m");
        await holder.cancel();
        await world.sleep("20s");
        await expectTask(unserved, { state: "parked", reason: "NO_LIVE_POLLERS" });
        expect(await failure(unserved.result({ timeout: "30s" }))).toMatchObject({ code: "WORKER_UNAVAILABLE" });
        expect(await next.result({ timeout: "3s" })).toBe("next");
      },
    ));

  it.each(["GROUP_AT_LIMIT", "GROUP_PAUSED"])("as %s fails at its scheduleToStartTimeout", (reason) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await occupy(client, ONE);
      await started(world);
      if (reason === "GROUP_PAUSED") await client.groups.pause("g");
      const task = await client.submit(job({ group: ONE, scheduleToStartTimeout: "30s" }));
      const error = await failure(task.result({ timeout: "40s" }));
      expect(error).toMatchObject({ code: "WORKER_UNAVAILABLE", details: { reason } });
      expect(await client.groups.describe("g")).toMatchObject({ waiting: 0 });
      expect(world.events.filter(({ detail }) => detail.page)).toEqual([]);
    }),
  );
});
