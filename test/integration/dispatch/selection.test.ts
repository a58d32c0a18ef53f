import { describe, expect, it } from "vitest";
import { expectTask, job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure } from "../sdk/stage.ts";
import { peakLoad, results, submitAll } from "./scene.ts";

describe("selection", () => {
  it("rotates across compatible workers with room", () =>
    simulate({}, async (world) => {
      const workers = [await serve(world), await serve(world), await serve(world)];
      await world.worker({ queues: ["q"], activities: { other() {} } });
      const client = world.client();
      for (let turn = 0; turn < 9; turn++) await (await client.submit(job())).result();
      expect(workers.map((worker) => world.runs.filter((run) => run.worker === worker).length)).toEqual([3, 3, 3]);
    }));

  it("sends a pinned task only to its node, and an unpinned one anywhere", () =>
    simulate({}, async (world) => {
      await serve(world, {}, { node: "a" });
      await serve(world, {}, { node: "b" });
      const client = world.client();
      await results(await submitAll(client, 6, () => ({ node: "b" })));
      expect(new Set(world.runs.map((run) => run.worker.options.node))).toEqual(new Set(["b"]));
      await results(await submitAll(client, 6));
      expect(new Set(world.runs.slice(6).map((run) => run.worker.options.node))).toEqual(new Set(["a", "b"]));
    }));

  it("never overbooks under a fan of submits from separate producers", () =>
    simulate({}, async (world) => {
      const slow = { echo: () => world.sleep("40ms") };
      await serve(world, slow, { concurrency: 3 });
      await serve(world, slow, { concurrency: 3 });
      const tasks = await Promise.all(Array.from({ length: 200 }, () => world.client().submit(job())));
      await world.until(() => world.runs.filter(({ endedAt }) => endedAt).length === 200);
      await results(tasks);
      expect(world.runs).toHaveLength(200);
      expect(peakLoad(world)).toBe(3);
      // Only the producer that opens the address matches and reviews; the rest park and leave.
      expect(world.calls.filter(({ role }) => role === "submit").length).toBeLessThan(200 * 16);
    }));

  it("gives a freed slot, and a new worker, parked work with no help from any timer", () =>
    simulate(
      { conditions: { deliveries: (queue) => (queue.includes("_inbox_") ? [0] : []), ticks: () => [] } },
      async (world) => {
        const tasks = await submitAll(world.client(), 5, (input) => ({ input }));
        await serve(world);
        expect(await results(tasks)).toEqual([0, 1, 2, 3, 4]);
        expect(new Set(world.invocations.map((invocation) => invocation.function))).toEqual(
          new Set(["submit", "census"]),
        );
      },
    ));

  it("keeps names that look like keys apart", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const lookalike = await client.submit({ queue: "a#b", activity: "c", id: "x#y" });
      const wanted = await client.submit({ queue: "a", activity: "b#c", id: "x\\hy", input: 1 });
      await world.worker({ queues: ["a"], activities: { "b#c": (input) => input, c() {} } });
      expect(await wanted.result()).toBe(1);
      await expectTask(lookalike, { state: "parked", reason: "NO_LIVE_POLLERS" });
    }));
});

describe("a bad message", () => {
  it.each(["redrive", "timers"])("on the %s queue is kept as a dead letter, and fails no neighbour", (queue) =>
    simulate({}, async (world) => {
      await serve(world);
      const task = await world.client().submit(job({ delay: "2s" }));
      const bodies = ["not json", '{"v":2,"type":"due"}', '{"v":1,"type":"due","key":{"pk":"?","sk":"?"},"at":1}'];
      for (const body of bodies) world.queues[queue].send(body);
      expect(await task.result()).toEqual({ n: 1 });
      await world.until(() => world.deadLetters[queue].messages.size === 3);
      expect([...world.deadLetters[queue].messages].map(({ body }) => body).sort()).toEqual(bodies.sort());
    }),
  );
});

describe("a drain", () => {
  it("refuses ahead of any other reason, while accepted work goes on", () =>
    simulate({ config: { queues: [{ name: "q" }] } }, async (world) => {
      const client = world.client();
      const accepted = await client.submit(job({ id: "a", activity: "twice" }));
      await client.drain();
      for (const request of [job(), job({ queue: "undeclared" }), job({ id: "a" })]) {
        expect((await failure(client.submit(request))).code).toBe("NOT_ACCEPTING");
      }
      await serve(world, { twice: (_input, ctx) => ctx.continueWith({ activity: "echo", input: 2 }) });
      expect(await accepted.result()).toBe(2);
    }));
});
