import { describe, expect, it } from "vitest";
import { expectTask, job, serve, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { results, submitAll } from "../dispatch/scene.ts";
import { describeWorker, healthy, several, submitWork, work } from "./scene.ts";

/** A worker of four units whose `work` gives back its own, and fails the test if another handler has one of them. */
function serveUnits(world: World, more = {}) {
  const inUse = new Set();
  async function holdUnits(ms, { resources: { gpu } }) {
    if (gpu.some((unit) => inUse.has(unit))) world.fail(new Error(`One of the units ${gpu} is in two handlers.`));
    for (const unit of gpu) inUse.add(unit);
    await world.sleep(ms);
    for (const unit of gpu) inUse.delete(unit);
    return gpu;
  }
  return serve(world, { work: holdUnits }, { concurrency: 8, resources: { gpu: 4 }, ...more });
}

describe("resources", () => {
  it("tell each handler which units are its own, and show how many are in use", () =>
    simulate({}, async (world) => {
      const worker = await serveUnits(world);
      const client = world.client();
      const tasks = [];
      for (const gpu of [1, 2, 2]) tasks.push(await client.submit(work(2000 * gpu, { needs: { gpu } })));
      expect(await describeWorker(world, worker)).toMatchObject({ resources: { gpu: 4 }, resourcesInUse: { gpu: 3 } });
      await expectTask(tasks[2], { state: "parked", reason: "POLLERS_AT_CAPACITY" });
      expect(await results(tasks)).toEqual([[0], [1, 2], [0, 3]]);
    }));

  it("are never given twice by submits that race on several queues and partitions", () =>
    simulate({ config: { queues: ["q", "r"].map((name) => ({ name, partitions: 2 })) } }, async (world) => {
      await several(2, () => serveUnits(world, { queues: ["q", "r"] }));
      world.table.watchers.add((_, item) => {
        const masks = Object.values(item?.slots?.M ?? {}).map(({ S }) => Number.parseInt(S.split("#").at(-1), 16));
        const overlap = masks.some((mask, index) => masks.slice(index + 1).some((other) => mask & other));
        if (overlap) world.fail(new Error(`The slots' units overlap: ${masks}.`));
      });
      const sizeOf = (index) => [1, 2, 1, 3, 4][index % 5];
      const submit = (index) =>
        world.client().submit(work(200, { queue: "qr"[index % 2], needs: { gpu: sizeOf(index) } }));
      const given = await results(await several(20, submit));
      expect(given.map(({ length }) => length)).toEqual(given.map((_, index) => sizeOf(index)));
    }));

  it.each([
    ["is cancelled", (_world, task) => task.cancel()],
    ["times out", (world) => world.sleep("3s")],
  ])("stay with a handler that goes on after it %s", (_how, end) =>
    simulate({}, async (world) => {
      await serveUnits(world);
      const options = { needs: { gpu: 4 }, timeout: "2s", retry: { maxAttempts: 1 } };
      const stubborn = await world.client().submit(work(8000, options));
      await started(world);
      await end(world, stubborn);
      await (await world.client().submit(work(10, options))).result();
      expect(world.runs[1].startedAt).toBeGreaterThanOrEqual(world.runs[0].endedAt);
    }),
  );

  it("say so where no live worker could ever fit a task, and keep no worker for it", () =>
    simulate({}, async (world) => {
      await several(2, () => serveUnits(world));
      const huge = await world.client().submit(work(10, { needs: { gpu: 8 } }));
      await expectTask(huge, { reason: "POLLERS_INCOMPATIBLE", gap: 'needs 8 of gpu; the 2 workers of "q" have 4' });
      await submitAll(world.client(), 8, () => work(60_000, { needs: { gpu: 1 } }));
      await world.until(() => world.runs.length === 8, { within: "2s" });
    }));

  it("leave the other slots of a worker without a free unit to tasks that need none", () =>
    simulate({}, async (world) => {
      await serveUnits(world);
      await submitAll(world.client(), 2, () => work(60_000, { needs: { gpu: 4 } }));
      await world.sleep("20s");
      expect(await world.client().call(job({ timeout: "1s" }))).toEqual({ n: 1 });
    }));

  it("are looked for without reading the workers that have a slot but no unit", () =>
    simulate({}, async (world) => {
      await several(12, () => serveUnits(world));
      const client = world.client({ role: "producer" });
      await submitAll(client, 12, () => work(10_000, { needs: { gpu: 4 } }));
      await started(world, 12);
      await world.until(() => !world.table.dump().some(({ pk }) => pk.S.startsWith("VR#")), { within: "8s" });
      const from = world.calls.length;
      const waiting = await client.submit(work(10, { needs: { gpu: 1 } }));
      const reads = world.calls.slice(from).filter(({ role, operation }) => role === "submit" && /Get/.test(operation));
      const workersRead = new Set(reads.flatMap(({ request }) => JSON.stringify(request).match(/"W#\w+/g) ?? []));
      expect(workersRead.size).toBeLessThanOrEqual(2);
      await waiting.result();
    }));

  it("take a worker on to its next queue, when a busy queue of many partitions has nothing that fits it", () =>
    simulate({ config: { queues: [{ name: "q", partitions: 8 }, { name: "next" }] } }, async (world) => {
      const needs = { gpu: 1 };
      await healthy(world, { queues: ["q", "next"], concurrency: 2, resources: needs });
      await submitWork(world, 1, 600_000, { needs });
      await several(12, () => healthy(world, { resources: needs }));
      await submitWork(world, 160, 10, { needs });
      await results(await submitWork(world, 4, 10, { queue: "next" }));
      expect((await world.client().queues.describe("q")).backlog.size).toBeGreaterThan(0);
    }));
});
