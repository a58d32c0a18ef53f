import { describe, expect, it } from "vitest";
import { expectTask, job, reaches } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { peak, upTo } from "../groups/scene.ts";
import { children, forking, GATHER, inputsOf, keysOf, runsOf, serveJobs, submitFork, tasksOf } from "./scene.ts";

describe("a fork", () => {
  it("runs each child once on a worker of one slot, which the parent does not hold", () =>
    simulate({}, async (world) => {
      await serveJobs(world, {}, { concurrency: 1 });
      const task = await submitFork(world.client(), children(5));
      expect(await task.result()).toEqual(upTo(5));
      expect(inputsOf(world, "echo").sort()).toEqual(upTo(5));
      expect(runsOf(world, "split")).toHaveLength(1);
    }));

  it("puts children on any queue, with options of their own", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const where = (_input, ctx) => ctx.queue;
      await serveJobs(world, { where });
      await serveJobs(world, { where }, { queues: ["gpu"], node: "n1" });
      const options = { node: "n1", priority: 1, tags: { part: "b" }, retry: { maxAttempts: 7 } };
      const task = await submitFork(client, [
        { activity: "where" },
        { activity: "where", queue: "gpu", delay: "5s", ...options },
      ]);
      expect(await task.result()).toEqual(["q", "gpu"]);
      expect((await tasksOf(client, task))[2].options).toEqual(options);
      const [near, far] = runsOf(world, "where");
      expect(far.startedAt - near.startedAt).toBeGreaterThan(4500);
    }));

  it("lets its children fork, continue, sleep and suspend", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world, {
        nap: (_input, ctx) => (ctx.run === 1 ? ctx.sleep("2s") : "slept"),
        wait: (_input, ctx) => ctx.resumeValue ?? ctx.suspend(),
      });
      const task = await submitFork(client, [
        forking(children(2)),
        forking(children(1), { join: { activity: "echo", input: "joined" } }),
        { activity: "pass", input: { activity: "pass", input: { activity: "echo", input: "continued" } } },
        { activity: "nap" },
        { activity: "wait" },
      ]);
      await world.until(async () => (await task.describe()).children?.completed === 4);
      const { waitsForChildren } = await task.describe();
      expect(waitsForChildren).toEqual([runsOf(world, "wait")[0].taskId]);
      await client.task(waitsForChildren[0]).resume("resumed");
      expect(await task.result()).toEqual([[0, 1], "joined", "continued", "slept", "resumed"]);
    }));

  it("goes on at once where there are no children", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      for (const options of [{}, GATHER]) {
        const task = await submitFork(world.client(), [], options);
        expect(await task.result({ timeout: "2s" })).toEqual([]);
      }
      expect(runsOf(world, "gather")).toHaveLength(1);
    }));

  it.each([
    ["an option", { priority: 9 }, "INVALID_REQUEST", /children\[2\]\.priority/],
    ["an unknown field", { inptu: 1 }, "INVALID_REQUEST", /children\[2\]/],
    ["an input", { input: new Uint8Array(100 * 2 ** 20 + 1) }, "PAYLOAD_TOO_LARGE", /children\[2\]\.input/],
  ])("fails its parent once for %s of one child, names the index, and starts none", (_what, bad, code, message) =>
    simulate({}, async (world) => {
      await serveJobs(world, { bad: (_input, ctx) => ctx.fork([...children(2), { activity: "echo", ...bad }]) });
      const task = await world.client().submit(job({ activity: "bad" }));
      await expect(task.result()).rejects.toMatchObject({ code, message: expect.stringMatching(message) });
      expect(world.runs).toHaveLength(1);
      expect(keysOf(world, "T", "FK", "FL")).toHaveLength(1);
    }),
  );

  it("is checked by the control plane too, for a worker that does not check it", () =>
    simulate({}, async (world) => {
      const spoil = (_input, ctx) => Object.assign(ctx.fork([]), { children: [{ activity: "echo" }, { input: 1 }] });
      await serveJobs(world, { spoil });
      const task = await world.client().submit(job({ activity: "spoil" }));
      await expect(task.result()).rejects.toThrow(/children\[1\]\.activity/);
      expect(keysOf(world, "T", "FK", "FL")).toHaveLength(1);
    }));

  it("refuses more than 10,000 children, and a fork from a call", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world, { many: (_input, ctx) => ctx.fork(children(10_001)) });
      await expect((await client.submit(job({ activity: "many" }))).result()).rejects.toThrow(/10,?000/);
      await expect(client.call(job(forking(children(1))))).rejects.toThrow(/cannot sleep, suspend, continue or fork/);
      expect(keysOf(world, "FK")).toEqual([]);
    }));

  it("keeps to its concurrency, in order, and counts a child that sleeps", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world, { nap: (_input, ctx) => (ctx.run === 1 ? ctx.sleep("10s") : null) });
      const task = await submitFork(client, [{ activity: "nap" }, ...children(6, "work")], { concurrency: 3 });
      await reaches(world, task, "suspended");
      await world.sleep(500);
      expect(await tasksOf(client, task)).toHaveLength(1 + 3);
      await task.result();
      expect(peak(runsOf(world, "work"))).toBe(2);
      expect(inputsOf(world, "work")).toEqual(upTo(6));
    }));

  it("keeps to a concurrency that spans banks", () =>
    simulate({}, async (world) => {
      await serveJobs(world, {}, { concurrency: 200 });
      const task = await submitFork(world.client(), children(150, "work"), { concurrency: 130 });
      expect(await task.result()).toEqual(upTo(150));
      expect(runsOf(world, "work")).toHaveLength(150);
      expect(peak(runsOf(world, "work"))).toBe(130);
    }));

  it("goes on during a drain", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const task = await submitFork(client, children(3), { concurrency: 1, ...GATHER });
      await client.drain();
      await serveJobs(world);
      expect(await task.result()).toHaveLength(3);
    }));

  it("makes no call while it waits", () =>
    simulate({}, async (world) => {
      const worker = await serveJobs(world, { wait: (_input, ctx) => ctx.suspend() });
      const task = await submitFork(world.client(), children(3, "wait"));
      await world.until(() => runsOf(world, "wait").length === 3);
      await worker.stop();
      const from = world.calls.length;
      await world.skip("30d");
      await world.sleep("2m");
      expect(world.calls.slice(from).filter(({ body }) => /"(T|FK|FL)#/.test(body) && !/IndexName/.test(body))).toEqual(
        [],
      );
      await expectTask(task, { state: "suspended" });
    }));
});
