import { describe, expect, it } from "vitest";
import { expectTask, job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { results, submitAll } from "../dispatch/scene.ts";
import { eventsOf, runsOf, runsOn, several } from "./scene.ts";

describe("labels", () => {
  it("send each task to a worker that meets all its conditions, whether it parks or not", () =>
    simulate({}, async (world) => {
      const cases = [
        [{ gpu: "l4" }, "small"],
        [{ gpu: ["a10g", "h100"] }, "large"],
        [{ vram: { min: 24 } }, "large"],
        [{ vram: { max: 16 } }, "small"],
        [{ vram: "16" }, "small"],
        [{ vram: 24, build: "v2" }, "large"],
        [{ constructor: "x" }, "small"],
      ];
      const submit = () => submitAll(world.client(), cases.length, (index) => ({ requires: cases[index][0] }));
      const parked = await submit();
      await serve(world, {}, { node: "plain", concurrency: 8 });
      const small = { gpu: "l4", vram: 16, build: "v2", constructor: "x" };
      await serve(world, {}, { node: "small", concurrency: 8, labels: small });
      await serve(world, {}, { node: "large", concurrency: 8, labels: { gpu: "a10g", vram: "24", build: "v2" } });
      await results(parked);
      const direct = await submit();
      await results(direct);
      for (const tasks of [parked, direct]) {
        expect(tasks.map((task) => runsOf(world, task)[0].worker.options.node)).toEqual(cases.map(([, node]) => node));
      }
    }));

  it("pin a job's continuations and children to a build, unless they say otherwise", () =>
    simulate({}, async (world) => {
      const activities = {
        first: (_, ctx) => ctx.continueWith({ activity: "split" }),
        split: (_, ctx) =>
          ctx.fork([
            { activity: "build" },
            { activity: "build", requires: { build: "v1" } },
            { activity: "old", requires: null },
          ]),
        build: (_, ctx) => ctx.labels.build,
      };
      const old = await serve(
        world,
        { ...activities, old: activities.build },
        { labels: { build: "v1" }, concurrency: 4 },
      );
      await serve(world, activities, { labels: { build: "v2" } });
      const task = await world.client().submit(job({ activity: "first", requires: { build: "v2" } }));
      expect(await task.result()).toEqual(["v2", "v1", "v1"]);
      expect(runsOn(world, old)).toHaveLength(2);
    }));

  it("let no task that nobody can serve block one that somebody can", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const unserved = await submitAll(client, 30, (index) => ({
        requires: { vram: 100 + (index % 15) },
        priority: 1,
      }));
      const served = await submitAll(client, 4, (index) => ({ requires: index % 2 ? { vram: 16 } : undefined }));
      await serve(world, {}, { labels: { vram: 16 } });
      await world.until(() => world.runs.length === served.length, { within: "2s" });
      await serve(world, {}, { labels: { vram: 100 } });
      await results([unserved[0], unserved[15]]);
      expect(world.runs).toHaveLength(6);
    }));

  it.each([2, 12, 34])("name the gap in a pool of %i", (size) =>
    simulate({}, async (world) => {
      await several(size, () => serve(world, {}, { labels: { vram: 16 } }));
      await world.sleep("3s");
      const requires = { vram: { min: 24 } };
      const task = await world.client().submit(job({ requires }));
      const gap = `needs vram of at least 24; the ${size} workers of "q" have 16`;
      await expectTask(task, { state: "parked", reason: "POLLERS_INCOMPATIBLE", gap });
      expect((await world.client().queues.describe("q")).unserved).toMatchObject([{ requires, gap, waiting: 1 }]);
      const parked = await world.until(() => eventsOf(world, "DispatchParked")[0]);
      expect(parked).toMatchObject({
        requires,
        reason: "POLLERS_INCOMPATIBLE",
        summary: expect.stringContaining(gap.replaceAll('"', "'")),
      });
    }),
  );

  it("find nothing under a name that every object inherits", () =>
    simulate({}, async (world) => {
      await serve(world, {}, { labels: { vram: 16 }, resources: { gpu: 1 } });
      const client = world.client();
      const labelled = await client.submit(job({ requires: { constructor: { min: 0 } } }));
      const needy = await client.submit(job({ needs: { toString: 1 } }));
      await expectTask(labelled, { gap: 'needs constructor of at least 0; the worker of "q" has no such label' });
      await expectTask(needy, { gap: 'needs 1 of toString; the worker of "q" has none' });
    }));

  it("leave a worker that registers with neither serving the tasks that ask for nothing", () =>
    simulate({}, async (world) => {
      await serve(world);
      const registration = world.invocations.map(({ event }) => JSON.parse(event)).find(({ op }) => op === "register");
      expect(Object.keys(registration.args).sort()).toEqual([
        "activities",
        "concurrency",
        "payloads",
        "queues",
        "worker",
      ]);
      const options = [{ requires: { build: "v2" } }, { needs: { gpu: 1 } }, {}, { requires: {}, needs: {} }];
      const [labelled, needy, ...plain] = await submitAll(world.client(), 4, (index) => options[index]);
      await results(plain);
      for (const task of [labelled, needy]) await expectTask(task, { reason: "POLLERS_INCOMPATIBLE" });
    }));
});
