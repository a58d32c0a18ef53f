import { describe, expect, it } from "vitest";
import { readTasks } from "../../../cli/impact/demands.ts";
import { upTo } from "../../../shared/protocol/collections.ts";
import { PACKED_LABEL } from "../../../shared/protocol/offers.ts";
import { expectTask, job, reaches, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";

const [V1, V2] = [{ build: "v1" }, { build: "v2" }];
const order = (world) => world.runs.map(({ taskId }) => taskId);

describe("a move", () => {
  it("frees a pinned task, whose caller gets the result and whose submit can still be repeated", () =>
    simulate({}, async (world) => {
      await serve(world, {}, { queues: ["other"], labels: V2 });
      const request = job({ id: "t", requires: V1, node: "old", unique: { key: "k" }, delay: "1s" });
      const task = await world.client().submit(request);
      const result = task.result();
      await reaches(world, task, "parked");
      const { createdAt, parkedAt } = await task.describe();
      expect(await task.move({ queue: "other", node: null })).toEqual({ moved: true });
      await expectTask(task, { queue: "other", reason: "POLLERS_INCOMPATIBLE", createdAt, parkedAt });
      expect((await world.client().submit({ ...request, id: "again" })).id).toBe("t");
      await task.move({ requires: V2 });
      expect(await result).toEqual({ n: 1 });
      expect(await task.move({ requires: V2 })).toEqual({ moved: false });
      expect((await world.client().submit(request)).created).toBe(false);
      expect((await world.client().queues.describe("q")).unserved).toEqual([]);
    }));

  it("keeps a task's age, and its place behind older ones", () =>
    simulate({}, async (world) => {
      const client = world.client();
      for (const id of "abc") await client.submit(job({ id, requires: id === "b" ? V1 : undefined }));
      await client.task("b").move({ requires: null });
      await serve(world);
      await started(world, 3);
      expect(order(world)).toEqual(["a", "b", "c"]);
    }));

  it("keeps the order of one request, however often its tasks are moved", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.submitMany([..."abcdef"].map((id) => job({ id, requires: V1 })));
      for (const id of "fbdaec") await client.task(id).move({ requires: V2 });
      for (const id of "ecafdb") await client.task(id).move({ requires: null });
      await serve(world);
      await started(world, 6);
      expect(order(world).join("")).toBe("abcdef");
    }));

  it("lets no tenant's moved tasks starve another's", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const ids = ["a1", "a2", "a3", "a4", "b1", "b2"];
      for (const id of ids) await client.submit(job({ id, requires: V1, fairnessKey: id[0] }));
      for (const id of ids) await client.task(id).move({ requires: null });
      await serve(world);
      await started(world, 6);
      expect(order(world)).toEqual(["a1", "b1", "a2", "b2", "a3", "a4"]);
    }));

  it("keeps a default that it has cleared from what the task starts on that queue", () =>
    simulate({ config: { queues: [{ name: "q", defaults: { node: "old" } }] } }, async (world) => {
      await serve(world, {
        split: (_input, ctx) => ctx.fork([{ activity: "echo" }], { join: { activity: "echo", input: 7 } }),
      });
      const task = await world.client().submit(job({ activity: "split" }));
      await task.move({ node: null });
      expect(await task.result({ timeout: "1m" })).toBe(7);
    }));

  it("keeps the permit and the order of a group", () =>
    simulate({}, async (world) => {
      await serve(world, {}, { queues: ["other"], concurrency: 3 });
      const client = world.client();
      for (const id of "abc") await client.submit(job({ id, group: { key: "g", ordered: true } }));
      for (const id of "cba") await client.task(id).move({ queue: "other", priority: id === "c" ? 1 : 5 });
      await started(world, 3);
      expect(order(world)).toEqual(["a", "b", "c"]);
    }));

  it("reorders the line of a group that goes by priority", () =>
    simulate({}, async (world) => {
      const client = world.client();
      for (const id of "abc") await client.submit(job({ id, group: { key: "g", concurrency: 1 } }));
      await client.task("c").move({ priority: 1 });
      await client.task("a").move({ priority: 5 });
      await serve(world);
      await started(world, 3);
      expect(order(world)).toEqual(["a", "c", "b"]);
    }));

  it("is inherited by a continuation, by children still to start, by a join and by a cleanup", () =>
    simulate({}, async (world) => {
      const children = [{ activity: "pause" }, { activity: "echo" }];
      const activities = {
        split: (_input, ctx) => ctx.fork(children, { concurrency: 1, join: { activity: "next" } }),
        pause: (_input, ctx) => (ctx.resumeValue ? null : ctx.suspend()),
        next: (_input, ctx) => ctx.continueWith({ activity: "refuse" }),
        refuse: (_input, ctx) => ctx.reject("no"),
      };
      const old = await serve(world, activities, { labels: V1 });
      const client = world.client();
      const task = await client.submit(job({ activity: "split", requires: V1, cleanup: { activity: "echo" } }));
      await started(world, 2);
      const child = client.task(world.runs[1].taskId);
      await reaches(world, child, "suspended");
      await old.stop();
      await serve(world, activities, { queues: ["new"], labels: V2 });
      for (const one of [task, child]) await one.move({ queue: "new", requires: V2 });
      await child.resume(true);
      await started(world, 7);
      expect(world.runs.slice(2).map(({ activity }) => activity)).toEqual(["pause", "echo", "next", "refuse", "echo"]);
    }));

  it("exchanges the defaults that place a task for those of its new queue, and clears one for null", () =>
    simulate(
      {
        config: {
          queues: [
            { name: "q", defaults: { requires: V1, node: "old", timeout: "5m" } },
            { name: "new", defaults: { requires: V2, priority: 1 } },
          ],
        },
      },
      async (world) => {
        const task = await world.client().submit(job({ priority: 4, delay: "1h" }));
        await task.move({ queue: "new" });
        expect((await task.describe()).options).toEqual({ requires: V2, priority: 4, timeout: 300_000 });
        await task.move({ requires: null });
        expect((await task.describe()).options).toEqual({ priority: 4, timeout: 300_000 });
        await expect(task.move({ queue: "nwe" })).rejects.toMatchObject({ message: expect.stringContaining('"new"') });
      },
    ));

  it("begins a scheduleToStartTimeout again on another queue", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ scheduleToStartTimeout: "1m" }));
      await world.sleep("50s");
      await task.move({ queue: "other" });
      await world.sleep("50s");
      await expectTask(task, { state: "parked" });
      await world.sleep("15s");
      await expectTask(task, { state: "failed" });
    }));

  it("is refused for a task that runs or has ended, and where it asks for nothing", () =>
    simulate({}, async (world) => {
      await serve(world);
      const task = await world.client().submit(job({ activity: "hold" }));
      await started(world);
      await expect(task.move({ priority: 1 })).rejects.toMatchObject({ details: { state: "running" } });
      await task.cancel();
      await expect(task.move({ priority: 1 })).rejects.toMatchObject({ details: { state: "cancelled" } });
      await expect(task.move({})).rejects.toMatchObject({ code: "INVALID_REQUEST" });
      await expect(task.move({ priority: 9 })).rejects.toThrow("priority");
      await expect(world.client().task("none").move({ priority: 1 })).rejects.toMatchObject({ code: "NOT_FOUND" });
    }));
});

describe("what is upcoming", () => {
  it("counts the children without a seat in every bank, follows a move, and is read only when asked for", () =>
    simulate({}, async (world) => {
      const children = upTo(300).map((index) => ({ activity: "part", queue: index < 250 ? undefined : "fixed" }));
      const join = { activity: "join", input: new Uint8Array(1), requires: null };
      await serve(world, { split: (_input, ctx) => ctx.fork(children, { concurrency: 130, join }) }, { labels: V1 });
      const task = await world.client().submit(job({ activity: "split", requires: V1, cleanup: { activity: "echo" } }));
      await world.sleep("1m");
      await task.move({ queue: "new", requires: V2 });

      const part = { role: "child", activity: "part", requires: V2 };
      expect((await task.describe({ upcoming: true })).upcoming).toEqual([
        { role: "cleanup", activity: "echo", queue: "new", count: 1, inherits: ["queue"] },
        {
          role: "join",
          activity: "join",
          queue: "new",
          requires: PACKED_LABEL,
          count: 1,
          inherits: ["queue", "node", "needs"],
        },
        { ...part, queue: "new", count: 120, inherits: ["queue", "node", "requires", "needs"] },
        { ...part, queue: "fixed", count: 50, inherits: ["node", "requires", "needs"] },
      ]);
      expect((await task.describe()).upcoming).toBeUndefined();
      await task.cancel();
      expect((await task.describe({ upcoming: true })).upcoming).toEqual([]);
    }));
});

it("impact sees a join that starts while it reads", () =>
  simulate({}, async (world) => {
    const join = { activity: "echo", delay: "1h" };
    const activities = {
      split: (_input, ctx) => ctx.fork([{ activity: "pause", requires: null }], { join }),
      pause: (_input, ctx) => (ctx.resumeValue ? null : ctx.suspend()),
    };
    await serve(world, activities, { labels: V1 });
    const client = world.client();
    await client.submit(job({ activity: "split", requires: V1 }));
    await started(world, 2);
    await world.sleep("5s");
    const describeLate = async (id, options) => {
      await client
        .task(world.runs[1].taskId)
        .resume(true)
        .catch(() => {});
      await world.sleep("2s");
      return client.task(id).describe(options);
    };
    const overtaken = { tasks: client.tasks, task: (id) => ({ describe: (options) => describeLate(id, options) }) };
    const { demands } = await readTasks(overtaken, 1000, () => {});
    expect(demands).toContainEqual(
      expect.objectContaining({ state: "delayed", placement: expect.objectContaining({ requires: V1 }) }),
    );
  }));
