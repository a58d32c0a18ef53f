import { describe, expect, it } from "vitest";
import { serve, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { healthy, runsOf, runsOn, several, upTo, work } from "./scene.ts";

const FOUR_UNITS = { concurrency: 8, resources: { gpu: 4 } };
const small = (ms: number, more = {}) => work(ms, { needs: { gpu: 1 }, ...more });
const large = (more = {}) => work(100, { needs: { gpu: 4 }, ...more });
const earmarked = (world: World) => world.table.dump().filter((item) => item.earmark);

/** Submits a small task every `everyMs`, each of which takes two seconds, until the function that it gives is called. */
function stream(world: World, everyMs: number, more = {}) {
  const client = world.client();
  let flowing = true;
  async function flow() {
    while (flowing) await Promise.all([client.submit(small(2000, more)), world.sleep(everyMs)]);
  }
  const ended = flow();
  return () => {
    flowing = false;
    return ended;
  };
}

async function expectStartWithin(world: World, task, within: string) {
  await world.until(() => runsOf(world, task).length > 0, { within });
}

describe("a task that needs a whole worker", () => {
  it.each([1, 3])(
    "is not starved by a stream of small ones in %i partitions, and keeps only one worker",
    (partitions) =>
      simulate({ config: { queues: [{ name: "q", partitions }] } }, async (world) => {
        await several(2, () => healthy(world, FOUR_UNITS));
        const stop = stream(world, 300);
        await world.sleep("2s");
        let mostKept = 0;
        world.runWatchers.add(() => {
          mostKept = Math.max(mostKept, earmarked(world).length);
        });
        await expectStartWithin(world, await world.client().submit(large()), "4s");
        await stop();
        expect(mostKept).toBe(1);
        await world.until(() => earmarked(world).length === 0, { within: "2s" });
      }),
  );

  it("is not starved by a stream from another queue", () =>
    simulate({}, async (world) => {
      await healthy(world, { ...FOUR_UNITS, queues: ["q", "other"] });
      const stop = stream(world, 600, { queue: "other" });
      await world.sleep("2s");
      await expectStartWithin(world, await world.client().submit(large()), "3s");
      await stop();
    }));

  it("is not starved while it holds a permit of its group", () =>
    simulate({}, async (world) => {
      await healthy(world, FOUR_UNITS);
      const group = { key: "tenant", concurrency: 4 };
      const stop = stream(world, 700, { group });
      await world.sleep("2s");
      await expectStartWithin(world, await world.client().submit(large({ group })), "4s");
      await stop();
    }));

  it.each([
    ["the same needs", {}],
    ["other needs", { needs: { gpu: 3 } }],
  ])("takes over the worker that is kept for a lower priority with %s", (_which, needs) =>
    simulate({}, async (world) => {
      await healthy(world, FOUR_UNITS);
      const stop = stream(world, 600);
      await world.sleep("2s");
      await world.client().submit(large({ priority: 5, ...needs }));
      await world.until(() => earmarked(world).length === 1);
      await expectStartWithin(world, await world.client().submit(large({ priority: 1 })), "3s");
      await stop();
    }),
  );

  it.each([
    ["it is cancelled", (_client, task) => task.cancel()],
    ["its queue is paused", (client) => client.queues.pause("q")],
  ])("lets its worker go when %s", (_when, act) =>
    simulate({}, async (world) => {
      const worker = await healthy(world, { ...FOUR_UNITS, queues: ["q", "other"] });
      const client = world.client();
      await client.submit(small(600_000));
      const task = await client.submit(large());
      const held = await client.submit(small(10, { queue: "other" }));
      await world.sleep("2s");
      expect(runsOf(world, held)).toEqual([]);
      expect((await client.queues.describe("q")).unserved).toMatchObject([{ earmarkedWorker: worker.id }]);
      await act(client, task);
      await expectStartWithin(world, held, "2500ms");
    }),
  );

  it("keeps another worker when its own is cordoned", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await several(2, () => healthy(world, FOUR_UNITS));
      for (const _ of upTo(2)) await client.submit(work(600_000, { needs: { gpu: 3 } }));
      await client.submit(large());
      const kept = async () => (await client.queues.describe("q")).unserved[0].earmarkedWorker;
      const first = await world.until(kept);
      await client.workers.cordon(first);
      await world.until(async () => (await kept()) !== first, { within: "2500ms" });
    }));

  it("does not keep a worker empty for a retry that avoids it", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await healthy(world, FOUR_UNITS);
      await client.submit(work(600_000, { needs: { gpu: 4 } }));
      const activities = { work: (ms, ctx) => (ms === 100 ? ctx.retry({ after: "1s" }) : world.sleep(ms)) };
      const avoided = await serve(world, activities, FOUR_UNITS);
      await client.submit(large());
      await started(world, 2);
      await client.submit(small(3000));
      const other = await client.submit(large({ priority: 1 }));
      await world.sleep("2s");
      expect(earmarked(world)).toHaveLength(1);
      await other.cancel();
      await expectStartWithin(world, await client.submit(small(10)), "4s");
      expect(runsOn(world, avoided)).toHaveLength(3);
    }));
});
