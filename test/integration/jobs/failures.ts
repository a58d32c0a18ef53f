import { describe, expect, it } from "vitest";
import { expectTask, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { children, forking, GATHER, inputsOf, runsOf, serveJobs, statesOf, submitFork } from "./scene.ts";

/** Each way in which a child can end without completing, and the code of its error. */
const ENDINGS = [
  [{ activity: "reject" }, "REJECTED"],
  [{ activity: "throws", retry: { maxAttempts: 2 } }, "ACTIVITY_FAILED"],
  [{ activity: "hold", timeout: "1s", retry: { maxAttempts: 1 } }, "TIMED_OUT"],
  [{ activity: "unknown", scheduleToStartTimeout: "2s" }, "WORKER_UNAVAILABLE"],
  [{ activity: "waits" }, "TIMED_OUT"],
  [{ activity: "huge" }, "PAYLOAD_TOO_LARGE"],
  [{ activity: "dies", queue: "doomed", maxWorkerLosses: 1 }, "WORKER_LOST"],
  [{ activity: "cancels" }, "CANCELLED"],
  [{ activity: "pass", input: { activity: "reject" } }, "REJECTED"],
  [forking([{ activity: "reject" }]), "CHILD_FAILED"],
  [forking([], { join: { activity: "reject" } }), "REJECTED"],
];

async function serveEndings(world) {
  const client = world.client();
  await serveJobs(
    world,
    {
      throws: () => Promise.reject(new Error("Broken.")),
      waits: (_input, ctx) => ctx.suspend({ timeout: "1s" }),
      huge: () => new Uint8Array(100 * 2 ** 20 + 1),
      cancels: (_input, ctx) => client.task(ctx.taskId).cancel(),
    },
    { concurrency: 20 },
  );
  const doomed = await serveJobs(world, { dies: () => doomed.kill() }, { queues: ["doomed"] });
}

describe("a child that does not complete", () => {
  it("cancels the rest, and fails the job with its id and error", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const steps = [{ activity: "echo" }, { activity: "hold" }, { activity: "flaky" }, { activity: "unknown" }];
      const task = await submitFork(client, steps, GATHER);
      const error = await task.result().catch((thrown) => thrown);
      const childId = runsOf(world, "flaky")[0].taskId;
      expect(error).toMatchObject({
        code: "CHILD_FAILED",
        message: expect.stringMatching(/Child 2 of 4, .* failed with REJECTED: Not yet\./),
        details: { childId, index: 2, error: { code: "REJECTED", message: "Not yet." } },
      });
      await world.until(() => runsOf(world, "hold")[0].endedAt, { within: "2s" });
      expect(await statesOf(client, task)).toEqual(["failed", "completed", "cancelled", "failed", "cancelled"]);
      await expectTask(task, { children: { total: 4, completed: 1, failed: 1, cancelled: 2 } });
      expect(runsOf(world, "gather")).toEqual([]);
    }));

  it("leaves the job alone while it has attempts left", () =>
    simulate({}, async (world) => {
      await serveJobs(world, { second: (_input, ctx) => (ctx.attempt === 1 ? ctx.retry() : "done") });
      expect(await (await submitFork(world.client(), [{ activity: "second" }])).result()).toEqual(["done"]);
    }));

  it("starts no further child, though another completes in the same report", () =>
    simulate({}, async (world) => {
      const end = world.now + 3000;
      const together = (index, ctx) =>
        world.sleep(end - world.now).then(() => (index === 2 ? ctx.reject("No.") : index));
      await serveJobs(world, { together });
      const task = await submitFork(world.client(), children(9, "together"), { concurrency: 3 });
      await expect(task.result()).rejects.toMatchObject({ code: "CHILD_FAILED" });
      await world.sleep("1s");
      const reports = world.calls.filter(({ subject }) => subject === "taskberth-census report");
      expect(reports.map(({ request }) => request.args.outcomes.length)).toContain(3);
      expect(inputsOf(world, "together").sort()).toEqual([0, 1, 2]);
      await expectTask(task, { children: { total: 9, completed: 2, failed: 1, cancelled: 6 } });
    }));

  it("ends its job, in whichever way it ends", () =>
    simulate({}, async (world) => {
      await serveEndings(world);
      const tasks = await Promise.all(ENDINGS.map(([step]) => submitFork(world.client(), [step])));
      const errors = await Promise.all(tasks.map((task) => task.result().catch((error) => error)));
      expect(errors.map(({ code, details }) => [code, details.error.code])).toEqual(
        ENDINGS.map(([, code]) => ["CHILD_FAILED", code]),
      );
    }));

  it('is an outcome like any other under "continue", in whichever way it ends', () =>
    simulate({}, async (world) => {
      await serveEndings(world);
      const steps = [...ENDINGS.map(([step]) => step), { activity: "echo", input: "last" }];
      const task = await submitFork(world.client(), steps, { onFailure: "continue", concurrency: 4, ...GATHER });
      const outcomes = await task.result();
      expect(outcomes.map(({ state, error, result }) => [state, error?.code ?? result])).toEqual([
        ...ENDINGS.map(([, code]) => [code === "CANCELLED" ? "cancelled" : "failed", code]),
        ["completed", "last"],
      ]);
      const { children: counts } = await task.describe({ follow: true });
      expect(counts).toEqual({ total: 12, completed: 1, failed: 10, cancelled: 1 });
    }));
});

describe("a child that completes", () => {
  it("reaches its parent though the function and the worker both die as it is recorded", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const doomed = await serveJobs(world, {}, { queues: ["doomed"] });
      const task = await submitFork(world.client(), children(1, "work", { queue: "doomed" }));
      await started(world, 2);
      const stop = world.intercept(({ operation, subject, body }) => {
        if (operation !== "PutItem" || !subject.startsWith("T#") || !body.includes("completed")) return undefined;
        stop();
        doomed.kill();
        return "die";
      });
      expect(await task.result()).toEqual([0]);
      expect(doomed.actor.state).not.toBe("running");
      expect(runsOf(world, "work")).toHaveLength(1);
    }));
});
