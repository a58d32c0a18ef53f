// A queue's own concurrency, which holds beside any group.
import { describe, expect, it } from "vitest";
import { parseConfig } from "../../../shared/protocol/config.ts";
import { Promises } from "../../support/promises/index.ts";
import { expectTask, job, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { inputsRun, results, submitAll } from "../dispatch/scene.ts";
import { occupy, peak, serveAmply, submitWork, upTo } from "./scene.ts";

const limitedTo = (concurrency: number, more = {}) => ({ config: { queues: [{ name: "q", concurrency, ...more }] } });

describe("a queue's concurrency", () => {
  it("lets a vendor's 3 calls run at once, while each user's group allows 1", () =>
    simulate(limitedTo(3), async (world) => {
      const promises = new Promises(world);
      await Promise.all([serveAmply(world), serveAmply(world)]);
      const fields = (n) => ({ activity: "work", input: n % 8, group: { key: `user-${n % 8}`, concurrency: 1 } });
      await results(await submitAll(world.client(), 24, fields));
      expect(peak(world.runs)).toBe(3);
      for (const user of upTo(8)) expect(peak(world.runs.filter(({ input }) => input === user))).toBe(1);
      expect(world.runs.at(-1).endedAt - world.runs[0].startedAt).toBeLessThan(8 * 1300);
      await promises.afterWork();
    }));

  it("holds across partitions, workers and clients that submit at the same moment", () =>
    simulate(limitedTo(2, { partitions: 4 }), async (world) => {
      new Promises(world);
      await Promise.all(upTo(4).map(() => serveAmply(world, {}, { concurrency: 2 })));
      const tasks = await Promise.all(upTo(12).map((n) => submitWork(world.client(), undefined, [n])));
      await results(tasks.flat());
      expect(peak(world.runs)).toBe(2);
      expect(world.runs).toHaveLength(12);
    }));

  it("is not held by a task that nobody can start", () =>
    simulate(limitedTo(1), async (world) => {
      const client = world.client();
      await serveAmply(world);
      const unserved = await client.submit(job({ activity: "unknown", priority: 1 }));
      expect(await (await client.submit(job())).result({ timeout: "3s" })).toEqual({ n: 1 });
      await expectTask(unserved, { reason: "POLLERS_INCOMPATIBLE" });
    }));

  it("goes to the best waiting task, whichever worker that is for", () =>
    simulate(limitedTo(1), async (world) => {
      const client = world.client();
      await serveAmply(world);
      await world.worker({ queues: ["q"], activities: { other: (input) => input } });
      const tasks = await submitWork(client, undefined, upTo(4));
      await started(world);
      tasks.push(await client.submit(job({ activity: "other", input: "urgent", priority: 1 })));
      await results(tasks);
      expect(inputsRun(world)).toEqual([0, "urgent", 1, 2, 3]);
    }));

  it("counts calls, and lets queries pass", () =>
    simulate(limitedTo(1), async (world) => {
      const client = world.client();
      await serveAmply(world);
      const holder = await occupy(client, undefined);
      await started(world);
      expect(await client.query(job({ input: "query" }))).toBe("query");
      const refused = { code: "WORKER_UNAVAILABLE", details: { reason: "QUEUE_AT_LIMIT" } };
      await expect(client.call(job({ timeout: "2s" }))).rejects.toMatchObject(refused);

      await holder.cancel();
      await Promise.all(upTo(3).map(() => client.call(job({ activity: "work" }))));
      expect(peak(world.runs.filter(({ activity }) => activity === "work"))).toBe(1);
    }));

  it("is a reason of its own, which pages nobody, fails nothing and bounds the demand", () =>
    simulate(limitedTo(2, { availabilityTimeout: "10s", unservedAlarmAfter: "10s", metrics: true }), async (world) => {
      const client = world.client();
      await serveAmply(world);
      const tasks = await submitWork(client, undefined, upTo(9), { activity: "hold" });
      await world.sleep("150s");
      await expectTask(tasks[8], { state: "parked", reason: "QUEUE_AT_LIMIT" });
      const unserved = [{ reason: "QUEUE_AT_LIMIT", waiting: 7 }];
      expect(await client.queues.describe("q")).toMatchObject({ concurrency: 2, running: 2, unserved });
      expect(world.events.filter(({ detail }) => detail.page)).toEqual([]);
      expect(world.metrics.findLast(({ name }) => name === "Demand").value).toBe(2);
    }));

  it("stays with a cancelled handler that goes on, until it ends", () =>
    simulate(limitedTo(1), async (world) => {
      const client = world.client();
      await serveAmply(world, { deaf: () => world.sleep("3m") });
      const first = await occupy(client, undefined, { activity: "deaf" });
      await started(world);
      await first.cancel();
      await results(await submitWork(client, undefined, ["next"]));
      expect(peak(world.runs)).toBe(1);
      expect(world.runs[1].startedAt - world.runs[0].endedAt).toBeLessThan(1000);
    }));

  it.each([
    ["dies", (worker) => worker.kill(), 70_000],
    ["stops", (worker) => worker.stop({ grace: 0 }), 2000],
  ])("is freed when a worker %s", (_name, end, withinMs) =>
    simulate(limitedTo(1), async (world) => {
      const worker = await serveAmply(world);
      await occupy(world.client(), undefined);
      await started(world);
      await serveAmply(world);
      const endedAt = world.now;
      await end(worker);
      await started(world, 2);
      expect(world.runs[1].startedAt - endedAt).toBeLessThan(withinMs);
    }),
  );

  it("holds together with the queue's rate limit", () =>
    simulate(limitedTo(2, { rateLimit: { perSecond: 1 } }), async (world) => {
      await serveAmply(world, { slow: () => world.sleep("5s") });
      await results(await submitWork(world.client(), undefined, upTo(6), { activity: "slow" }));
      const gaps = world.runs.slice(1).map((run, index) => run.startedAt - world.runs[index].startedAt);
      expect(peak(world.runs)).toBe(2);
      expect(Math.min(...gaps)).toBeGreaterThan(950);
      expect(Math.max(...gaps)).toBeLessThan(4500);
    }));

  it("follows a deploy that raises it or takes it away, and then leaves nothing stored", () =>
    simulate(limitedTo(1), async (world) => {
      await serveAmply(world, { slow: () => world.sleep("2m") });
      const tasks = await submitWork(world.client(), undefined, upTo(5), { activity: "slow" });
      await started(world);
      world.redeploy(limitedTo(3).config);
      await world.sleep("35s");
      expect(world.runs).toHaveLength(3);
      world.redeploy({ queues: [{ name: "q" }] });
      await world.sleep("35s");
      expect(world.runs).toHaveLength(5);
      await results(tasks);
      await world.until(() => world.table.dump().every(({ pk }) => !pk.S.startsWith("QP#")), { within: "4m" });
    }));

  it.each([0, 1001, 1.5, "3"])("of %j is refused by name", (concurrency) => {
    expect(() => parseConfig(limitedTo(concurrency).config)).toThrow(/queues.*concurrency.*from 1 to 1000/);
  });
});
