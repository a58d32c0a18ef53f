import { expect, it } from "vitest";
import { children, forking, keysOf, serveJobs, submitFork } from "../integration/jobs/scene.ts";
import { job, serve } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";

const CHILDREN = 10_000;

it(
  "runs each of 10,000 children once though functions die, joins them in order, and then removes the fork",
  () =>
    simulate({}, async (world) => {
      const activities = {
        split: (_input, ctx) => ctx.fork(children(CHILDREN), { join: { activity: "countInPlace" } }),
        async countInPlace(_input, ctx) {
          let count = 0;
          for await (const { index, result } of ctx.children()) if (index === count && result === count) count++;
          return count;
        },
      };
      await serve(world, activities, { concurrency: 64 });
      let bankWrites = 0;
      world.intercept(({ operation, body }) =>
        operation === "UpdateItem" && body.includes('"FK#') && ++bankWrites % 100 === 0 ? "die" : undefined,
      );

      const task = await world.client().submit(job({ activity: "split" }));
      expect(await task.result()).toBe(CHILDREN);
      expect(world.calls.filter(({ fault }) => fault).length).toBeGreaterThan(2);
      expect(world.runs).toHaveLength(CHILDREN + 2);
      await world.sleep("3m");
      expect(keysOf(world, "FK", "FL")).toEqual([]);
      expect(world.table.dump().filter(({ pk, ttl }) => pk.S.startsWith("T#") && ttl)).toHaveLength(CHILDREN + 2);
    }),
  600_000,
);

it("ends a handler that forks itself for ever, 32 forks down", () =>
  simulate({}, async (world) => {
    await serveJobs(world, { again: (_input, ctx) => ctx.fork([{ activity: "again" }]) });
    const task = await world.client().submit(job({ activity: "again" }));
    const error = await task.result().catch((thrown) => thrown);
    expect(world.runs).toHaveLength(33);
    expect(error.details.error.details.error.message).toMatch(/nested 32 deep/);
  }));

it("starts the children of many parents that fork at the same moment, without a message for every few", () =>
  simulate({}, async (world) => {
    await serveJobs(world, {}, { concurrency: 100 });
    const task = await submitFork(world.client(), Array(40).fill(forking(children(1))));
    expect(await task.result()).toEqual(Array(40).fill([0]));
    const wakeUps = world.invocations.filter(({ event }) => event.includes("FK#"));
    expect(wakeUps.length).toBeLessThanOrEqual(2);
  }));
