import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { inputsRun, results, submitAll } from "../dispatch/scene.ts";
import { ONE, occupy, peak, serveAmply, submitWork, TWO, upTo } from "./scene.ts";

describe("a group's concurrency", () => {
  it("caps 20 tasks at 2, with one dispatch each and no idle permit", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      expect(await results(await submitWork(world.client(), TWO, upTo(20)))).toEqual(upTo(20));
      expect(peak(world.runs)).toBe(2);
      expect(world.runs).toHaveLength(20);
      expect(world.runs.at(-1).endedAt - world.runs[0].startedAt).toBeLessThan(10 * 1200);
    }));

  it("holds across queues, workers and clients that submit at the same moment", () =>
    simulate({}, async (world) => {
      for (const queue of ["q", "r", "s"]) await serveAmply(world, {}, { queues: [queue] });
      const submits = upTo(6).map((n) => submitWork(world.client(), TWO, [n], { queue: "qrs"[n % 3] }));
      await results((await Promise.all(submits)).flat());
      expect(peak(world.runs)).toBe(2);
      expect(world.runs).toHaveLength(6);
    }));

  it("holds for tasks that piled up while there was no worker", () =>
    simulate({}, async (world) => {
      const tasks = await submitWork(world.client(), TWO, upTo(6));
      await world.sleep("30s");
      await Promise.all([serveAmply(world), serveAmply(world)]);
      await results(tasks);
      expect(peak(world.runs)).toBe(2);
    }));

  it("is counted apart in each namespace", () =>
    simulate({}, async (world) => {
      const tasks = [];
      for (const namespace of ["blue", "green"]) {
        await serveAmply(world, {}, { namespace });
        tasks.push(...(await submitWork(world.client({ namespace }), ONE, [namespace, namespace])));
      }
      await results(tasks);
      expect(peak(world.runs)).toBe(2);
      expect(peak(world.runs.filter(({ input }) => input === "blue"))).toBe(1);
    }));

  it("tells odd keys apart, and gives them back as they were written", () =>
    simulate({}, async (world) => {
      const keys = ["a", "A", "a#", "a#b", "a%23b", "a\\#b", '"#:{}', "é", "e\u0301", "租户🙂", "é".repeat(100)];
      const client = world.client();
      await serveAmply(world);
      for (const key of keys) await submitWork(client, { key, concurrency: 1 }, [key, key], { activity: "hold" });
      await world.sleep("1s");
      expect(inputsRun(world)).toEqual(keys);
      const listed = [];
      for await (const { key, running, waiting } of client.groups.list()) listed.push([key, running, waiting]);
      expect(listed.sort()).toEqual(keys.map((key) => [key, 1, 1]).sort());
    }));

  it("is the one last submitted, whether that is higher or lower", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const held = await submitWork(client, ONE, upTo(3), { activity: "hold" });
      await submitWork(client, { key: "g", concurrency: 3 }, ["raises"]);
      await world.sleep("1s");
      expect(inputsRun(world).sort()).toEqual([0, 1, 2]);

      const last = await submitWork(client, ONE, ["lowers"]);
      await held[0].cancel();
      await held[1].cancel();
      await world.sleep("5s");
      expect(world.runs).toHaveLength(3);
      await held[2].cancel();
      await results(last);
      expect(peak(world.runs.slice(3))).toBe(1);
    }));

  it("is the one last submitted, also where an older task repeats it later", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await occupy(client, TWO);
      await occupy(client, { key: "g", concurrency: 5 }, { delay: "10s" });
      await occupy(client, TWO);
      await world.sleep("15s");
      expect(await client.groups.describe("g")).toMatchObject({ concurrency: 2, running: 2, waiting: 1 });
    }));

  it("is not put back by a task that runs again", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { nap: (_input, ctx) => (ctx.run === 1 ? ctx.sleep("5s") : "up") });
      await client.submit(job({ activity: "nap", group: { key: "g", concurrency: 5 } }));
      await occupy(client, ONE);
      await world.sleep("10s");
      expect(await client.groups.describe("g")).toMatchObject({ concurrency: 1, running: 1, waiting: 1 });
    }));

  it("goes to the best priority, and then to the oldest", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const holder = await occupy(client, ONE);
      const tasks = [];
      for (const input of ["5a", "3a", "1a", "3b", "1b", "5b"]) {
        tasks.push(await client.submit(job({ input, group: ONE, priority: Number(input[0]) })));
      }
      await holder.cancel();
      await results(tasks);
      expect(inputsRun(world)).toEqual(["holder", "1a", "1b", "3a", "3b", "5a", "5b"]);
    }));

  it("goes by priority within one request too", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      await results(await submitAll(world.client(), 4, (n) => ({ input: 4 - n, priority: 4 - n, group: ONE })));
      expect(inputsRun(world)).toEqual([1, 2, 3, 4]);
    }));

  it("goes to a task back from a sleep before younger ones", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { nap: (_input, ctx) => (ctx.run === 1 ? ctx.sleep("2s") : "up") });
      const old = await client.submit(job({ activity: "nap", input: "old", group: ONE }));
      const holder = await occupy(client, ONE);
      const young = await submitWork(client, ONE, ["young"]);
      await world.sleep("5s");
      await holder.cancel();
      await results([old, ...young]);
      expect(inputsRun(world)).toEqual(["old", "holder", "old", "young"]);
    }));

  it("never delays another key, or a task with no group", async () => {
    const waits = (behind: number) =>
      simulate({}, async (world) => {
        const client = world.client();
        await serveAmply(world);
        await submitAll(client, 1 + behind, () => ({ activity: "hold", group: ONE }));
        await world.sleep("10s");
        const waited = [];
        for (const group of [{ key: "other", concurrency: 1 }, undefined]) {
          const submittedAt = world.now;
          await (await client.submit(job({ group }))).result();
          waited.push(world.runs.at(-1).startedAt - submittedAt);
        }
        return waited;
      });
    const [alone, beside] = [await waits(0), await waits(150)];
    expect(beside[0]).toBeLessThanOrEqual(alone[0]);
    expect(beside[1]).toBeLessThanOrEqual(alone[1]);
  });
});

describe("a permit", () => {
  const fail = () => {
    throw new Error("no");
  };

  it.each([
    ["completes", "completed", () => 1, {}],
    ["is rejected", "failed", (ctx) => ctx.reject("no"), {}],
    ["uses its last attempt", "failed", fail, { retry: { maxAttempts: 1 } }],
    ["sleeps", "delayed", (ctx) => ctx.sleep("1h"), {}],
    ["suspends", "suspended", (ctx) => ctx.suspend(), {}],
    ["waits for a retry", "delayed", fail, { retry: { initialDelay: "1h" } }],
    ["chooses its own wait", "delayed", (ctx) => ctx.retry({ after: "1h" }), {}],
    ["continues later", "completed", (ctx) => ctx.continueWith({ activity: "echo", delay: "1h" }), {}],
    ["continues outside the group", "completed", (ctx) => ctx.continueWith({ activity: "hold", group: null }), {}],
  ])("passes on at once when its task %s", (_name, state, end, options) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { first: (_input, ctx) => world.sleep("1s").then(() => end(ctx)) });
      const first = await client.submit(job({ activity: "first", group: ONE, ...options }));
      await results(await submitWork(client, ONE, ["next"]));
      const gap = world.runs.find(({ input }) => input === "next").startedAt - world.runs[0].endedAt;
      expect(gap).toBeGreaterThanOrEqual(0);
      expect(gap).toBeLessThan(500);
      await expectTask(first, { state });
    }),
  );

  it.each(["cancelled", "timed out"])("passes on when a handler that heeds its signal is %s", (how) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const first = await occupy(client, ONE, { timeout: "5s", retry: { maxAttempts: 1 } });
      const next = await submitWork(client, ONE, ["next"]);
      if (how === "cancelled") await first.cancel();
      await results(next);
      expect(peak(world.runs)).toBe(1);
      expect(world.runs[1].startedAt - world.runs[0].endedAt).toBeLessThan(1000);
    }),
  );

  it.each(["cancelled", "timed out"])("stays with a handler that is %s and goes on, until it ends", (how) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { deaf: () => world.sleep("3m") });
      const first = await occupy(client, ONE, { activity: "deaf", timeout: "5s", retry: { maxAttempts: 1 } });
      const next = await submitWork(client, ONE, ["next"]);
      if (how === "cancelled") await first.cancel();
      await world.sleep("2m");
      expect(await client.groups.describe("g")).toMatchObject({ running: 0, permits: 1, holders: [first.id] });
      await results(next);
      expect(peak(world.runs)).toBe(1);
      expect(world.runs[1].startedAt - world.runs[0].endedAt).toBeLessThan(1000);
    }),
  );

  it("keeps a task's retry from running beside its own hung attempt", () =>
    simulate({}, async (world) => {
      await serveAmply(world, { deaf: (_input, ctx) => world.sleep(ctx.attempt === 1 ? "1m" : "1s") });
      await (await occupy(world.client(), ONE, { activity: "deaf", timeout: "5s" })).result();
      expect(world.runs).toHaveLength(2);
      expect(peak(world.runs)).toBe(1);
    }));

  it("is given up with the slot of a hung handler that is replaced", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { deaf: () => world.sleep("30m") }, { replaceHungAfter: "20s" });
      await occupy(client, ONE, { activity: "deaf", timeout: "5s", retry: { maxAttempts: 1 } });
      await results(await submitWork(client, ONE, ["next"]));
      const waited = world.runs[1].startedAt - world.runs[0].startedAt;
      expect(waited).toBeGreaterThanOrEqual(25_000);
      expect(waited).toBeLessThan(35_000);
    }));

  it.each([
    ["dies", (worker) => worker.kill()],
    ["stops", (worker) => worker.stop({ grace: 0 })],
  ])("is freed when its worker %s, and its task goes first again", (_name, end) =>
    simulate({}, async (world) => {
      const client = world.client();
      const activities = { once: (_input, ctx) => (ctx.run === 1 ? world.sleep("1h", ctx.signal) : "done") };
      const worker = await serveAmply(world, activities);
      const first = await occupy(client, ONE, { activity: "once" });
      const next = await submitWork(client, ONE, ["next"]);
      await started(world);
      await end(worker);
      const endedAt = world.now;
      await serveAmply(world, activities);
      await results([first, ...next]);
      expect(inputsRun(world)).toEqual(["holder", "holder", "next"]);
      expect(world.runs[2].startedAt - endedAt).toBeLessThan(90_000);
    }),
  );

  it("is freed when the worker of a hung handler dies", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const worker = await serveAmply(world, { deaf: () => world.sleep("1h") });
      const first = await occupy(client, ONE, { activity: "deaf" });
      await started(world);
      await first.cancel();
      await serveAmply(world);
      const [next] = await submitWork(client, ONE, ["next"]);
      await world.sleep("10s");
      await expectTask(next, { state: "parked", reason: "GROUP_AT_LIMIT" });
      worker.kill();
      expect(await next.result({ timeout: "90s" })).toBe("next");
    }));

  it("is freed when a task that has one is cancelled before any worker came", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const unserved = await occupy(client, ONE, { queue: "gpu" });
      const [next] = await submitWork(client, ONE, ["next"]);
      await unserved.cancel();
      expect(await next.result({ timeout: "5s" })).toBe("next");
    }));

  it("is recovered within eight minutes where its freeing was lost", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const [first, next] = await submitWork(client, ONE, ["first", "next"]);
      const heal = world.intercept((call) => (call.subject.startsWith("GR#") ? "fail" : undefined));
      await reaches(world, first, "completed");
      await world.sleep("40s");
      heal();
      expect(world.calls.length).toBeLessThan(1000);
      expect(world.runs).toHaveLength(1);
      expect(await next.result({ timeout: "8m" })).toBe("next");
    }));

  it("is needed again after a resume, an operator's retry and a continuation", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, {
        ask: (_input, ctx) => ctx.resumeValue ?? ctx.suspend(),
        flaky: (_input, ctx) => (ctx.run === 1 ? ctx.reject("no") : "retried"),
        step: (_input, ctx) => ctx.continueWith({ activity: "echo", input: "continued", delay: "5s" }),
      });
      const tasks = await submitAll(client, 3, (n) => ({ activity: ["ask", "flaky", "step"][n], group: ONE }));
      const holder = await occupy(client, ONE);
      await started(world, 4);
      await tasks[0].resume("resumed");
      await tasks[1].retry();
      await world.sleep("10s");
      expect(await client.groups.describe("g")).toMatchObject({ running: 1, waiting: 3 });
      await holder.cancel();
      expect(await results(tasks)).toEqual(["resumed", "retried", "continued"]);
      expect(peak(world.runs)).toBe(1);
    }));
});
