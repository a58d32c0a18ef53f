import { describe, expect, it } from "vitest";
import { expectTask, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { broken, everQuarantined, failuresAmong, healthy, runsOf, several, submitWork, work } from "./scene.ts";

/** A task has failed on a worker that is free, and the only other one is busy for a minute. */
async function waitingRetry(world: World) {
  const client = world.client();
  const busy = await healthy(world);
  await client.submit(work(60_000));
  await started(world);
  const failing = await broken(world, {}, (ms) => ms === 10);
  const task = await client.submit(work(10));
  await world.sleep("20s");
  return { client, busy, failing, task };
}

describe("a retry", () => {
  it("waits for a worker that it has not failed on, says so, and holds up no other task", () =>
    simulate({}, async (world) => {
      const { client, busy, failing, task } = await waitingRetry(world);
      await expectTask(task, { state: "parked", reason: "POLLERS_AT_CAPACITY", avoids: [failing.id] });
      const other = await client.submit(work(20));
      await world.until(() => runsOf(world, other).length === 1, { within: "1s" });
      await task.result();
      expect(runsOf(world, task).map(({ worker }) => worker.id)).toEqual([failing.id, busy.id]);
    }));

  it("goes back to the worker that it failed on once no other is live", () =>
    simulate({}, async (world) => {
      const { client, busy, task } = await waitingRetry(world);
      await client.workers.cordon(busy.id);
      await world.until(() => runsOf(world, task).length === 2, { within: "2500ms" });
    }));

  it.for([
    { before: "another attempt", maxAttempts: 3, minutes: 1 },
    { before: "its last attempt", maxAttempts: 2, minutes: 15 },
  ])("goes back to it after $minutes min before $before, though a busy worker is live", ({ maxAttempts, minutes }) =>
    simulate({}, async (world) => {
      const client = world.client();
      await healthy(world);
      await client.submit(work(20 * 60_000));
      await started(world);
      const failing = await broken(world, {}, () => world.runs.length === 2);
      const task = await client.submit(work(10, { retry: { maxAttempts } }));
      await task.result();
      const [first, second] = runsOf(world, task);
      expect(second.worker).toBe(failing);
      expect(Math.floor((second.startedAt - first.endedAt) / 60_000)).toBe(minutes);
    }),
  );

  it("hides no new task from the worker that it avoids, however many others do the same", () =>
    simulate({ config: { queues: [{ name: "q", quarantine: false }] } }, async (world) => {
      const client = world.client();
      await healthy(world);
      await client.submit(work(20 * 60_000));
      await started(world);
      await broken(world, { concurrency: 32 }, (ms) => ms === 10);
      await submitWork(world, 300, 10, { retry: { maxAttempts: 2 } });
      await started(world, 301);
      await world.sleep("1m");
      const task = await client.submit(work(20));
      await world.until(() => runsOf(world, task).length === 1, { within: "2s" });
      expect(world.runs).toHaveLength(302);
    }));

  it("does not wait for a worker that could not run it", () =>
    simulate({}, async (world) => {
      await healthy(world);
      await broken(world, { labels: { build: "v2" } });
      expect(await failuresAmong(await submitWork(world, 1, 10, { requires: { build: "v2" } }))).toBe(1);
      expect(world.runs.map(({ attempt }) => attempt)).toEqual([1, 2, 3]);
    }));

  it("tries every worker of a pool too large to be read whole before any a second time", () =>
    simulate({}, async (world) => {
      await several(10, () => broken(world));
      const retry = { maxAttempts: 11, initialDelay: "10ms", maxDelay: "10ms" };
      expect(await failuresAmong(await submitWork(world, 1, 10, { retry }))).toBe(1);
      expect(world.runs).toHaveLength(11);
      expect(new Set(world.runs.slice(0, 10).map(({ worker }) => worker)).size).toBe(10);
      expect(world.runs[10].startedAt - world.runs[0].startedAt).toBeLessThan(15_000);
      expect(everQuarantined(world)).toEqual([]);
    }));
});
