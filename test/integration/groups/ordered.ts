import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { inputsRun, results, submitAll } from "../dispatch/scene.ts";
import { collect } from "../sdk/stage.ts";
import { loseNextAnswer, ORDERED, occupy, peak, serveAmply, submitWork, upTo } from "./scene.ts";

describe("an ordered group", () => {
  it("runs one at a time as submitted, whatever the queues, partitions, priorities and fairness keys", () =>
    simulate({ config: { queues: [{ name: "q", partitions: 4 }, { name: "r" }] } }, async (world) => {
      await serveAmply(world, {}, { queues: ["q", "r"] });
      await serveAmply(world, {}, { queues: ["r"] });
      const fields = (n) => ({ input: n, queue: "qr"[n % 2], priority: 5 - (n % 5), fairnessKey: `k${n % 3}` });
      await results(await submitAll(world.client(), 10, (n) => ({ ...fields(n), activity: "work", group: ORDERED })));
      expect(inputsRun(world)).toEqual(upTo(10));
      expect(peak(world.runs)).toBe(1);
    }));

  it("keeps the order of a submitMany in which some tasks have unique keys", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const fields = (n) => ({ input: n, group: ORDERED, unique: n % 3 < 2 ? { key: `u${n}` } : undefined });
      await results(await submitAll(world.client(), 6, fields));
      expect(inputsRun(world)).toEqual(upTo(6));
    }));

  it("keeps the order of submits that follow one another while its line empties and fills", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const tasks = [];
      for (const input of upTo(12)) {
        tasks.push(await world.client().submit(job({ input, group: ORDERED })));
        await world.sleep((input * 37) % 150);
      }
      await results(tasks);
      expect(inputsRun(world)).toEqual(upTo(12));
    }));

  it("keeps the order of a request that is resent, and runs nothing twice", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      loseNextAnswer(world, 2500);
      await results(await submitWork(world.client(), ORDERED, upTo(5)));
      expect(inputsRun(world)).toEqual(upTo(5));
    }));

  it("runs beside another key", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const group = (n) => ({ key: `k${n % 2}`, ordered: true });
      await results(await submitAll(world.client(), 6, (n) => ({ activity: "work", input: n, group: group(n) })));
      expect(peak(world.runs)).toBe(2);
      expect(inputsRun(world).filter((n) => n % 2)).toEqual([1, 3, 5]);
    }));

  it.each([
    ["a retry", (ctx) => ctx.retry({ after: "10s" })],
    ["a sleep", (ctx) => ctx.sleep("10s")],
    ["a continuation", (ctx) => ctx.continueWith({ activity: "work", input: "first" })],
    ["a later one elsewhere", (ctx) => ctx.continueWith({ activity: "work", input: "first", queue: "r", delay: "3m" })],
  ])("lets a task keep its turn through %s", (_name, pause) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { first: (_input, ctx) => (ctx.run === 1 ? pause(ctx) : 1) }, { queues: ["q", "r"] });
      await client.submit(job({ activity: "first", input: "first", group: ORDERED }));
      await results(await submitWork(client, ORDERED, ["second"], { priority: 1 }));
      expect(inputsRun(world)).toEqual(["first", "first", "second"]);
      expect(peak(world.runs)).toBe(1);
    }),
  );

  it("lets a suspended task keep its turn, and says whose turn it is", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { ask: (_input, ctx) => ctx.resumeValue ?? ctx.suspend() });
      const first = await client.submit(job({ activity: "ask", input: "first", group: ORDERED }));
      await reaches(world, first, "suspended");
      await world.sleep("3m");
      const [second] = await submitWork(client, ORDERED, ["second"]);
      await expectTask(second, { state: "parked", reason: "GROUP_AT_LIMIT" });
      expect(await client.groups.describe("g")).toMatchObject({ ordered: true, turn: first.id, running: 0 });
      await first.resume("yes");
      await second.result({ timeout: "5s" });
      expect(inputsRun(world)).toEqual(["first", "first", "second"]);
    }));

  it("lets a task keep its turn through the loss of its worker", () =>
    simulate({}, async (world) => {
      const worker = await serveAmply(world);
      const tasks = await submitWork(world.client(), ORDERED, ["first", "second"]);
      await started(world);
      worker.kill();
      await serveAmply(world);
      await results(tasks);
      expect(inputsRun(world)).toEqual(["first", "first", "second"]);
    }));

  it.each([
    ["is rejected", (ctx) => ctx.reject("no"), false],
    ["runs out of attempts", (ctx) => ctx.retry({ after: 0 }), false],
    ["fails in its continuation", (ctx) => ctx.continueWith({ activity: "refuse" }), false],
    ["continues outside the group", (ctx) => ctx.continueWith({ activity: "hold", group: null }), false],
    ["is cancelled asleep", (ctx) => ctx.sleep("1d"), true],
    ["is cancelled while suspended", (ctx) => ctx.suspend(), true],
    ["is cancelled in its continuation", (ctx) => ctx.continueWith({ activity: "echo", delay: "1d" }), true],
    ["is cancelled as it runs", (ctx) => ctx.continueWith({ activity: "hold" }), true],
  ])("lets the next go on at once when a task %s", (_name, end, cancels) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { first: (_input, ctx) => end(ctx), refuse: (_input, ctx) => ctx.reject("no") });
      const first = await client.submit(job({ activity: "first", group: ORDERED }));
      const [next] = await submitWork(client, ORDERED, ["next"]);
      if (cancels) {
        await world.sleep("5s");
        await expectTask(next, { state: "parked" });
        await first.cancel();
      }
      expect(await next.result({ timeout: "5s" })).toBe("next");
    }),
  );

  it("has ordinary waiting tasks, which can be listed, described and cancelled", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const ids = async (filter) => (await collect(client.tasks.list(filter))).map(({ id }) => id);
      await serveAmply(world);
      const holder = await occupy(client, ORDERED, { id: "holder" });
      const tasks = await submitAll(client, 3, (n) => ({ id: "abc"[n], input: n, group: ORDERED }));
      await client.submit(job({ id: "stranger", activity: "unknown", group: { key: "other", ordered: true } }));
      expect(await ids({ group: "g", state: "parked" })).toEqual(["a", "b", "c"]);
      expect((await ids({ group: "g" })).sort()).toEqual(["a", "b", "c", "holder"]);
      expect((await ids({ state: "parked" })).sort()).toEqual(["a", "b", "c", "stranger"]);
      expect((await ids({ queue: "q", state: "parked" })).sort()).toEqual(["a", "b", "c", "stranger"]);
      await expectTask(client.task("b"), { state: "parked", input: 1, options: { group: ORDERED } });
      await tasks[1].cancel();
      await holder.cancel();
      await tasks[2].result();
      expect(inputsRun(world)).toEqual(["holder", 0, 2]);
    }));

  it("takes in a delayed task when it is due, and a retried one at the back", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { flaky: (_input, ctx) => (ctx.run === 1 ? ctx.reject("no") : 1) });
      const retried = await client.submit(job({ activity: "flaky", input: "retried", group: ORDERED }));
      await submitWork(client, ORDERED, ["delayed"], { delay: "5s" });
      const holder = await occupy(client, ORDERED);
      await submitWork(client, ORDERED, ["waiting"]);
      await world.sleep("10s");
      await retried.retry();
      await holder.cancel();
      await retried.result();
      expect(inputsRun(world)).toEqual(["retried", "holder", "waiting", "delayed", "retried"]);
    }));

  it("keeps its order through a pause, and runs one at a time under any override", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const tasks = await submitWork(client, ORDERED, upTo(4));
      await client.groups.pause("g");
      await client.groups.setLimits("g", { concurrency: 5 });
      await serveAmply(world);
      await client.groups.resume("g");
      await results(tasks);
      expect(inputsRun(world)).toEqual(upTo(4));
      expect(peak(world.runs)).toBe(1);
    }));

  it("waits for a cancelled handler that goes on", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { deaf: () => world.sleep("20s") });
      const first = await occupy(client, ORDERED, { activity: "deaf" });
      const [next] = await submitWork(client, ORDERED, ["next"]);
      await first.cancel();
      await next.result({ timeout: "25s" });
      expect(world.runs).toHaveLength(2);
      expect(peak(world.runs)).toBe(1);
    }));

  it("passes over a task that nobody serves only when that has failed", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const first = await occupy(client, ORDERED, { queue: "gpu", scheduleToStartTimeout: "20s" });
      const [next] = await submitWork(client, ORDERED, ["next"]);
      await next.result({ timeout: "30s" });
      await expectTask(first, { state: "failed" });
    }));

  it("keeps to a rate limit", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      await results(await submitWork(world.client(), { ...ORDERED, rateLimit: { perSecond: 0.2 } }, upTo(3)));
      expect(inputsRun(world)).toEqual(upTo(3));
      expect(Math.round((world.runs[2].startedAt - world.runs[0].startedAt) / 1000)).toBe(10);
    }));

  it("keeps the order of tasks that were paused before any had its turn", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const [first] = await submitWork(client, ORDERED, [0]);
      await client.groups.pause("g");
      const others = await submitWork(client, ORDERED, [1, 2]);
      await first.cancel();
      await serveAmply(world);
      await client.groups.resume("g");
      await Promise.all(others.map((task) => task.result({ timeout: "5s" })));
      expect(inputsRun(world)).toEqual([1, 2]);
    }));
});
