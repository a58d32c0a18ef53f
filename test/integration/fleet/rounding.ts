import { describe, expect, it } from "vitest";
import { Promises } from "../../support/promises/index.ts";
import { expectTask, job, serve, started, UNHURRIED } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { results, submitAll } from "../dispatch/scene.ts";
import { upTo } from "./scene.ts";

const withVram = (world: World, vram: number) => serve(world, {}, { labels: { vram } });

/** Submits tasks that need from 1 to `count` of vram, with that as their input. */
const submitRange = (world: World, count: number, more = (_min: number) => ({})) =>
  submitAll(world.client(), count, (index) => ({
    input: index + 1,
    requires: { vram: { min: index + 1 } },
    ...more(index + 1),
  }));

/** A worker whose one slot is taken until the task that this gives is cancelled. */
async function busyWith(world: World, vram: number) {
  const [worker, runs] = [await withVram(world, vram), world.runs.length];
  const holder = await world.client().submit(job({ activity: "hold", requires: { vram } }));
  await started(world, runs + 1);
  return { worker, holder };
}

const backlogs = async (world: World) =>
  (await world.client().queues.describe("q")).unserved.map(({ requires, waiting }) => [requires, waiting]);

const inputsRunOn = (world: World, worker) =>
  world.runs.filter((run) => run.worker === worker && run.activity === "echo").map(({ input }) => input);

describe("many requirements", () => {
  it("share a backlog where they pick the same kinds, and keep their own where nobody meets them", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      new Promises(world);
      await busyWith(world, 16);
      await busyWith(world, 24);
      const tasks = await submitRange(world, 25);
      const expected = [
        [{ vram: [16, 24] }, 16],
        [{ vram: [24] }, 8],
        [{ vram: { min: 25 } }, 1],
      ];
      expect(await backlogs(world)).toEqual(expect.arrayContaining(expected));
      await expectTask(tasks[19], { reason: "POLLERS_AT_CAPACITY", parkedUnder: { vram: [24] } });
      await expectTask(tasks[24], { gap: 'needs vram of at least 25; the 2 workers of "q" have 16 or 24' });
    }));

  it("keep priority and age exact within a shared backlog, and leave nothing stored", () =>
    simulate({}, async (world) => {
      new Promises(world);
      const { worker, holder } = await busyWith(world, 24);
      const tasks = await submitRange(world, 20, (min) => ({ priority: min === 13 ? 1 : 3 }));
      await tasks[0].cancel();
      await holder.cancel();
      await results(tasks.slice(1));
      expect(inputsRunOn(world, worker)).toEqual([13, ...upTo(21).filter((min) => min > 1 && min !== 13)]);
      await world.sleep("2m");
      expect(world.table.items().filter(({ pk, sk }) => /^[QB]#/.test(pk) && sk !== "C")).toEqual([]);
    }));

  it("reach a new kind of worker at once, in order and only where it meets them", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      new Promises(world);
      await busyWith(world, 1000);
      const tasks = await submitRange(world, 140, (min) => ({ requires: { vram: { min: 141 - min } } }));
      const small = await withVram(world, 5);
      await results(tasks.slice(135));
      expect(inputsRunOn(world, small)).toEqual([136, 137, 138, 139, 140]);
      expect(await backlogs(world)).toEqual([[{ vram: [1000] }, 135]]);
    }));
});
