import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { upTo } from "../groups/scene.ts";
import { all, children, dieAfter, forking, GATHER, runsOf, serveJobs, submitFork, tasksOf } from "./scene.ts";

const follow = (task) => task.describe({ follow: true });

async function readsOf(world, work: () => Promise<unknown>): Promise<number> {
  const from = world.calls.length;
  await work();
  return world.calls.slice(from).filter(({ role, service }) => role === "submit" && service === "dynamodb").length;
}

describe("the handle of a job", () => {
  it("follows it to the step that runs, with that step's progress, and to that step's failure", () =>
    simulate({}, async (world) => {
      async function second(_input, ctx) {
        await ctx.progress({ half: true });
        await world.sleep("2s");
        return ctx.reject("No.");
      }
      await serveJobs(world, { second });
      const task = await world.client().submit(job({ activity: "pass", input: { activity: "second" } }));
      await started(world, 2);
      await world.sleep("1s");
      await expectTask(task, { state: "completed" });
      expect(await follow(task)).toMatchObject({ activity: "second", state: "running", progress: { half: true } });
      await world.sleep("2s");
      expect(await follow(task)).toMatchObject({ state: "failed", error: { code: "REJECTED" }, root: task.id });
    }));

  it("counts the children, and names the first of those that it waits for", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const steps = [...children(2), { activity: "reject" }, ...children(60, "transcode", { queue: "gpu" })];
      const task = await submitFork(client, steps, { onFailure: "continue" });
      await started(world, 4);
      await world.sleep("1s");
      const { state, children: counts, waitsForChildren, suspension } = await follow(task);
      expect({ state, suspension }).toEqual({ state: "suspended" });
      expect(counts).toEqual({ total: 63, completed: 2, failed: 1, cancelled: 0 });
      expect(waitsForChildren).toHaveLength(50);
      await expectTask(client.task(waitsForChildren[0]), { childIndex: 3, state: "parked", queue: "gpu" });
    }));

  it("takes as many reads after 12 steps and with 140 children as after 2 steps and with one", () =>
    simulate({}, async (world) => {
      const step = ({ left, count }, ctx) =>
        left > 0
          ? ctx.continueWith({ activity: "step", input: { left: left - 1, count } })
          : ctx.fork(children(count, "echo", { delay: "1h" }));
      await serveJobs(world, { step });
      const reads = [];
      for (const input of [
        { left: 2, count: 1 },
        { left: 12, count: 140 },
      ]) {
        const task = await world.client().submit(job({ activity: "step", input }));
        await world.sleep("5s");
        expect((await follow(task)).children.total).toBe(input.count);
        reads.push(await readsOf(world, () => follow(task)));
      }
      expect(reads).toEqual([3, 3]);
    }));

  it("names the root and the parent of every task, and lists by either", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const steps = [forking(children(1)), { activity: "pass", input: { activity: "work" } }];
      const task = await submitFork(client, steps, GATHER);
      await submitFork(client, children(1));
      await task.result();
      const tasks = await tasksOf(client, task);
      const places = tasks.map(({ activity, parent, childIndex }) => [
        activity,
        tasks.findIndex(({ id }) => id === parent),
        childIndex,
      ]);
      expect(places).toEqual([
        ["split", -1, undefined],
        ["split", 0, 0],
        ["echo", 1, 0],
        ["pass", 0, 1],
        ["work", 3, 1],
        ["gather", 0, undefined],
      ]);
      expect(new Set(tasks.map(({ root }) => root))).toEqual(new Set([task.id]));
      const activities = async (filter) => (await all(client.tasks.list(filter))).map(({ activity }) => activity);
      expect(await activities({ parent: task.id })).toEqual(["split", "pass", "gather"]);
      expect(await activities({ root: task.id, activity: "work" })).toEqual(["work"]);
      expect(await activities({ root: task.id, order: "oldest" })).toHaveLength(6);
      expect(await activities({ root: "unknown" })).toEqual([]);
    }));

  it("lists a job of several pages, each task once", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const task = await submitFork(client, [forking(children(110, "echo", { delay: "1h" })), ...children(1)]);
      await world.sleep("3s");
      expect((await tasksOf(client, task)).map(({ childIndex }) => childIndex)).toEqual([
        undefined,
        0,
        ...upTo(110),
        1,
      ]);
    }));

  it("lists the children of a join whose parent is past its retention", () =>
    simulate({ config: { retention: "1s" } }, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const input = forking(children(2), { join: { activity: "hold" } });
      const task = await client.submit(job({ activity: "pass", input }));
      await world.until(() => runsOf(world, "hold").length > 0);
      await world.sleep("3s");
      expect((await tasksOf(client, task)).map(({ activity }) => activity)).toEqual(["pass", "echo", "echo", "hold"]);
    }));

  it.each([
    ["a next step", { activity: "pass", input: { activity: "hold" } }],
    ["a join", forking([], { join: { activity: "hold" } })],
  ])("never names %s that is not there", (_what, request) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      dieAfter(world, ({ operation, body }) => operation === "PutItem" && body.includes("continuedAs"));
      const task = await client.submit(job(request));
      await reaches(world, task, "completed");
      const { continuedAs } = await task.describe();
      await expectTask(client.task(continuedAs), { activity: "hold", parent: task.id });
      await world.sleep("15s");
      expect(runsOf(world, "hold")).toHaveLength(1);
    }),
  );
});
