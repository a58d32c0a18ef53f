import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { expectTask, job, serve, started, UNHURRIED } from "../support/stage.ts";

// Every run is also held to giving a task only to a worker that satisfies it, and no unit to two handlers.
const A10G = { gpu: "a10g" };

const submit = (world, more) => world.client().submit(job(more));
const gpus = (count, ms) => job({ activity: "wait", input: ms, needs: { gpu: count } });
const serveGpus = (world, count) =>
  serve(world, { wait: (ms, ctx) => world.sleep(ms, ctx.signal) }, { concurrency: 3, resources: { gpu: count } });
const idle = (world) => world.until(() => world.functions.running === 0);
const addresses = (world) => world.table.items().filter(({ pk, sk }) => pk.startsWith("Q#") && sk !== "C");

/** The writes of workers and addresses. Other scenarios crash the rest of a hand-over. */
const aboutUnits = ({ operation, subject }) => /^(Put|Update|Delete)Item/.test(operation) && /^[WQ]#/.test(subject);

describe("at every crash point", () => {
  crashPoints("two submits that race for a worker's units are given different ones", {
    arrange: (world) => serveGpus(world, 2),
    async act(world) {
      const tasks = await Promise.all([submit(world, gpus(1, 3000)), submit(world, gpus(1, 3000))]);
      await started(world, 2);
      return tasks;
    },
    async check(world, tasks) {
      for (const task of tasks) await expectTask(task, { state: "completed" });
      // Units that a crash had left in a slot would keep this one waiting.
      await (await submit(world, gpus(2, 0))).result();
    },
    focus: (call) => aboutUnits(call) || call.subject.startsWith("T#"),
  });

  crashPoints("tasks that share a rounded backlog are parked afresh for a new kind of worker", {
    async arrange(world) {
      await serve(world, { wait: (ms) => world.sleep(ms) }, { labels: { vram: 24 } });
      await submit(world, { activity: "wait", input: 20_000 });
      const requests = Array.from({ length: 9 }, (_, index) => job({ requires: { vram: { min: 15 + index } } }));
      await world.client().submitMany(requests);
      await idle(world);
    },
    async act(world) {
      await serve(world, {}, { labels: { vram: 16 } });
      await started(world, 10);
    },
    check: async (world) => expect(new Set(world.runs.map(({ taskId }) => taskId)).size).toBe(10),
    focus: ({ operation }) => operation === "BatchWriteItem" || operation === "SendMessageBatch",
  });

  crashPoints("a large task earmarks one worker, and a stream of small ones does not starve it", {
    async arrange(world) {
      for (const ms of [1000, 1500]) {
        await serveGpus(world, 2);
        await world.client().submitMany([gpus(1, ms), gpus(1, ms + 1000)]);
      }
      await started(world, 4);
    },
    async act(world) {
      const large = await submit(world, gpus(2, 0));
      await world.client().submitMany([70, 100, 130, 160, 190, 220].map((seconds) => gpus(1, seconds * 100)));
      await world.until(() => world.runs.some(({ taskId }) => taskId === large.id), { within: "15m" });
      return large;
    },
    async check(world, large) {
      await expectTask(large, { state: "completed" });
      expect(world.runs.at(-1).taskId).not.toBe(large.id);
      expect(world.table.items().filter(({ earmark }) => earmark)).toEqual([]);
    },
    focus: (call) => aboutUnits(call) && call.body.includes("earmark"),
  });

  crashPoints("the cancel of a large task gives its earmarked worker back to the small ones", {
    config: UNHURRIED,
    async arrange(world) {
      await serveGpus(world, 2);
      const holder = await submit(world, gpus(1, 1_800_000));
      const large = await submit(world, gpus(2, 0));
      await idle(world);
      const small = await submit(world, gpus(1, 0));
      await idle(world);
      await expectTask(small, { state: "parked", reason: "POLLERS_AT_CAPACITY" });
      return { holder, large, small };
    },
    async act(world, { holder, large }) {
      await large.cancel();
      await started(world, 2);
      await holder.cancel();
    },
    check: (_world, _acted, { small }) => expectTask(small, { state: "completed" }),
    focus: aboutUnits,
  });

  crashPoints("a task that opens the address of its requirement is found by a worker that comes later", {
    config: UNHURRIED,
    arrange: (world) => serve(world, {}, { labels: { gpu: "t4" } }),
    act: (world) => submit(world, { requires: A10G }),
    async check(world, task) {
      await expectTask(task, { reason: "POLLERS_INCOMPATIBLE", gap: expect.stringContaining("t4") });
      await serve(world, {}, { labels: A10G });
      expect(await task.result()).toEqual({ n: 1 });
    },
  });

  crashPoints("a task that parks while the address of its requirement is being closed is found", {
    config: UNHURRIED,
    async arrange(world) {
      await serve(world, { wait: (ms) => world.sleep(ms) }, { labels: A10G });
      await submit(world, { activity: "wait", input: 500 });
      await submit(world, { activity: "wait", input: 1000, requires: A10G });
      await world.until(() => world.runs[0]?.endedAt);
    },
    async act(world) {
      await world.sleep("40ms");
      const task = await submit(world, { activity: "wait", input: 0, requires: A10G });
      await started(world, 3);
      return task;
    },
    async check(world, task) {
      await expectTask(task, { state: "completed" });
      await world.workers[0].stop();
      await world.until(() => addresses(world).length === 0, { within: "15m" });
    },
    focus: ({ subject }) => subject.startsWith("Q#"),
  });

  crashPoints("a retry waits for the worker that it has not failed on", {
    async arrange(world) {
      await serve(world, { wait: (ms) => world.sleep(ms) });
      await submit(world, { activity: "wait", input: 5000 });
      await serve(world, { wait: () => world.sleep("100ms").then(() => Promise.reject(new Error("boom"))) });
      const task = await submit(world, { activity: "wait", input: 0, retry: { initialDelay: 0 } });
      await started(world, 2);
      return task;
    },
    act: (world) => world.sleep("500ms"),
    async check(world, _acted, task) {
      await expectTask(task, { state: "completed", attempt: 2 });
      expect(world.runs.at(-1).worker).toBe(world.workers[0]);
    },
  });
});
