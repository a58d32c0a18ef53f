import { describe, expect, it } from "vitest";
import { upTo } from "../../../shared/protocol/collections.ts";
import { job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect } from "../sdk/stage.ts";
import { announcements, inputsRun, results, submitAll, total } from "./scene.ts";

describe("order", () => {
  it("is that of submission, within a submitMany and across submits, while the worker is live", () =>
    simulate({}, async (world) => {
      await serve(world, { echo: (input) => world.sleep(input % 3) });
      const client = world.client();
      const tasks = await submitAll(client, 60, (input) => ({ input }));
      for (let input = 60; input < 120; input++) tasks.push(await client.submit(job({ input })));
      await results(tasks);
      expect(inputsRun(world)).toEqual(upTo(120));
    }));

  it("is by priority across a worker's activities, past one that nobody serves", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await submitAll(client, 300, () => ({ activity: "unserved", priority: 1 }));
      const plan = [
        ["echo", 5],
        ["other", 3],
        ["echo", 3],
        ["other", 1],
        ["echo", 2],
      ];
      const tasks = await submitAll(client, 5, (input) => ({
        activity: plan[input][0],
        priority: plan[input][1],
        input,
      }));
      await serve(world, { other() {} });
      await results(tasks);
      expect(inputsRun(world)).toEqual([3, 4, 1, 2, 0]);
    }));

  it("keeps a short task from waiting on a redrive beside a long one", () =>
    simulate({}, async (world) => {
      await serve(world, { echo: () => world.sleep("50ms") }, { concurrency: 2 });
      const client = world.client();
      await client.submit(job({ activity: "hold" }));
      await submitAll(client, 20);
      await world.sleep("4500ms");
      expect(world.runs.filter(({ endedAt }) => endedAt)).toHaveLength(20);
    }));

  it.each([
    ["5s", 1],
    ["0s", 0],
  ])("lets a newcomer have a spare slot beside a young backlog: at a limit of %s, %i", (syncMatchBacklogAge, syncs) =>
    simulate({ config: { queues: [{ name: "q", syncMatchBacklogAge }] } }, async (world) => {
      await serve(world, {}, { concurrency: 4 });
      const client = world.client();
      await client.queues.pause("q");
      const parked = await client.submit(job());
      // The pass that follows the resume is slow, so the backlog stands beside free slots.
      world.intercept((call) =>
        call.role === "admin" && call.subject.startsWith("G#") ? { stallMs: 1500 } : undefined,
      );
      const resumed = client.queues.resume("q");
      await world.sleep("1100ms");
      await results([parked, await client.submit(job())]);
      await resumed;
      expect(total(world, "SyncMatches")).toBe(syncs);
    }),
  );
});

describe("fairness", () => {
  it.each([
    ["a key", { fairnessKey: "big" }, {}],
    ["no key", {}, {}],
    ["a key, on another activity", { fairnessKey: "big" }, { activity: "other" }],
  ])("starts a small tenant's 3 tasks among the next 12, behind 1,000 with %s", (_name, big, small) =>
    simulate({}, async (world) => {
      const client = world.client();
      await submitAll(client, 1000, () => ({ input: "big", ...big }));
      const work = () => world.sleep("1s");
      await serve(world, { echo: work, other: work }, { concurrency: 2 });
      await started(world, 20);
      const tasks = await submitAll(client, 3, () => ({ input: "small", fairnessKey: "small", ...small }));
      const before = world.runs.length;
      await results(tasks);
      expect(inputsRun(world).lastIndexOf("small") - before).toBeLessThan(12);
      expect(inputsRun(world).slice(before, inputsRun(world).lastIndexOf("small"))).toContain("big");
    }),
  );

  it("reaches a small tenant in every partition within two turns of them", () =>
    simulate({ config: { queues: [{ name: "q", partitions: 4 }] } }, async (world) => {
      const client = world.client();
      await submitAll(client, 200, (index) => ({ input: 300 + ((index * 370) % 900), fairnessKey: "big" }));
      await serve(world, { echo: (ms) => world.sleep(ms) }, { concurrency: 2 });
      await started(world, 10);
      const tasks = await submitAll(client, 3, () => ({ input: 0, fairnessKey: "small" }));
      const before = world.runs.length;
      await results(tasks);
      expect(inputsRun(world).lastIndexOf(0) - before).toBeLessThan(12);
    }));

  it("gives weights 3 and 1 their 3:1", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await submitAll(client, 150, () => ({ input: "light", fairnessKey: "light" }));
      await submitAll(client, 150, () => ({ input: "heavy", fairnessKey: "heavy", fairnessWeight: 3 }));
      await serve(world, {}, { concurrency: 2 });
      await started(world, 120);
      const heavy = inputsRun(world)
        .slice(0, 120)
        .filter((input) => input === "heavy");
      expect(heavy).toHaveLength(90);
    }));

  it("does not hold a key's past against it", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const first = await submitAll(client, 60, () => ({ fairnessKey: "old" }));
      const worker = await serve(world, {}, { concurrency: 20 });
      await results(first);
      await worker.stop();
      const tasks = await submitAll(client, 20, (index) => ({
        fairnessKey: index < 10 ? "new" : "old",
        input: index < 10,
      }));
      await serve(world);
      await results(tasks);
      expect(inputsRun(world).slice(60, 70).filter(Boolean)).toHaveLength(5);
    }));

  it("costs a dispatch the same for any number of keys, and tasks without a key nothing", async () => {
    const requests = (keyOf) =>
      simulate({}, async (world) => {
        await submitAll(world.client(), 64, (index) => ({ fairnessKey: keyOf(index) }));
        const fairness = world.calls.filter((call) => call.service === "dynamodb" && /^F#/.test(call.subject)).length;
        const before = world.calls.length;
        await serve(world, {}, { concurrency: 8 });
        await started(world, 64);
        return { fairness, dispatch: world.calls.length - before };
      });
    const [none, one, many] = [await requests(() => undefined), await requests(() => "k"), await requests(String)];
    expect(none.fairness).toBe(0);
    expect(many.dispatch).toBe(one.dispatch);
  });
});

describe("partitions", () => {
  const partitioned = (partitions: number) => ({ queues: [{ name: "q", partitions }] });
  const backlogKeys = (world) =>
    new Set(
      world.table
        .dump()
        .map(({ pk }) => pk.S)
        .filter((pk) => pk.startsWith("B#")),
    );

  it("spread a backlog, which one slot drains evenly and whole", () =>
    simulate({ config: partitioned(8) }, async (world) => {
      const client = world.client();
      const tasks = await submitAll(client, 40, (input) => ({ input }));
      expect(backlogKeys(world).size).toBe(8);
      await serve(world);
      await results(tasks);
      expect(inputsRun(world)).toEqual(upTo(40));
      expect(announcements(world).at(-1)).toMatch(/^DispatchRestored/);
    }));

  it("do not leave slots idle beside one of them while urgent tasks trickle into another", () =>
    simulate({ config: partitioned(2) }, async (world) => {
      const client = world.client();
      await serve(
        world,
        { echo: (input, ctx) => (input === "urgent" ? ctx.retry({ after: 0 }) : input) },
        { concurrency: 8 },
      );
      await client.queues.pause("q");
      const urgent = job({ input: "urgent", priority: 1, retry: { maxAttempts: 20 } });
      const [, { task }] = await client.submitMany([urgent, job({ input: "ordinary", priority: 5 })]);
      await world.sleep("1m");

      // The urgent task has parked again by the time that each pass has left its gate.
      world.intercept(({ subject }) => (subject.startsWith("G#") ? { stallMs: 200 } : undefined));
      await client.queues.resume("q");
      await task.result();
      expect(world.runs.findIndex(({ taskId }) => taskId === task.id)).toBeLessThanOrEqual(2);
    }));

  it("let a worker with room go on from one to the next, with no help from any timer", () =>
    simulate(
      {
        config: partitioned(4),
        conditions: { ticks: () => [], deliveries: (queue) => (queue.includes("_inbox_") ? [0] : []) },
      },
      async (world) => {
        await submitAll(world.client(), 12, () => ({ activity: "hold" }));
        await serve(world, {}, { concurrency: 12 });
        await world.sleep("2s");
        expect(world.runs).toHaveLength(12);
        expect(total(world, "CrossPartitionMatches")).toBe(9);
      },
    ));

  it("are not held up by one whose head cannot start", () =>
    simulate({ config: { workerLease: "2s", ...partitioned(4) } }, async (world) => {
      const client = world.client();
      await submitAll(client, 2, () => ({ activity: "hold", priority: 1 }));
      for (let losses = 1; losses <= 2; losses++) {
        const doomed = await serve(world, {}, { concurrency: 2 });
        await started(world, 2 * losses);
        doomed.kill();
        await world.sleep("8s");
      }
      await serve(world, {}, { concurrency: 10 });
      await world.sleep("10s");
      const wakeups = () => world.invocations.filter((invocation) => invocation.function === "dispatch").length;
      const before = wakeups();
      await submitAll(client, 8);
      await world.sleep("2s");
      expect(world.runs.slice(4).map(({ activity }) => activity)).toEqual(["hold", ...Array(8).fill("echo")]);
      await world.sleep("10s");
      expect(wakeups() - before).toBeLessThan(5);
    }));

  it.each([
    [20, 1],
    [1, 8],
  ])("lose nothing when their count goes from %i to %i under a backlog", (before, after) =>
    simulate({ config: partitioned(before) }, async (world) => {
      const client = world.client();
      const tasks = await submitAll(client, 30);
      world.redeploy(partitioned(after));
      tasks.push(...(await submitAll(client, 30)));
      expect((await client.queues.describe("q")).backlog.size).toBe(60);
      await serve(world, {}, { concurrency: 3 });
      await results(tasks);
      expect(await collect(client.tasks.list({ queue: "q", state: "completed" }))).toHaveLength(60);
    }),
  );
});
