import { describe, expect } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { crashPoints } from "../support/crash-points.ts";
import { expectTask, job, reaches, serve, started, UNHURRIED } from "../support/stage.ts";

// Every run is also held to what test/support/promises/forks.ts asks of any fork, and to leaving none of its items.
const LARGE = "x".repeat(5000);
const JOIN = { activity: "gather" };

const steps = (activity, ...inputs) => inputs.map((input) => ({ activity, input }));
const runsOf = (world, activity) => world.runs.filter((run) => run.activity === activity);
const inputsOf = (world, activity) => runsOf(world, activity).map(({ input }) => input);
const completesWith = (result) => async (_world, _acted, task) => expect(await task.result()).toEqual(result);

/** A fork's items and the writes of tasks. Other scenarios crash the calls that place a task. */
const aboutForks = ({ body, operation, subject }) =>
  /"F[KL]#/.test(body) || (operation === "PutItem" && subject.startsWith("T#"));

/** Starts a job whose first task forks. The child `wait` takes as many milliseconds as its input says. */
async function startJob(world, children, options = {}, { concurrency = 2, ...activities } = {}) {
  const wait = (ms, ctx) => world.sleep(ms, ctx.signal).then(() => ms);
  const handlers = {
    wait,
    split: (_input, ctx) => world.sleep("100ms").then(() => ctx.fork(children, options)),
    nest: (ms, ctx) => ctx.fork(steps("wait", ms)),
    refuse: (ms, ctx) => wait(ms, ctx).then(() => ctx.reject("no")),
    gather: async (_input, ctx) => (await collect(ctx.children())).map(({ result, error }) => result ?? error.code),
    ...activities,
  };
  await serve(world, handlers, { concurrency });
  const task = await world.client().submit(job({ activity: "split" }));
  await started(world);
  return task;
}

/** The same, up to the moment when `runs` handlers have started and the control plane has nothing left to do. */
const underWay =
  (runs, ...job) =>
  async (world) => {
    const task = await startJob(world, ...job);
    await started(world, runs);
    await world.until(() => world.functions.running === 0);
    return task;
  };

describe("at every crash point", () => {
  crashPoints("a fork makes each child once", {
    arrange: (world) => startJob(world, steps("echo", "a", LARGE), { join: JOIN }),
    act: (world) => started(world, 2),
    async check(world, _acted, task) {
      expect(await task.result()).toEqual(["a", LARGE]);
      expect(inputsOf(world, "echo").toSorted()).toEqual(["a", LARGE]);
    },
    focus: aboutForks,
  });

  crashPoints("a fork without children joins at once", {
    arrange: (world) => startJob(world, [], { join: JOIN }),
    act: (world) => started(world, 2),
    check: completesWith([]),
    focus: aboutForks,
  });

  crashPoints("the end of one child is counted once, and the parent waits for the other", {
    arrange: underWay(3, steps("wait", 500, 4000)),
    act: (world) => world.sleep("600ms"),
    async check(world, _acted, task) {
      expect(await task.result()).toEqual([500, 4000]);
      await expectTask(task, { children: { total: 2, completed: 2, failed: 0, cancelled: 0 } });
      expect(runsOf(world, "wait")).toHaveLength(2);
    },
  });

  crashPoints("under `concurrency`, the end of a child starts the next and no other", {
    arrange: underWay(2, steps("wait", 500, 1000, 0), { concurrency: 1 }),
    act: (world) => started(world, 3),
    async check(world, _acted, task) {
      expect(await task.result()).toEqual([500, 1000, 0]);
      expect(inputsOf(world, "wait")).toEqual([500, 1000, 0]);
    },
  });

  crashPoints("the last child starts the join once", {
    arrange: underWay(3, steps("wait", 0, 800), { join: { ...JOIN, input: LARGE } }),
    act: (world) => started(world, 4),
    async check(world, _acted, task) {
      expect(await task.result()).toEqual([0, 800]);
      expect(inputsOf(world, "gather")).toEqual([LARGE]);
    },
  });

  crashPoints("without a join, the last child completes its parent, and that its own", {
    arrange: underWay(4, [...steps("echo", LARGE), ...steps("nest", 800)]),
    act: (world) => world.sleep("1s"),
    check: completesWith([LARGE, [800]]),
    focus: aboutForks,
  });

  crashPoints("a child that fails cancels the others, and fails the job", {
    arrange: underWay(3, [...steps("hold", 0), ...steps("refuse", 500), ...steps("echo", 2)], { concurrency: 2 }),
    act: (world) => world.until(() => runsOf(world, "hold")[0].endedAt, { within: "15m" }),
    async check(world, _acted, task) {
      const details = { index: 1, childId: runsOf(world, "refuse")[0].taskId, error: { code: "REJECTED" } };
      await expect(task.result()).rejects.toMatchObject({ code: "CHILD_FAILED", details });
      await expectTask(task, { children: { total: 3, completed: 0, failed: 1, cancelled: 2 } });
      expect(runsOf(world, "echo")).toEqual([]);
    },
    focus: aboutForks,
  });

  const goOn = { concurrency: 1, onFailure: "continue", join: JOIN };
  crashPoints('under "continue", a child that fails makes room for the next', {
    arrange: underWay(2, [...steps("refuse", 500), ...steps("wait", 500)], goOn),
    act: (world) => started(world, 3),
    check: completesWith(["REJECTED", 500]),
    focus: aboutForks,
  });

  crashPoints('under "continue", a child that is cancelled makes room for the next', {
    arrange: underWay(2, [...steps("hold", 0), ...steps("wait", 500)], goOn),
    async act(world) {
      await world.client().task(world.runs[1].taskId).cancel();
      await started(world, 3);
    },
    check: completesWith(["CANCELLED", 500]),
    focus: aboutForks,
  });

  crashPoints("a cancel reaches a grandchild, and a child that has not been made never runs", {
    arrange: underWay(3, [...steps("nest", 1_800_000), ...steps("echo", 1)], { concurrency: 1, join: JOIN }),
    act: (_world, task) => task.cancel(),
    async check(world, _acted, task) {
      await expectTask(task, { state: "cancelled", children: { total: 2, cancelled: 2 } });
      expect(world.runs.map(({ activity }) => activity)).toEqual(["split", "nest", "wait"]);
      await expectTask(world.client().task(world.runs[2].taskId), { state: "cancelled" });
    },
    focus: aboutForks,
  });

  crashPoints("a cancel that races the start of the children leaves none of them going", {
    arrange: (world) => startJob(world, steps("hold", 0, 1), { join: JOIN }),
    async act(world, task) {
      await world.until(() => world.table.dump().some(({ doc }) => doc?.S.includes('"suspended"')));
      await task.cancel();
    },
    async check(world, _acted, task) {
      await expectTask(task, { state: "cancelled", children: { total: 2, cancelled: 2 } });
      expect(world.runs.filter(({ endedAt }) => !endedAt)).toEqual([]);
    },
    focus: aboutForks,
  });

  crashPoints("a retry of the job runs again only what did not complete, at any depth", {
    async arrange(world) {
      const activities = {
        inner: (_input, ctx) => ctx.fork([...steps("echo", "inner"), ...steps("mend", "mended")], { concurrency: 1 }),
        mend: (input, ctx) => (ctx.run === 1 ? ctx.reject("no") : input),
      };
      const children = [...steps("echo", "first"), ...steps("inner", null), ...steps("echo", "last")];
      const task = await startJob(world, children, { concurrency: 1 }, activities);
      await reaches(world, task, "failed");
      await world.until(() => world.functions.running === 0);
      return task;
    },
    async act(world, task) {
      await task.retry();
      await started(world, 6);
    },
    async check(world, _acted, task) {
      expect(await task.result()).toEqual(["first", ["inner", "mended"], "last"]);
      const activities = world.runs.map(({ activity }) => activity);
      expect(activities).toEqual(["split", "echo", "inner", "echo", "mend", "mend", "echo"]);
    },
    focus: aboutForks,
  });

  crashPoints("a retry that follows a cancel at once completes the job", {
    arrange: underWay(2, steps("wait", 2000, 0), { concurrency: 1 }),
    async act(_world, task) {
      await task.cancel();
      await task.retry();
    },
    check: completesWith([2000, 0]),
    focus: aboutForks,
  });

  crashPoints("a child is counted though its worker and the function die just after its outcome is written", {
    config: { ...UNHURRIED, workerLease: "3s" },
    async arrange(world) {
      const task = await underWay(2, steps("wait", 500))(world);
      const [worker] = world.workers;
      const stop = world.intercept(({ operation, subject }) => {
        if (operation !== "PutItem" || !subject.startsWith("T#")) return undefined;
        stop();
        worker.kill();
        return "die";
      });
      await reaches(world, world.client().task(world.runs[1].taskId), "completed");
      await expectTask(task, { state: "suspended" });
      return task;
    },
    act: (world) => world.until(() => world.inboxes.size === 0, { within: "15m" }),
    check: completesWith([500]),
    focus: (call) => aboutForks(call) || /"(T|W)#/.test(call.body),
  });

  crashPoints("results outlast the retention until the join has ended, and then all of the job goes", {
    config: { retention: "1s" },
    async arrange(world) {
      const task = await startJob(world, steps("echo", "a", LARGE), { join: { ...JOIN, delay: "10s" } });
      expect(await task.result()).toEqual(["a", LARGE]);
      await world.workers[0].stop();
      await world.skip("118s");
    },
    act: (world) => world.until(() => !world.table.dump().some(({ pk }) => pk.S.startsWith("FK#")), { within: "15m" }),
    async check(world) {
      // The item of a join lasts for 15 minutes after its creation, whatever the retention.
      await world.skip("15m");
      await world.until(() => !world.table.items().some(({ pk }) => /^(T|FK|FL)#/.test(pk)));
    },
    focus: aboutForks,
  });
});
