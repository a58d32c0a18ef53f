import { describe, expect, it } from "vitest";
import { expectTask, reaches, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { allCancelled, children, dieAfter, forking, GATHER, runsOf, serveJobs, submitFork } from "./scene.ts";

describe("a cancel of the root", () => {
  it("reaches descendants that run, wait, sleep, have continued or have forked", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world, { wait: (_input, ctx) => ctx.suspend() });
      const steps = [
        { activity: "hold" },
        { activity: "unknown" },
        { activity: "wait" },
        { activity: "echo", delay: "5s" },
        { activity: "pass", input: { activity: "hold" } },
        forking([forking([{ activity: "hold" }])]),
      ];
      const task = await submitFork(client, steps, GATHER);
      await world.until(() => runsOf(world, "hold").length === 3);
      expect(await task.cancel()).toEqual({ state: "cancelled" });
      await allCancelled(world, client, task, 9);
      await world.sleep("6s");
      expect(runsOf(world, "hold").filter(({ endedAt }) => !endedAt)).toEqual([]);
      expect([...runsOf(world, "echo"), ...runsOf(world, "gather")]).toEqual([]);
      await expect(task.result()).rejects.toMatchObject({ code: "CANCELLED" });
    }));

  it("reaches children that have not been created", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const task = await submitFork(world.client(), children(20, "work"), { concurrency: 2 });
      await started(world, 1 + 4);
      await task.cancel();
      await world.sleep("5s");
      expect(runsOf(world, "work")).toHaveLength(4);
      await expectTask(task, { children: { total: 20, completed: 2, failed: 0, cancelled: 18 } });
    }));

  it("wins over a stalled function that is about to create a child", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const task = await submitFork(world.client(), children(2), { concurrency: 1 });
      let hasStalled = false;
      world.intercept(({ operation, subject }) => {
        if (hasStalled || operation !== "PutItem" || !/:1 T$/.test(subject)) return undefined;
        hasStalled = true;
        return { stallMs: 3000 };
      });
      await world.until(() => hasStalled);
      await task.cancel();
      await world.sleep("6s");
      expect(runsOf(world, "echo")).toHaveLength(1);
    }));

  it("reaches the join", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const task = await submitFork(world.client(), children(1), { join: { activity: "hold" } });
      await started(world, 3);
      await task.cancel();
      expect(await task.describe({ follow: true })).toMatchObject({ activity: "hold", state: "cancelled" });
    }));

  it("that comes while a large fork is being started stops it in one step for each bank", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const task = await submitFork(world.client(), children(260, "echo", { delay: "1h" }));
      const steps = () =>
        world.calls.filter(({ operation, body }) => operation === "UpdateItem" && body.includes('"FK#')).length;
      await world.until(() => steps() === 2);
      await task.cancel();
      await world.sleep("10s");
      // Three banks are started and stopped, and two steps may each be taken twice where the cancel crosses one.
      expect(steps()).toBeLessThanOrEqual(3 + 3 + 2);
      expect(world.table.items().filter(({ doc }) => JSON.stringify(doc ?? "").includes("delayed"))).toEqual([]);
    }));

  it("stops children whose start nobody lived to record, though the job has since started over", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      dieAfter(world, ({ operation, body }) => operation.startsWith("SendMessage") && /cont:\w+:0/.test(body));
      const task = await submitFork(client, [{ activity: "hold" }]);
      await reaches(world, task, "suspended");
      await started(world, 2);
      await task.cancel();
      await task.retry({ input: { steps: [] } });
      await world.until(() => runsOf(world, "hold")[0].endedAt, { within: "30s" });
    }));
});
