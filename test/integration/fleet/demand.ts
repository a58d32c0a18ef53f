import { describe, expect, it } from "vitest";
import { job, serve } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { submitAll } from "../dispatch/scene.ts";

const MEASURED = { config: { queues: [{ name: "q", metrics: true }] } };

async function demand(world: World) {
  await world.sleep("90s");
  return world.metrics.findLast(({ name }) => name === "Demand").value;
}

describe("demand", () => {
  it("is one for a trickle of short tasks, whichever workers run them, and zero once that ends", () =>
    simulate(MEASURED, async (world) => {
      const client = world.client();
      for (let each = 0; each < 3; each++)
        await serve(world, { echo: () => world.sleep("1s") }, { queues: ["o", "q"] });
      await (await client.submit(job())).result();
      const from = world.now;
      for (let each = 0; each < 15; each++) {
        await client.submit(job());
        await world.sleep("20s");
      }
      const readings = world.metrics.filter(({ name, at }) => name === "Demand" && at > from);
      expect(new Set(readings.map(({ value }) => value))).toEqual(new Set([1]));

      for (let each = 0; each < 6; each++) {
        await client.submit(job({ queue: "o" }));
        await world.sleep("20s");
      }
      expect(await demand(world)).toBe(0);
    }));

  it("counts 100 tasks with a misspelt activity as one, once a worker has shown that it cannot run them", () =>
    simulate(MEASURED, async (world) => {
      await submitAll(world.client(), 100, () => ({ activity: "ehco" }));
      expect(await demand(world)).toBe(100);
      await serve(world);
      expect(await demand(world)).toBe(1);
    }));

  it("counts all that no worker can run as one, beside those that run or wait for units", () =>
    simulate(MEASURED, async (world) => {
      await serve(world, {}, { concurrency: 4, resources: { gpu: 2 } });
      const impossible = [{ activity: "ehco" }, { needs: { gpu: 3 } }, { requires: { vram: 24 } }];
      await submitAll(world.client(), 6, (index) => impossible[index % 3]);
      await submitAll(world.client(), 3, () => ({ activity: "hold", needs: { gpu: 2 } }));
      expect(await demand(world)).toBe(1 + 3);
    }));
});
