import { describe, expect, it } from "vitest";
import { upTo } from "../../../shared/protocol/collections.ts";
import { expectTask, job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";

const infer = (key, wait?, ms = 0, more = {}) =>
  job({ activity: "infer", input: ms, affinity: { key, wait }, ...more });

/** Workers whose handler takes as long as its input says, and gives its worker's number. */
async function pool(world, count, options = {}) {
  const workers = [];
  for (const number of upTo(count)) {
    const activities = { infer: (ms, ctx) => world.sleep(ms, ctx.signal).then(() => number) };
    workers.push(await serve(world, activities, options));
  }
  await world.sleep("2s");
  return workers;
}

const run = async (world, request) => (await world.client().submit(request)).result();

/** Keeps one worker of the pool busy with the key `a`, and gives that worker. */
async function occupy(world, ms) {
  await world.client().submit(infer("a", 0, ms));
  await started(world);
  await world.sleep("100ms");
  return world.runs[0].worker;
}

describe("affinity", () => {
  it.each([1, 4])("gives each key a worker of its own, and keeps to it, with %i partitions", (partitions) =>
    simulate({ config: { queues: [{ name: "q", partitions }] } }, async (world) => {
      await pool(world, 12);
      const keys = upTo(12).map(String);
      const first = [];
      for (const key of keys) first.push(await run(world, infer(key)));
      expect(new Set(first).size).toBe(12);
      for (const key of keys.toReversed()) expect(await run(world, infer(key))).toBe(first[key]);
    }),
  );

  it("sorts a burst of new keys, since a worker is warm once it has been given one", () =>
    simulate({}, async (world) => {
      await pool(world, 3);
      const keys = upTo(30).map((index) => "abc"[Math.floor(index / 10)]);
      const answers = await world.client().submitMany(keys.map((key) => infer(key, "1m", 1000)));
      const workers = await Promise.all(answers.map(({ task }) => task.result()));
      expect(new Set(keys.map((key, index) => key + workers[index])).size).toBe(3);
      expect(world.runs[2].startedAt).toBeLessThan(world.runs[0].endedAt);
    }));

  it("waits for a busy warm worker, says so, and lets other tasks by", () =>
    simulate({}, async (world) => {
      await pool(world, 2);
      const warm = await occupy(world, 20_000);
      const client = world.client();
      const answers = await client.submitMany(upTo(5).map(() => infer("a", "1m")));
      await run(world, job());
      await run(world, infer("b", "1m"));
      expect(world.runs).toHaveLength(3);
      await expectTask(answers[0].task, { reason: "POLLERS_AT_CAPACITY", waitsForWarmUntil: expect.any(String) });
      expect((await client.queues.describe("q")).unserved).toMatchObject([{ reason: "POLLERS_AT_CAPACITY" }]);
      await Promise.all(answers.map(({ task }) => task.result()));
      expect(world.runs.slice(3).map(({ worker }) => worker === warm)).toEqual(Array(5).fill(true));
    }));

  it.each([0, 300, 2500, 400_000])("takes a free slot once its wait of %i ms is over", (waitMs) =>
    simulate({}, async (world) => {
      await pool(world, 2);
      await occupy(world, 900_000);
      const submittedAt = world.now;
      await run(world, infer("a", waitMs));
      expect(world.runs[1].startedAt - submittedAt - waitMs).toSatisfy((ms) => ms >= 0 && ms < 300);
    }),
  );

  it("sends one message for many waits", () =>
    simulate({}, async (world) => {
      await pool(world, 2);
      await occupy(world, 60_000);
      for (const _ of upTo(10)) await world.client().submit(infer("a", "30s"));
      expect(world.calls.filter(({ body }) => body?.includes("notBefore") && body.includes("match"))).toHaveLength(1);
    }));

  it("does not wait for a warm worker that has gone, or that cannot run it", () =>
    simulate({}, async (world) => {
      await pool(world, 1, { labels: { gpu: "t4" } });
      const warm = await occupy(world, 900_000);
      await pool(world, 1, { labels: { gpu: "l4" } });
      const submittedAt = world.now;
      await run(world, infer("a", "1h", 0, { requires: { gpu: "l4" } }));
      await run(world, infer("b"));
      const task = await world.client().submit(infer("a", "1h"));
      await world.sleep("1s");
      await expectTask(task, { state: "parked" });
      await world.client().task(world.runs[0].taskId).cancel();
      await warm.stop();
      await task.result();
      expect(world.now - submittedAt).toBeLessThan(15_000);
    }));

  it("puts priority before warmth", () =>
    simulate({}, async (world) => {
      await pool(world, 1);
      await occupy(world, 2000);
      const tasks = [infer("a", "1m", 0, { id: "warm" }), infer("b", "1m", 0, { id: "urgent", priority: 1 })];
      await world.client().submitMany(tasks);
      await started(world, 3);
      expect(world.runs.slice(1).map(({ taskId }) => taskId)).toEqual(["urgent", "warm"]);
    }));

  it("spreads a key with a lasting backlog", () =>
    simulate({}, async (world) => {
      await pool(world, 3);
      const answers = await world.client().submitMany(upTo(20).map(() => infer("a", "2s", 1000)));
      expect(new Set(await Promise.all(answers.map(({ task }) => task.result()))).size).toBe(3);
    }));

  it("reads past a bounded number of waiting tasks, and hides no task behind more", () =>
    simulate({}, async (world) => {
      await pool(world, 2);
      await occupy(world, 900_000);
      await world.client().submitMany(upTo(260).map(() => infer("a", "1h")));
      await run(world, job());
      const queries = world.calls.filter(({ operation, body }) => operation === "Query" && body.includes('"B#'));
      expect(Math.max(...queries.map(({ request }) => request.Limit ?? 0))).toBeLessThanOrEqual(256);
      expect(world.runs[1].worker).toBe(world.workers.find((worker) => worker !== world.runs[0].worker));
    }));

  it("does not begin its wait again when it is moved", () =>
    simulate({}, async (world) => {
      await pool(world, 2);
      await occupy(world, 900_000);
      const submittedAt = world.now;
      const task = await world.client().submit(infer("a", "20s"));
      await world.sleep("15s");
      await task.move({ priority: 1 });
      await task.result();
      expect(world.runs[1].startedAt - submittedAt).toSatisfy((ms) => ms >= 20_000 && ms < 21_000);
    }));

  it("keeps a worker warm for its last warmKeys keys", () =>
    simulate({}, async (world) => {
      await pool(world, 1, { warmKeys: 2 });
      for (const key of "abac") await run(world, infer(key));
      await world.client().submit(job({ activity: "hold" }));
      await pool(world, 1);
      const [a, b, c] = await Promise.all([..."abc"].map((key) => world.client().submit(infer(key, "1m"))));
      await b.result();
      await world.sleep("5s");
      for (const task of [a, c]) await expectTask(task, { state: "parked" });
    }));

  it("never waits a call or a scheduleToStartTimeout out, and tells the handler its key", () =>
    simulate({}, async (world) => {
      await pool(world, 1);
      await occupy(world, 900_000);
      await serve(world, { infer: (_input, ctx) => ctx.affinity });
      expect(await world.client().call(infer("a", "1m", 0, { timeout: "4s" }))).toBe("a");
      await run(world, infer("b"));
      expect(await run(world, infer("a", "1m", 0, { scheduleToStartTimeout: "4s" }))).toBe("a");
    }));

  it("stores no key outside its task", () =>
    simulate({}, async (world) => {
      await pool(world, 1);
      const task = await world.client().submit(infer("ada@example.com"));
      await task.result();
      await task.delete();
      expect(JSON.stringify(world.table.dump())).not.toContain("ada@");
    }));
});
