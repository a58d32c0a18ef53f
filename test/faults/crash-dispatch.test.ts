import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { expectTask, job, reaches, serve, started, UNHURRIED } from "../support/stage.ts";

const completes = (_world, task) => expectTask(task, { state: "completed", result: { n: 1 }, attempt: 1 });
/** The distinct events of a type, apart from those about a worker that a crash has left full or deaf for a while. */
function eventsOf(world, type) {
  const events = world.events.filter(
    (event) => event.type === type && !["POLLERS_AT_CAPACITY", "POLLERS_UNREACHABLE"].includes(event.detail.reason),
  );
  return new Set(events.map(({ detail }) => detail.eventId));
}
const LARGE = { text: "x".repeat(5000) };

describe("at every crash point", () => {
  crashPoints("a task that finds a free slot runs and is reported", {
    workersDie: true,
    arrange: (world) => serve(world),
    async act(world) {
      const task = await world.client().submit(job());
      await started(world);
      return task;
    },
    check: completes,
  });

  crashPoints("a large input and result stay whole", {
    arrange: (world) => serve(world),
    async act(world) {
      const task = await world.client().submit(job({ input: LARGE }));
      await started(world);
      return task;
    },
    check: (_world, task) => expectTask(task, { state: "completed", input: LARGE, result: LARGE }),
  });

  crashPoints("a task that nobody serves parks, is announced once, and pages", {
    config: { queues: [{ name: "q", unservedAlarmAfter: "20s" }] },
    act: (world) => world.client().submit(job({ input: LARGE })),
    async check(world, task) {
      await expectTask(task, { state: "parked", reason: "NO_LIVE_POLLERS", input: LARGE });
      expect(eventsOf(world, "DispatchParked").size).toBe(1);
      await serve(world);
      expect(await task.result()).toEqual(LARGE);
    },
  });

  crashPoints("a worker that registers takes the parked task, and the recovery is announced once", {
    async arrange(world) {
      const task = await world.client().submit(job());
      await world.until(() => world.events.length > 0);
      return task;
    },
    async act(world, task) {
      await serve(world);
      await started(world);
      return task;
    },
    async check(world, task) {
      await completes(world, task);
      await world.until(() => eventsOf(world, "DispatchRestored").size > 0);
      expect(eventsOf(world, "DispatchRestored").size).toBe(1);
    },
  });

  crashPoints("a report gives its slot to the next parked task", {
    workersDie: true,
    arrange: (world) => serve(world),
    async act(world) {
      const answers = await world.client().submitMany([job(), job({ input: { n: 2 } })]);
      await started(world, 2);
      return answers;
    },
    async check(_world, answers) {
      for (const [index, { task }] of answers.entries()) expect(await task.result()).toEqual({ n: index + 1 });
    },
  });

  crashPoints("two submits of one id make one task", {
    arrange: (world) => serve(world),
    async act(world) {
      const tasks = await Promise.all([1, 2].map(() => world.client().submit(job({ id: "same" }))));
      await started(world);
      return tasks[0];
    },
    async check(world, task) {
      await completes(world, task);
      expect(world.runs).toHaveLength(1);
    },
  });

  crashPoints("a dead worker is expired, and its task finishes elsewhere on the same attempt", {
    config: { ...UNHURRIED, workerLease: "4s" },
    async arrange(world) {
      const first = await serve(world, { echo: () => world.sleep("1h") });
      const task = await world.client().submit(job());
      await started(world);
      first.kill();
      return task;
    },
    async act(world, task) {
      await world.until(() => world.inboxes.size === 0);
      return task;
    },
    async check(world, task) {
      await serve(world);
      await task.result();
      await expectTask(task, { attempt: 1, workerLosses: 1, result: { n: 1 } });
      await world.until(() => eventsOf(world, "WorkerExpired").size === 1);
    },
  });

  crashPoints("a worker that stops hands its task back at no cost", {
    config: UNHURRIED,
    async arrange(world) {
      const worker = await serve(world, { echo: (_input, ctx) => world.sleep("1h", ctx.signal) });
      const task = await world.client().submit(job());
      await started(world);
      return { worker, task };
    },
    act: (_world, { worker }) => worker.stop({ grace: "100ms" }),
    async check(world, _acted, { task }) {
      await serve(world);
      await task.result();
      await expectTask(task, { attempt: 1, workerLosses: 0, result: { n: 1 } });
    },
  });

  crashPoints("a delivery that was lost is taken back and made again", {
    config: { workerLease: "20s" },
    async arrange(world) {
      await serve(world);
      const { deliveries } = world.conditions;
      world.conditions.deliveries = (queue) => (queue.includes("_inbox_") ? [] : [0]);
      const task = await world.client().submit(job());
      world.conditions.deliveries = deliveries;
      return task;
    },
    async act(world, task) {
      await started(world);
      return task;
    },
    check: completes,
  });

  crashPoints("a strict queue refuses a task that nobody could serve in time", {
    config: { queues: [{ name: "q", availabilityTimeout: "2s" }] },
    async act(world) {
      const task = await world.client().submit(job());
      await world.sleep("3s");
      return task;
    },
    async check(world, task) {
      await reaches(world, task, "failed");
      await expectTask(task, { error: { code: "WORKER_UNAVAILABLE", details: { reason: "NO_LIVE_POLLERS" } } });
      await world.until(() => eventsOf(world, "DispatchRefused").size > 0);
    },
  });
});
