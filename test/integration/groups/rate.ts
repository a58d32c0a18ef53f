import { describe, expect, it } from "vitest";
import { expectTask, job } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { results, submitAll } from "../dispatch/scene.ts";
import { occupy, peak, serveAmply, submitWork, upTo } from "./scene.ts";

/** A start may be this late, which brings it closer to the next. */
const DELIVERY_MS = 50;

/** No T seconds hold more than `perSecond` × T + `burst` starts, and the starts are not much slower than that. */
function expectPace(runs, { perSecond, burst = 1 }): void {
  const times = runs.map(({ startedAt }) => startedAt);
  const leastMs = (starts: number) => ((starts - burst) / perSecond) * 1000;
  for (const [first, from] of times.entries()) {
    for (let last = first + 1; last < times.length; last++) {
      expect(times[last] - from, `starts ${first} to ${last}`).toBeGreaterThan(leastMs(last - first + 1) - DELIVERY_MS);
    }
  }
  expect(times.at(-1) - times[0]).toBeLessThan(leastMs(times.length) * 1.1 + 1000);
}

const paced = (rateLimit) => ({ key: "g", rateLimit });

describe("a group's rate limit", () => {
  it.each([
    [{ perSecond: 5 }, 12],
    [{ perSecond: 2.5, burst: 4 }, 10],
    [{ perSecond: 0.4 }, 4],
    [{ perSecond: 0.01 }, 2],
  ])("of %o spaces the starts across queues and workers", (rateLimit, count) =>
    simulate({}, async (world) => {
      for (const queue of ["q", "r"]) await serveAmply(world, {}, { queues: [queue] });
      await world.sleep("1s");
      await results(await submitAll(world.client(), count, (n) => ({ queue: "qr"[n % 2], group: paced(rateLimit) })));
      expectPace(world.runs, rateLimit);
    }),
  );

  it.each([{ perSecond: 0.5 }, { perSecond: 3, burst: 2 }])("of %o binds tasks that piled up unserved", (rateLimit) =>
    simulate({}, async (world) => {
      const client = world.client();
      const tasks = [];
      for (const n of upTo(7)) {
        tasks.push(await client.submit(job({ input: n, group: paced(rateLimit) })));
        await world.sleep("5s");
      }
      await Promise.all([serveAmply(world), serveAmply(world)]);
      await results(tasks);
      expectPace(world.runs, rateLimit);
    }),
  );

  it("binds tasks that piled up behind busy slots", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { slow: () => world.sleep("30s") }, { concurrency: 6 });
      await submitAll(client, 6, () => ({ activity: "slow" }));
      await results(await submitAll(client, 6, () => ({ group: paced({ perSecond: 0.5 }) })));
      expectPace(world.runs.slice(6), { perSecond: 0.5 });
    }));

  it("binds tasks that come one at a time, each after the last has ended", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      for (const input of upTo(4))
        await (await client.submit(job({ input, group: paced({ perSecond: 0.1 }) }))).result();
      expectPace(world.runs, { perSecond: 0.1 });
    }));

  it("counts a task that waits for a worker, and names it as the holder", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const unserved = await client.submit(job({ queue: "gpu", group: paced({ perSecond: 0.5 }) }));
      const task = await client.submit(job({ group: paced({ perSecond: 0.5 }) }));
      await world.sleep("10s");
      await expectTask(task, { state: "parked", reason: "GROUP_RATE_LIMITED" });
      expect(await client.groups.describe("g")).toMatchObject({ running: 0, holders: [unserved.id] });
      await unserved.cancel();
      expect(await task.result({ timeout: "3s" })).toEqual({ n: 1 });
    }));

  it("lets a burst start together", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      await submitWork(world.client(), paced({ perSecond: 0.1, burst: 3 }), upTo(5));
      await world.sleep("2s");
      expect(world.runs).toHaveLength(3);
    }));

  it("counts retries", () =>
    simulate({}, async (world) => {
      await serveAmply(world, { flaky: (_input, ctx) => (ctx.attempt < 3 ? ctx.retry({ after: 0 }) : "done") });
      await (await world.client().submit(job({ activity: "flaky", group: paced({ perSecond: 0.2 }) }))).result();
      expect(world.runs).toHaveLength(3);
      expectPace(world.runs, { perSecond: 0.2 });
    }));

  it("holds together with the group's concurrency", () =>
    simulate({}, async (world) => {
      await serveAmply(world, { slow: () => world.sleep("5s") });
      const group = { key: "g", concurrency: 2, rateLimit: { perSecond: 1 } };
      await results(await submitWork(world.client(), group, upTo(6), { activity: "slow" }));
      expect(peak(world.runs)).toBe(2);
      const gaps = world.runs.slice(1).map((run, index) => run.startedAt - world.runs[index].startedAt);
      expect(Math.min(...gaps)).toBeGreaterThan(1000 - DELIVERY_MS);
    }));

  it.each([
    [0.5, 4],
    [4, 0.5],
  ])("of %d, on a queue limited to %d, gives the slower pace", (ofGroup, ofQueue) =>
    simulate({ config: { queues: [{ name: "q", rateLimit: { perSecond: ofQueue } }] } }, async (world) => {
      await serveAmply(world);
      await results(await submitAll(world.client(), 6, () => ({ group: paced({ perSecond: ofGroup }) })));
      expectPace(world.runs, { perSecond: 0.5 });
    }),
  );

  it("of 0 starts nothing, says so, and holds up no other key", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const task = await client.submit(job({ group: paced({ perSecond: 0 }) }));
      await results(await submitWork(client, { key: "other", rateLimit: { perSecond: 1 } }, ["other"]));
      await world.sleep("10s");
      await expectTask(task, { state: "parked", reason: "GROUP_RATE_LIMITED" });
      await client.groups.setLimits("g", { rateLimit: { perSecond: 1 } });
      expect(await task.result({ timeout: "5s" })).toEqual({ n: 1 });
    }));
});

describe("a rate that is added to a busy group", () => {
  it("does not count the tasks that are already running", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      for (const _ of upTo(3)) await occupy(client, { key: "g", concurrency: 10 });
      const task = await client.submit(job({ input: "paced", group: paced({ perSecond: 1 }) }));
      expect(await task.result({ timeout: "5s" })).toBe("paced");
    }));
});
