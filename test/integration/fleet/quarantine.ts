import { describe, expect, it } from "vitest";
import { job } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import {
  broken,
  describeWorker,
  eventsOf,
  everQuarantined,
  failuresAmong,
  healthy,
  runsOf,
  runsOn,
  several,
  submitWork,
} from "./scene.ts";

/** One worker of two has been quarantined, and `device.lost` says whether it still fails. */
async function quarantined(world: World) {
  const device = { lost: true };
  const other = await healthy(world);
  const worker = await broken(world, {}, () => device.lost);
  expect(await failuresAmong(await submitWork(world, 10))).toBe(0);
  expect(everQuarantined(world)).toEqual([worker.id]);
  return { device, worker, other };
}

describe("a broken worker", () => {
  it("fails none of 40 tasks beside three healthy ones, and is shown with the evidence", () =>
    simulate({}, async (world) => {
      await several(3, () => healthy(world));
      const worker = await broken(world, { node: "gpu-7" });
      expect(await failuresAmong(await submitWork(world, 40))).toBe(0);
      const summary = expect.stringMatching(
        /^gpu-7 failed (\d+) of \1 with "device lost"; .* completed \d+ of those tasks$/,
      );
      const work = { queue: "q", activity: "work", summary };
      expect(eventsOf(world, "WorkerQuarantined")).toMatchObject([{ worker: worker.id, node: "gpu-7", ...work }]);
      expect((await describeWorker(world, worker)).quarantined).toMatchObject([work]);
      await world.until(() => worker.health().problems.some(({ code }) => code === "QUARANTINED"), { within: "1m" });
    }));

  it("has the attempts that it burnt given back", () =>
    simulate({}, async (world) => {
      await healthy(world);
      const worker = await broken(world);
      const tasks = await submitWork(world, 10, 1000);
      await failuresAmong(tasks);
      const { at } = world.events.find(({ type }) => type === "WorkerQuarantined");
      const later = world.runs.filter(({ run, startedAt }) => run === 2 && startedAt > at + 500);
      expect(runsOn(world, worker)).toHaveLength(9);
      expect(new Set(later.map(({ attempt }) => attempt))).toEqual(new Set([1]));
    }));

  describe("whose first quarantine was cut short", () => {
    /** The verdict and the event are stored, but the worker is not marked. Two minutes pass. */
    async function halfQuarantined(world: World) {
      await healthy(world);
      const worker = await broken(world);
      const mend = world.intercept(({ subject, body }) =>
        subject.startsWith("W#") && body.includes("trialAt") ? "fail" : undefined,
      );
      await failuresAmong(await submitWork(world, 10));
      await world.sleep("2m");
      mend();
      expect(everQuarantined(world)).toEqual([worker.id]);
      expect((await describeWorker(world, worker)).quarantined).toBeUndefined();
      return worker;
    }

    it("waits for its first trial from when it is really set aside, and has one event", () =>
      simulate({}, async (world) => {
        const worker = await halfQuarantined(world);
        const resumedAt = world.now;
        expect(await failuresAmong(await submitWork(world, 2, 2000))).toBe(0);
        const before = runsOn(world, worker).length;
        const [{ since }] = (await describeWorker(world, worker)).quarantined;
        expect(Date.parse(since)).toBeGreaterThan(resumedAt);
        expect(await failuresAmong(await submitWork(world, 6, 2000))).toBe(0);
        expect(runsOn(world, worker)).toHaveLength(before);
        expect(everQuarantined(world)).toEqual([worker.id]);
      }));

    it("has the attempts that it burnt meanwhile given back", () =>
      simulate({}, async (world) => {
        const worker = await halfQuarantined(world);
        const tasks = await submitWork(world, 2, 2000);
        await failuresAmong(tasks);
        const burnt = tasks.map((task) => runsOf(world, task)).filter(([first]) => first.worker === worker);
        expect(burnt.map((runs) => runs.map(({ attempt }) => attempt))).toEqual([[1, 1]]);
      }));
  });

  it("goes on serving its other activities", () =>
    simulate({}, async (world) => {
      const { worker } = await quarantined(world);
      const before = runsOn(world, worker).length;
      const tasks = await submitWork(world, 3, 2000);
      await world.client().call(job({ timeout: "1s" }));
      await failuresAmong(tasks);
      expect(runsOn(world, worker).slice(before)).toMatchObject([{ activity: "echo" }]);
    }));

  it("is tried now and then at no cost to the task, and restored when it succeeds", () =>
    simulate({}, async (world) => {
      const { device, worker } = await quarantined(world);
      const before = runsOn(world, worker).length;
      const tasks = await submitWork(world, 8, 30_000, { retry: { maxAttempts: 2 } });
      await world.sleep("70s");
      expect(runsOn(world, worker)).toHaveLength(before + 1);
      device.lost = false;
      expect(await failuresAmong(tasks)).toBe(0);
      expect(tasks.flatMap((task) => runsOf(world, task)).filter(({ attempt }) => attempt > 1)).toEqual([]);
      expect(eventsOf(world, "WorkerRestored")).toMatchObject([{ worker: worker.id, activity: "work" }]);
      expect((await describeWorker(world, worker)).quarantined).toBeUndefined();
    }));

  it("is tried with a task of one attempt only when that is long overdue, and the task's failure then stands", () =>
    simulate({}, async (world) => {
      const { worker } = await quarantined(world);
      const before = runsOn(world, worker).length;
      const tasks = await submitWork(world, 3, 6 * 60_000, { retry: { maxAttempts: 1 } });
      await world.sleep("9m");
      expect(runsOn(world, worker)).toHaveLength(before);
      expect(await failuresAmong(tasks)).toBe(1);
      expect(runsOn(world, worker)).toHaveLength(before + 1);
      expect(tasks.map((task) => runsOf(world, task).length)).toEqual([1, 1, 1]);
    }));

  it("is restored when an operator says so, and takes waiting work at once", () =>
    simulate({}, async (world) => {
      const { device, worker } = await quarantined(world);
      const { workers } = world.client();
      device.lost = false;
      const [, waiting] = await submitWork(world, 2, 60_000);
      expect(await workers.restore(worker.id)).toEqual({ restored: 1 });
      await world.until(() => runsOf(world, waiting)[0]?.worker === worker, { within: "1s" });
      expect(await workers.restore(worker.id)).toEqual({ restored: 0 });
      await expect(workers.restore("noSuchWorker01")).rejects.toMatchObject({ code: "NOT_FOUND" });
      expect(eventsOf(world, "WorkerRestored")).toMatchObject([{ summary: expect.stringContaining("an operator") }]);
    }));

  it("serves at the usual cost once it is the last", () =>
    simulate({}, async (world) => {
      const { other } = await quarantined(world);
      await other.stop();
      const [task] = await submitWork(world, 1);
      expect(await failuresAmong([task])).toBe(1);
      expect(
        runsOf(world, task)
          .map(({ attempt }) => attempt)
          .slice(-3),
      ).toEqual([1, 2, 3]);
    }));

  it("is found out by tasks that have only one attempt", () =>
    simulate({}, async (world) => {
      await several(2, () => healthy(world));
      const worker = await broken(world);
      const failures = await failuresAmong(await submitWork(world, 50, 200, { retry: { maxAttempts: 1 } }));
      expect(everQuarantined(world)).toEqual([worker.id]);
      expect(failures).toBeLessThanOrEqual(21);
    }));

  it.each([2, 3])("is one of two that are set aside where %i of four are broken", (count) =>
    simulate({}, async (world) => {
      await several(4 - count, () => healthy(world));
      const ids = (await several(count, () => broken(world))).map(({ id }) => id);
      expect(await failuresAmong(await submitWork(world, 14, 300, { retry: { maxAttempts: 4 } }))).toBe(0);
      expect(everQuarantined(world)).toHaveLength(2);
      expect(ids).toEqual(expect.arrayContaining(everQuarantined(world)));
    }),
  );

  it("counts as one of the workers that have the labels, however many others have the activity", () =>
    simulate({}, async (world) => {
      const labels = { gpu: "l4" };
      await several(3, () => healthy(world));
      await healthy(world, { labels });
      await several(2, () => broken(world, { labels }));
      expect(await failuresAmong(await submitWork(world, 12, 300, { requires: labels }))).toBe(0);
      expect(everQuarantined(world)).toHaveLength(1);
    }));

  it("is left alone by a queue that turns quarantine off, whose retries still go elsewhere", () =>
    simulate({ config: { queues: [{ name: "q", quarantine: false }] } }, async (world) => {
      await healthy(world);
      await broken(world);
      expect(await failuresAmong(await submitWork(world, 10))).toBe(0);
      expect(everQuarantined(world)).toEqual([]);
      expect(world.table.dump().filter((item) => item.conduct)).toEqual([]);
    }));
});
