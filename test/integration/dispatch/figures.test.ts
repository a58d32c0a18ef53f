import { describe, expect, it } from "vitest";
import { job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure } from "../sdk/stage.ts";
import { lastGauge, results, submitAll, total } from "./scene.ts";

describe("a queue's description", () => {
  it("is exact up to 1,000 tasks, and shows a starving priority by its age", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await submitAll(client, 10, () => ({ priority: 5 }));
      await world.sleep("1m");
      await submitAll(client, 990, () => ({ priority: 1 }));
      const { backlog } = await client.queues.describe("q");
      expect(backlog).toMatchObject({ size: 1000, estimated: false });
      expect(
        backlog.byPriority.map(({ priority, size, oldestAgeMs }) => [priority, size, oldestAgeMs > 60_000]),
      ).toEqual([
        [1, 990, false],
        [5, 10, true],
      ]);
    }));

  it("says that it estimates beyond that, from a bounded read, and still finds every priority", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await submitAll(client, 4000, (index) => ({ priority: index === 0 ? 5 : 1 }));
      const before = world.calls.length;
      const { backlog } = await client.queues.describe("q");
      expect(backlog.estimated).toBe(true);
      expect(Math.abs(backlog.size - 4000)).toBeLessThan(800);
      expect(backlog.byPriority.map(({ priority }) => priority)).toEqual([1, 5]);
      const read = world.calls.slice(before).reduce((sum, call) => sum + (call.response?.Count ?? 0), 0);
      expect(read).toBeLessThan(1700);
    }));

  it.each([20, 70])("averages a flow of %i s over a whole minute, and gives its workers", (seconds) =>
    simulate({}, async (world) => {
      const worker = await serve(world, {}, { concurrency: 4, node: "n" });
      const client = world.client();
      for (let second = 0; second < seconds; second++) await Promise.all([submitAll(client, 2), world.sleep("1s")]);
      const { rates, workers } = await client.queues.describe("q");
      const average = (2 * Math.min(seconds, 60)) / 60;
      expect(Math.abs(rates.added / average - 1)).toBeLessThan(0.1);
      expect(Math.abs(rates.dispatched / average - 1)).toBeLessThan(0.1);
      expect(workers).toMatchObject([{ id: worker.id, node: "n", concurrency: 4, slotsInUse: 0 }]);
    }),
  );
});

describe("a listing", () => {
  it("pages through each state, and filters", () =>
    simulate({ config: { queues: [{ name: "q", partitions: 2 }, { name: "r" }] } }, async (world) => {
      const client = world.client();
      const ids = async (filter) => (await collect(client.tasks.list(filter))).map(({ id }) => id);
      await serve(world, { refuse: (_input, ctx) => ctx.reject("no") }, { concurrency: 2 });
      await (await client.submit(job({ id: "done" }))).result();
      await failure((await client.submit(job({ id: "failed", activity: "refuse", fairnessKey: "k" }))).result());
      const since = new Date(world.now);
      await client.submit(job({ id: "running", activity: "hold" }));
      await client.submit(job({ id: "delayed", queue: "r", delay: "1d" }));
      await submitAll(client, 250, () => ({ activity: "unserved" }));

      expect(new Set(await ids({})).size).toBe(254);
      expect((await ids({})).slice(-2)).toEqual(["failed", "done"]);
      expect(new Set(await ids({ state: "parked" })).size).toBe(250);
      expect(await ids({ state: "running" })).toEqual(["running"]);
      expect(await ids({ state: "delayed" })).toEqual(["delayed"]);
      expect(await ids({ queue: "r" })).toEqual(["delayed"]);
      expect(await ids({ errorCode: "REJECTED" })).toEqual(["failed"]);
      expect(await ids({ fairnessKey: "k" })).toEqual(["failed"]);
      expect(await ids({ activity: "echo", since })).toEqual(["delayed"]);
      expect(await ids({ until: since })).toEqual(["failed", "done"]);
    }));
});

describe("metrics", () => {
  it("are totals, and a queue's own only where it opts in", () =>
    simulate(
      {
        config: {
          queues: [
            { name: "q", metrics: true },
            { name: "r", rateLimit: { perSecond: 0.1 } },
          ],
        },
      },
      async (world) => {
        await serve(world, {}, { queues: ["q", "r"], concurrency: 3 });
        const client = world.client();
        await client.submit(job({ activity: "hold" }));
        await results(await submitAll(client, 2, () => ({ queue: "r" })));
        await submitAll(client, 4, () => ({ activity: "unserved" }));
        await world.sleep("2m");

        expect([total(world, "SyncMatches"), total(world, "BacklogMatches")]).toEqual([1, 2]);
        expect([total(world, "SyncMatches", "q"), total(world, "BacklogMatches", "r")]).toEqual([1, 0]);
        for (const name of ["SyncDispatchLatency", "BacklogDispatchLatency", "Throttles", "EmptyPolls", "BacklogAge"]) {
          expect(total(world, name), name).toBeGreaterThan(0);
        }
        expect(["BacklogSize", "SlotsUsed", "SlotsFree"].map((name) => lastGauge(world, name))).toEqual([4, 1, 2]);
        expect(world.metrics.findLast(({ name }) => name === "Demand")).toMatchObject({
          // The four that no worker can run count as one.
          value: 2,
          dimensions: { Queue: "q" },
        });
      },
    ));
});

describe("waiting", () => {
  it("costs about the same for each address, however many a queue has", async () => {
    const itemsRead = (nodes: number) =>
      simulate({}, async (world) => {
        await submitAll(world.client(), nodes, (node) => ({ node: `n${node}` }));
        await world.sleep("6m");
        const before = world.calls.length;
        await world.sleep("6m");
        return world.calls.slice(before).reduce((sum, call) => sum + (call.response?.Count ?? 0), 0) / nodes;
      });
    expect(await itemsRead(30)).toBeLessThan(1.2 * (await itemsRead(10)));
  });
});
