import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { expectTask, job, reaches, serve, started } from "../support/stage.ts";

const LARGE = { text: "x".repeat(5000) };

/** A scenario whose crash points begin where `first`, the task's first run, ends. Later runs give `later`. */
function afterFirstRun(first, { later = (input) => input, options = {}, ...scenario }) {
  return {
    async arrange(world) {
      const firstRun = (input, ctx) => world.sleep("100ms").then(() => first(input, ctx, world));
      await serve(world, { work: (input, ctx) => (world.runs.length === 1 ? firstRun : later)(input, ctx) });
      const task = await world.client().submit(job({ activity: "work", ...options }));
      await started(world);
      return task;
    },
    async act(world, task) {
      await started(world, 2);
      return task;
    },
    ...scenario,
  };
}

const waitFor = (duration) => async (world, task) => {
  await world.sleep(duration);
  return task;
};
const fail = () => {
  throw new Error("boom");
};

describe("at every crash point", () => {
  crashPoints(
    "a throw costs exactly one attempt",
    afterFirstRun(fail, {
      options: { retry: { initialDelay: "1s" } },
      check: (_world, task) => expectTask(task, { state: "completed", attempt: 2, attempts: [{ attempt: 1 }] }),
    }),
  );

  crashPoints(
    "a last failure is published once",
    afterFirstRun(fail, {
      config: { queues: [{ name: "q", taskEvents: true }] },
      options: { retry: { maxAttempts: 1 } },
      act: waitFor("200ms"),
      async check(world, task) {
        await expectTask(task, { state: "failed", error: { code: "ACTIVITY_FAILED" } });
        const failures = () => world.events.filter(({ type }) => type === "TaskFailed");
        await world.until(() => failures().length > 0);
        expect(new Set(failures().map(({ detail }) => detail.eventId)).size).toBe(1);
      },
    }),
  );

  crashPoints("a failed task that is retried by hand runs once more", {
    async arrange(world) {
      await serve(world, { work: (_input, ctx) => ctx.reject("no") });
      const task = await world.client().submit(job({ activity: "work", input: LARGE }));
      await reaches(world, task, "failed");
      return task;
    },
    async act(world, task) {
      await task.retry();
      await started(world, 2);
    },
    check: (world) => expect(world.runs.map(({ input }) => input)).toEqual([LARGE, LARGE]),
  });

  crashPoints("a delayed task runs once, and not early", {
    arrange: (world) => serve(world),
    async act(world) {
      const runAt = new Date(world.now + 2000);
      await world.client().submit(job({ runAt }));
      await started(world);
      return runAt;
    },
    check(world, runAt) {
      expect(world.runs).toHaveLength(1);
      expect(world.runs[0].startedAt).toBeGreaterThanOrEqual(runAt.getTime());
    },
  });

  crashPoints(
    "a sleep wakes with its new input, on the same attempt",
    afterFirstRun((_input, ctx) => ctx.sleep("1s", LARGE), {
      check: (_world, task) => expectTask(task, { state: "completed", attempt: 1, result: LARGE }),
    }),
  );

  for (const [when, wait] of [
    ["before", 0],
    ["after", 400],
  ]) {
    crashPoints(
      `a resume that comes ${when} the suspend is delivered`,
      afterFirstRun((_input, ctx) => ctx.suspend({ key: "ok" }), {
        later: (_input, ctx) => ctx.resumeValue,
        async act(world, task) {
          await world.sleep(wait);
          await task.resume(LARGE, { key: "ok" });
          await started(world, 2);
          return task;
        },
        check: (_world, task) => expectTask(task, { state: "completed", attempt: 1, result: LARGE }),
      }),
    );
  }

  crashPoints(
    "a suspension that is never resumed times out",
    afterFirstRun((_input, ctx) => ctx.suspend({ timeout: "1s" }), {
      act: waitFor("2500ms"),
      check: (_world, task) => expect(task.result()).rejects.toMatchObject({ code: "TIMED_OUT" }),
    }),
  );

  crashPoints(
    "continueWith starts exactly one task",
    afterFirstRun((_input, ctx) => ctx.continueWith({ activity: "echo", input: LARGE }), {
      async check(world, task) {
        expect(await task.result()).toEqual(LARGE);
        expect(world.runs.map(({ activity }) => activity)).toEqual(["work", "echo"]);
      },
    }),
  );

  crashPoints(
    "a cancel that races a continueWith ends the chain",
    afterFirstRun((_input, ctx) => ctx.continueWith({ activity: "hold" }), {
      async act(world, task) {
        await world.sleep("110ms");
        await task.cancel();
        return task;
      },
      check: (_world, task) => expect(task.result()).rejects.toMatchObject({ code: "CANCELLED" }),
    }),
  );

  crashPoints(
    "a cancel aborts the running handler",
    afterFirstRun((_input, ctx, world) => world.sleep("1h", ctx.signal), {
      act: (_world, task) => task.cancel(),
      async check(world, _acted, task) {
        await expectTask(task, { state: "cancelled" });
        expect(world.runs).toMatchObject([{ endedAt: expect.any(Number) }]);
      },
    }),
  );

  crashPoints("a parked task that is cancelled never runs", {
    arrange: (world) => world.client().submit(job()),
    act: (_world, task) => task.cancel(),
    async check(world, _acted, task) {
      await serve(world);
      await (await world.client().submit(job())).result();
      expect(world.runs.map(({ taskId }) => taskId)).not.toContain(task.id);
    },
  });

  const reportAndHang = async (_input, ctx, world) => {
    await ctx.progress(LARGE);
    await world.sleep("1h", ctx.signal);
  };
  crashPoints(
    "a timeout costs exactly one attempt, and the next run sees the progress",
    afterFirstRun(reportAndHang, {
      options: { timeout: "30s", progressTimeout: "3s", retry: { initialDelay: 0 } },
      later: (_input, ctx) => ctx.lastProgress,
      async check(world, task) {
        // A stall outlasts the progressTimeout, so the progress, or the second run's result, may come too late.
        const stalled = world.calls.some(({ fault }) => fault?.stallMs);
        const attempt = stalled ? world.runs.at(-1).attempt : 2;
        const attempts = Array(attempt - 1).fill({ error: { code: "TIMED_OUT" } });
        await expectTask(task, { state: "completed", attempt, attempts });
        if (!stalled) expect(await task.result()).toEqual(LARGE);
      },
    }),
  );

  crashPoints("a task that waits past its scheduleToStartTimeout fails", {
    async act(world) {
      const task = await world.client().submit(job({ scheduleToStartTimeout: "1s" }));
      await world.sleep("2500ms");
      return task;
    },
    check: (_world, task) => expect(task.result()).rejects.toMatchObject({ code: "WORKER_UNAVAILABLE" }),
  });
});
