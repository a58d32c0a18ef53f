import { describe, expect, it } from "vitest";
import { job, reaches } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { all, children, dieAfter, forking, keysOf, runsOf, serveJobs, submitFork, windDown } from "./scene.ts";

const BRIEF = { config: { retention: "1s", failedRetention: "1s" } };
const EVERYTHING = ["T", "P", "FK", "FL"];

describe("with a retention of one second", () => {
  it("large inputs, results and headers last until the join has ended, and then all go", () =>
    simulate(BRIEF, async (world) => {
      const [input, headers] = ["i".repeat(100_000), { trace: "h".repeat(8000) }];
      const seen = [];
      const activities = {
        wide: (_input, ctx) =>
          ctx.fork(
            [
              { activity: "size", input },
              { activity: "pass", input: { activity: "size", input } },
              forking([{ activity: "size", input }]),
              { activity: "reject" },
            ],
            { onFailure: "continue", join: { activity: "late", input, delay: "1h" } },
          ),
        size: (text, ctx) => text + ctx.headers.trace,
        late: async (text, ctx) => void seen.push(text + ctx.headers.trace, ...(await all(ctx.children()))),
      };
      const first = await serveJobs(world, activities);
      const task = await world.client().submit(job({ activity: "wide", headers }));
      await reaches(world, task, "completed");
      await first.stop();
      await windDown(world, EVERYTHING, 2);

      const second = await serveJobs(world, activities);
      await world.until(() => seen.length > 0);
      const both = input + headers.trace;
      const outcomes = [{ result: both }, { result: both }, { result: [both] }, { error: { code: "REJECTED" } }];
      expect(seen).toMatchObject([both, ...outcomes]);
      await second.stop();
      expect(await windDown(world, EVERYTHING)).toEqual([]);
    }));

  it("nothing is left of jobs that have failed, been cancelled or started over", () =>
    simulate(BRIEF, async (world) => {
      const client = world.client();
      const worker = await serveJobs(world);
      const holding = [forking(children(3, "hold"), { concurrency: 1 })];
      await submitFork(client, [...holding, { activity: "flaky" }]);
      await submitFork(client, children(1), { join: { activity: "reject" } });
      const [cancelled, restarted] = [await submitFork(client, holding), await submitFork(client, holding)];
      await world.until(() => runsOf(world, "hold").length === 3);
      await cancelled.cancel();
      await restarted.cancel();
      await restarted.retry({ input: { steps: [] } });
      await world.sleep("3s");
      await worker.stop();
      expect(await windDown(world, EVERYTHING)).toEqual([]);
    }));

  it("a join that has come and gone while its parent still owed it is not created again, and its fork goes", () =>
    simulate(BRIEF, async (world) => {
      const workers = [await serveJobs(world), await serveJobs(world, {}, { queues: ["joins"] })];
      dieAfter(world, ({ operation, body }) => operation.startsWith("SendMessage") && body.includes(":join"));
      const task = await submitFork(world.client(), children(1), { join: { activity: "work", queue: "joins" } });
      await world.sleep("5s");
      await expect(task.describe({ follow: true })).rejects.toMatchObject({ code: "NOT_FOUND" });
      await world.sleep("10s");
      await world.tick("expiry");
      await world.sleep("2s");
      expect(runsOf(world, "work")).toHaveLength(1);
      await Promise.all(workers.map((worker) => worker.stop()));
      expect(await windDown(world, EVERYTHING)).toEqual([]);
    }));

  it("a fork goes whose parent was cancelled as it was being stored, and no child is created", () =>
    simulate(BRIEF, async (world) => {
      const worker = await serveJobs(world);
      world.intercept(({ operation, body }) =>
        operation === "BatchWriteItem" && /"FL#.*steps/.test(body) ? { stallMs: 500 } : undefined,
      );
      const task = await submitFork(world.client(), children(3));
      await world.until(() => keysOf(world, "FK").length > 0);
      await task.cancel();
      await world.sleep("2s");
      await worker.stop();
      expect(await windDown(world, EVERYTHING)).toEqual([]);
      expect(
        world.calls.filter(({ operation, subject }) => operation === "PutItem" && subject.includes("cont:")),
      ).toEqual([]);
    }));
});
