import { describe, expect, it } from "vitest";
import { expectTask, reaches, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { upTo } from "../groups/scene.ts";
import { children, forking, GATHER, inputsOf, runsOf, serveJobs, submitFork } from "./scene.ts";

const failure = (task) => expect(task.result()).rejects.toMatchObject({ code: "CHILD_FAILED" });

describe("a retry of a job", () => {
  it("runs again only the children that did not complete, and those that never began", () =>
    simulate({}, async (world) => {
      await serveJobs(world, { slow: (input, ctx) => (ctx.run === 1 ? world.sleep("1m", ctx.signal) : input) });
      const steps = ["echo", "flaky", "slow", "echo", "echo"].map((activity, input) => ({ activity, input }));
      const task = await submitFork(world.client(), steps, { concurrency: 2 });
      await failure(task);
      const before = world.runs.length;
      await task.retry();
      expect(await task.result()).toEqual(upTo(5));
      const again = world.runs.slice(before).map(({ input }) => input);
      expect(again.sort()).toEqual([1, 2, 3, 4]);
      await expectTask(task, { children: { total: 5, completed: 5, failed: 0, cancelled: 0 } });
    }));

  it("keeps what has completed in nested forks, whether they failed or were cancelled", () =>
    simulate({}, async (world) => {
      await serveJobs(world, { slow: (input, ctx) => (ctx.run === 1 ? world.sleep("1m", ctx.signal) : input) });
      const nested = (activity) => forking([...children(1), { activity, input: activity }]);
      const task = await submitFork(world.client(), [nested("flaky"), nested("slow")]);
      await failure(task);
      await task.retry();
      expect(await task.result({ timeout: "20s" })).toEqual([
        [0, "flaky"],
        [0, "slow"],
      ]);
      expect(runsOf(world, "split")).toHaveLength(3);
      expect(runsOf(world, "echo")).toHaveLength(2);
    }));

  it("goes on from the step at which a child's chain failed", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const task = await submitFork(world.client(), [{ activity: "pass", input: { activity: "flaky", input: 7 } }]);
      await failure(task);
      await task.retry();
      expect(await task.result()).toEqual([7]);
      expect(runsOf(world, "pass")).toHaveLength(1);
    }));

  it("runs a failed join alone, which still has the outcomes", () =>
    simulate({ config: { retention: "1s" } }, async (world) => {
      const late = (_input, ctx) => (ctx.run === 1 ? ctx.reject("No.") : ctx.children()[Symbol.asyncIterator]().next());
      const worker = await serveJobs(world);
      await serveJobs(world, { late }, { queues: ["joins"] });
      const task = await submitFork(world.client(), children(2), { join: { activity: "late", queue: "joins" } });
      await expect(task.result()).rejects.toMatchObject({ code: "REJECTED" });
      await worker.stop();
      await world.skip("10m");
      await world.sleep("5s");
      await task.retry();
      expect(await task.result()).toMatchObject({ value: { index: 0, result: 0 } });
    }));

  it.each(["cancel", "continue"])('straight after a cancel gives every outcome, under "%s"', (onFailure) =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const task = await submitFork(world.client(), children(4, "work"), { concurrency: 2, onFailure, ...GATHER });
      await started(world, 3);
      for (const _ of upTo(2)) {
        const cancelling = task.cancel();
        await reaches(world, task, "cancelled");
        await task.retry();
        await cancelling;
      }
      expect((await task.result()).map(({ result }) => result)).toEqual(upTo(4));
      expect(runsOf(world, "gather")).toHaveLength(1);
    }),
  );

  it("with another input runs the parent's handler, and forks afresh", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const task = await submitFork(world.client(), [...children(1), { activity: "flaky" }]);
      await failure(task);
      await task.retry({ input: { steps: children(2) } });
      expect(await task.result()).toEqual([0, 1]);
      expect(inputsOf(world, "echo").sort()).toEqual([0, 0, 1]);
    }));

  it("is what the error asks for where a child is retried alone, and what a bulk retry does", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const task = await submitFork(client, children(1, "flaky"));
      await failure(task);
      const child = client.task(runsOf(world, "flaky")[0].taskId);
      await expect(child.retry()).rejects.toMatchObject({ code: "INVALID_STATE", details: { root: task.id } });
      expect(await client.tasks.retry({ queue: "q" })).toEqual({ retried: 1, skipped: 1 });
      expect(await task.result()).toEqual([0]);
    }));
});
