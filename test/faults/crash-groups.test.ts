import { describe, expect } from "vitest";
import { crashPoints, keyedCrashPoints } from "../support/crash-points.ts";
import { expectTask, job, serve, started, UNHURRIED } from "../support/stage.ts";

// Every run is also held to the seventh promise, and to leaving no group, permit or pointer behind.
const ONE = { key: "tenant", concurrency: 1 };
const ORDERED = { key: "tenant", ordered: true };

/** The worker has room for more than the group allows, so only the group holds tasks back. */
const serveTwo = (world, activities = {}) => serve(world, activities, { concurrency: 2 });
const inputsRun = (world) => world.runs.map(({ input }) => input);
const submit = (world, group, input, more = {}) => world.client().submit(job({ group, input, ...more }));

/** One task holds the only permit and runs `work`, and another waits for it. */
async function holderAndWaiter(world, work) {
  await serveTwo(world, { work });
  const holder = await submit(world, ONE, "holder", { activity: "work" });
  await started(world);
  return { holder, waiter: await submit(world, ONE, "waiter") };
}

const BUSY = { key: "tenant", concurrency: 9 };
const submitNine = (world, fields) =>
  world.client().submitMany(Array.from({ length: 9 }, (_, input) => job({ group: BUSY, input, ...fields })));
const isAboutPermits = ({ body }) => /"GR#/.test(body);

const waiterCompletes = (_world, _acted, { waiter }) => expectTask(waiter, { state: "completed", result: "waiter" });

describe("at every crash point", () => {
  keyedCrashPoints("a grouped submit gives one task the permit, and puts the other in line", {
    config: UNHURRIED,
    act: (world) => world.client().submitMany(["a", "b"].map((input) => job({ group: ONE, input }))),
    async check(world, answers) {
      const tasks = await Promise.all(answers.map(({ task }) => task.describe()));
      expect(tasks.map(({ reason }) => reason).toSorted()).toEqual(["GROUP_AT_LIMIT", "NO_LIVE_POLLERS"]);
      await serveTwo(world);
      await started(world, 2);
      expect(inputsRun(world).toSorted()).toEqual(["a", "b"]);
    },
  });

  keyedCrashPoints("a report hands the permit to the next task", {
    arrange: (world) => holderAndWaiter(world, () => world.sleep("500ms")),
    act: (world) => started(world, 2),
    check: waiterCompletes,
  });

  crashPoints("a large submit takes all its permits", {
    config: UNHURRIED,
    focus: isAboutPermits,
    act: (world) => submitNine(world, {}),
    async check(world) {
      expect(await world.client().groups.describe("tenant")).toMatchObject({ permits: 9, waiting: 0 });
    },
  });

  crashPoints("a report hands one of many permits to the next task", {
    config: UNHURRIED,
    focus: isAboutPermits,
    async arrange(world) {
      await serveTwo(world, { work: () => world.sleep("2s") });
      await submit(world, BUSY, "holder", { activity: "work" });
      await submitNine(world, { activity: "unserved" }).then((answers) => answers[8].task.cancel());
      return { waiter: await submit(world, BUSY, "waiter") };
    },
    act: (world) => started(world, 2),
    check: waiterCompletes,
  });

  keyedCrashPoints("a cancel hands the permit on, once the handler that ignores it has ended", {
    arrange: (world) => holderAndWaiter(world, () => world.sleep("2s")),
    async act(world, { holder }) {
      await holder.cancel();
      await started(world, 2);
    },
    async check(world, acted, given) {
      await waiterCompletes(world, acted, given);
      expect(world.runs[1].startedAt).toBeGreaterThanOrEqual(world.runs[0].endedAt);
    },
  });

  keyedCrashPoints("the loss of a worker frees its task's permit", {
    config: { ...UNHURRIED, workerLease: "3s" },
    async arrange(world) {
      const worker = await serve(world);
      await submit(world, ONE, "holder", { activity: "hold", maxWorkerLosses: 1 });
      await started(world);
      worker.kill();
      return { waiter: await submit(world, ONE, "waiter") };
    },
    act: (world) => world.until(() => !world.inboxes.get(world.workers[0].id), { within: "15m" }),
    async check(world, _acted, { waiter }) {
      expect(await world.client().groups.describe("tenant")).toMatchObject({ holders: [waiter.id] });
      await expectTask(waiter, { state: "parked", reason: "NO_LIVE_POLLERS" });
      await serve(world);
      expect(await waiter.result()).toBe("waiter");
    },
  });

  keyedCrashPoints("an ordered submit keeps its order", {
    config: UNHURRIED,
    async act(world) {
      await world.client().submitMany([1, 2, 3].map((input) => job({ group: ORDERED, input, priority: 4 - input })));
      await submit(world, ORDERED, 4);
    },
    async check(world) {
      await serveTwo(world);
      await started(world, 4);
      expect(inputsRun(world)).toEqual([1, 2, 3, 4]);
    },
  });

  keyedCrashPoints("an ordered job keeps its turn through a retry and a continuation", {
    async arrange(world) {
      const work = async (_input, ctx) => {
        if (ctx.attempt > 1) return ctx.continueWith({ activity: "echo", input: "continued" });
        await world.sleep("500ms");
        throw new Error("boom");
      };
      await serveTwo(world, { work });
      await submit(world, ORDERED, "first", { activity: "work", retry: { initialDelay: "100ms" } });
      await submit(world, ORDERED, "second");
    },
    act: (world) => started(world, 4),
    check: (world) => expect(inputsRun(world)).toEqual(["first", "first", "continued", "second"]),
  });

  keyedCrashPoints("a group's rate spaces the starts of tasks that piled up", {
    async arrange(world) {
      const group = { key: "tenant", rateLimit: { perSecond: 0.5 } };
      await world.client().submitMany([1, 2].map((input) => job({ group, input })));
    },
    async act(world) {
      await serveTwo(world);
      await started(world, 2);
    },
    check: (world) => expect(inputsRun(world).toSorted()).toEqual([1, 2]),
  });

  keyedCrashPoints("a pause takes back the permit of a task that has not started", {
    config: UNHURRIED,
    arrange: (world) => submit(world, ONE, "waiter"),
    act: (world) => world.client().groups.pause("tenant"),
    async check(world, _acted, task) {
      await serveTwo(world);
      await world.sleep("5s");
      await expectTask(task, { state: "parked", reason: "GROUP_PAUSED" });
    },
  });

  keyedCrashPoints("a resume starts the task that waited", {
    async arrange(world) {
      await serveTwo(world);
      await world.client().groups.pause("tenant");
      return { waiter: await submit(world, ONE, "waiter") };
    },
    act: (world) => world.client().groups.resume("tenant"),
    check: waiterCompletes,
  });

  keyedCrashPoints("an override lets a second task run beside the first", {
    arrange: (world) => holderAndWaiter(world, (_input, ctx) => world.sleep("30m", ctx.signal)),
    async act(world, { holder }) {
      await world.client().groups.setLimits("tenant", { concurrency: 2 });
      await started(world, 2);
      expect(world.runs[0].endedAt).toBeUndefined();
      await holder.cancel();
    },
    check: waiterCompletes,
  });
});

describe("at every crash point of a queue with a concurrency", () => {
  const config = { queues: [{ ...UNHURRIED.queues[0], concurrency: 1 }] };
  const focus = ({ body, operation }) => body.includes('"QP#') || /Put|Update/.test(operation);

  crashPoints("a report hands its permit to the next task", {
    config,
    focus,
    async arrange(world) {
      await serveTwo(world, { work: () => world.sleep("500ms") });
      await submit(world, undefined, "holder", { activity: "work" });
      await started(world);
      return { waiter: await submit(world, undefined, "waiter") };
    },
    act: (world) => started(world, 2),
    check: waiterCompletes,
  });

  crashPoints("the loss of a worker frees its permit", {
    config: { ...config, workerLease: "3s" },
    focus: ({ body, operation }) => body.includes('"QP#') || operation === "DeleteItem",
    async arrange(world) {
      const worker = await serve(world);
      await submit(world, undefined, "holder", { activity: "hold", maxWorkerLosses: 1 });
      await started(world);
      worker.kill();
      return { waiter: await submit(world, undefined, "waiter") };
    },
    act: (world) => world.until(() => !world.inboxes.get(world.workers[0].id), { within: "15m" }),
    async check(world, _acted, { waiter }) {
      await serve(world);
      expect(await waiter.result({ timeout: "5s" })).toBe("waiter");
    },
  });
});
