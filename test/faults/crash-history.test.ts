import { describe, expect } from "vitest";
import { sumOf } from "../../shared/protocol/collections.ts";
import { crashPoints } from "../support/crash-points.ts";
import { Historian } from "../support/simulation/historian.ts";
import { job, reaches, serve, started } from "../support/stage.ts";
import type { World } from "../support/world/index.ts";

const start = "2027-01-04T09:00:10Z";

async function totals(world: World) {
  const minutes = await world.client().queues.history("q");
  return {
    started: sumOf(minutes, ({ started }) => started),
    completed: sumOf(minutes, ({ completed }) => completed),
    isInDoubt: minutes.slice(0, -1).some(({ incomplete }) => incomplete),
  };
}

describe("at every crash point, a queue's history counts nothing twice", () => {
  for (const concurrency of [1, 65]) {
    crashPoints(`a worker of ${concurrency} slots reports a run, which is counted or said to be in doubt`, {
      start,
      async arrange(world) {
        const historian = new Historian(world);
        await serve(world, { echo: () => world.sleep("1s") }, { concurrency });
        const task = await world.client().submit(job());
        await started(world);
        return { historian, task };
      },
      act: (world) => world.sleep("2s"),
      async check(world, _acted, { historian, task }) {
        await reaches(world, task, "completed");
        await world.sleep("2m");
        await historian.audit({ exactly: false });
        const { completed, isInDoubt } = await totals(world);
        expect(completed === 1 || isInDoubt).toBe(true);
      },
    });
  }

  crashPoints("a sweep files a minute with an ended run and one that goes on, and the worker then leaves", {
    start,
    async arrange(world) {
      const resumeTicks = world.outage("scheduler");
      const worker = await serve(world, { slow: () => world.sleep("65s") }, { concurrency: 2 });
      await world.client().submit(job({ activity: "slow" }));
      await (await world.client().submit(job())).result();
      await world.sleep("60s");
      return { worker, resumeTicks };
    },
    focus: ({ body }) => /"(H#|X#sweep|W#)/.test(body),
    async act(world, { worker, resumeTicks }) {
      await world.tick("expiry").catch(() => {});
      await world.sleep("7s");
      await worker.stop();
      resumeTicks();
    },
    async check(world) {
      await world.sleep("3m");
      const { started, completed, isInDoubt } = await totals(world);
      expect(started).toBeLessThanOrEqual(2);
      expect(completed).toBeLessThanOrEqual(2);
      expect(started + completed === 4 || isInDoubt).toBe(true);
    },
  });
});
