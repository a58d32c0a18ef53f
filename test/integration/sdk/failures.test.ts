import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, serve, started } from "../../support/stage.ts";
import { milliseconds, simulate } from "../../support/world/index.ts";
import { collect, failure, heard, isOp, never, sent, slotsInUse } from "./stage.ts";

const once = { retry: { maxAttempts: 1 } };
const boom = () => Promise.reject(new RangeError("boom", { cause: new Error("root") }));

describe("a throw", () => {
  it("is retried with backoff by the queue's defaults, and then keeps its input, error and a bounded history", () =>
    simulate(
      { config: { queues: [{ name: "q", defaults: { retry: { maxAttempts: 12, maxDelay: "8s" } } }] } },
      async (world) => {
        await serve(world, { boom });
        const task = await world.client().submit(job({ activity: "boom" }));
        const error = await failure(task.result());
        expect(error).toMatchObject({ code: "ACTIVITY_FAILED", message: "boom", details: { name: "RangeError" } });
        expect(error.details.stack).toMatch(/failures.test.ts[\s\S]*Caused by: Error: root/);
        const gaps = world.runs.slice(1).map((run, n) => run.startedAt - world.runs[n].endedAt);
        expect(gaps).toHaveLength(11);
        for (const [n, gap] of gaps.entries()) {
          const nominal = Math.min(8000, 1000 * 2 ** n);
          expect(gap).toSatisfy((ms) => ms >= 0.8 * nominal && ms <= nominal + 1500);
        }
        await expectTask(task, { state: "failed", input: { n: 1 }, attempt: 12 });
        expect((await task.describe()).attempts).toHaveLength(10);
      },
    ));

  it.each([
    ["text", "plain", /^plain$/],
    ["undefined", undefined, /^undefined$/],
    ["an object", { status: 503n }, /status: 503n/],
    ["a huge error", new Error("x".repeat(1_000_000)), /^x{1999}…$/],
    ["an error that cannot be read", Object.defineProperty(new Error(), "message", { get: JSON.parse }), /cannot be/],
  ])("of %s is described", (_, thrown, message) =>
    simulate({}, async (world) => {
      await serve(world, { it: () => Promise.reject(thrown) });
      const task = await world.client().submit(job({ activity: "it", ...once }));
      expect((await failure(task.result())).message).toMatch(message);
    }),
  );

  it("leaves tasks that can be listed, and retried singly or by filter, once each", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world, { boom, mends: (input, ctx) => (ctx.run === 1 ? boom() : input) });
      const requests = ["mends", ...Array(12).fill("boom"), "mends"].map((activity) => job({ activity, ...once }));
      const tasks = (await client.submitMany(requests)).map(({ task }) => task);
      await Promise.allSettled(tasks.map((task) => task.result()));
      expect(await collect(client.tasks.list({ state: "failed", errorCode: "ACTIVITY_FAILED" }))).toHaveLength(14);

      await tasks[0].retry();
      expect(await tasks[0].result()).toEqual({ n: 1 });
      expect((await failure(tasks[0].retry())).code).toBe("INVALID_STATE");

      expect(await client.tasks.retry({ activity: "boom" })).toEqual({ retried: 12, skipped: 0 });
      await world.sleep("10s");
      expect(world.runs).toHaveLength(14 + 1 + 12);
      expect((await failure(client.tasks.retry({ state: "running" }))).message).toMatch(/state must be one of failed/);
    }));

  it("leaves a task that is kept for failedRetention", () =>
    simulate({ config: { retention: "1d", failedRetention: "3d" } }, async (world) => {
      await serve(world, { boom });
      const task = await world.client().submit(job({ activity: "boom", ...once }));
      await failure(task.result());
      await world.skip("2d");
      await expectTask(task, { state: "failed" });
      await world.skip("2d");
      expect((await failure(task.describe())).code).toBe("NOT_FOUND");
    }));
});

describe("a timeout", () => {
  it("does not charge a handler that blocks for the time of its neighbours", () =>
    simulate({}, async (world) => {
      const answers = await world
        .client()
        .submitMany([1, 2, 3, 4, 5].map((input) => job({ input, timeout: "1s", ...once })));
      const echo = (input) => {
        world.timeline.now += 400;
        return input;
      };
      await serve(world, { echo }, { concurrency: 5 });
      expect(await Promise.all(answers.map(({ task }) => task.result()))).toEqual([1, 2, 3, 4, 5]);
    }));

  it("aborts the signal at the limit, days away too, and the attempt is retried", () =>
    simulate({ config: { workerLease: "1h" } }, async (world) => {
      const reasons = [];
      await serve(world, {
        async it(_, ctx) {
          if (ctx.attempt === 2) return "second";
          await world.sleep("40d", ctx.signal);
          reasons.push(ctx.signal.reason.code);
        },
      });
      world.conditions.ticks = () => [];
      const task = await world.client().submit(job({ activity: "it", timeout: "26h" }));
      await world.sleep("26h");
      expect(await task.result()).toBe("second");
      expect(reasons).toEqual(["TIMED_OUT"]);
      expect(world.runs[0].endedAt - world.runs[0].startedAt).toBe(milliseconds("26h"));
      await expectTask(task, { attempts: [{ error: { code: "TIMED_OUT" } }] });
    }));

  it("of progress bounds each silence, not the whole", () =>
    simulate({}, async (world) => {
      await serve(world, {
        async it(_, ctx) {
          for (const step of [1, 2, 3, 4]) await world.sleep("20s").then(() => ctx.progress(step));
          await world.sleep("1h", ctx.signal);
        },
      });
      const task = await world.client().submit(job({ activity: "it", progressTimeout: "30s", ...once }));
      expect(await failure(task.result())).toMatchObject({ code: "TIMED_OUT", details: { clock: "progressTimeout" } });
      expect(world.runs[0].endedAt - world.runs[0].startedAt).toSatisfy((ms) => ms >= 110_000 && ms < 111_000);
    }));

  it("holds for a handler that blocks the event loop past it, and then returns", () =>
    simulate({}, async (world) => {
      await serve(world, { blocks: () => (world.timeline.now += 3000) });
      const task = await world.client().submit(job({ activity: "blocks", timeout: "1s", ...once }));
      expect((await failure(task.result())).code).toBe("TIMED_OUT");
    }));

  it("is enforced by the control plane where the worker does not", () =>
    simulate({}, async (world) => {
      const worker = await serve(world);
      const { sleep } = worker.actor.clock;
      worker.actor.clock.sleep = (ms, signal) => sleep(ms === 7777 ? 3_600_000 : ms, signal);
      const task = await world.client().submit(job({ activity: "hold", timeout: 7777, ...once }));
      expect((await failure(task.result({ timeout: "1m" }))).code).toBe("TIMED_OUT");
      await world.until(async () => world.runs[0].endedAt && (await slotsInUse(world.client())) === 0, {
        within: "2s",
      });
    }));
});

describe("a handler that ignores its signal", () => {
  it("fails on time, is reported, and keeps its place until it ends", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const errors = heard(await serve(world, { deaf: () => world.sleep("3m") }), "error");
      const task = await client.submit(job({ activity: "deaf", timeout: "1s", ...once }));
      const next = await client.submit(job());
      expect((await failure(task.result({ timeout: "2s" }))).code).toBe("TIMED_OUT");
      await world.sleep("2m");
      await expectTask(next, { state: "parked", reason: "POLLERS_AT_CAPACITY" });
      expect(errors).toMatchObject([{ code: "HANDLER_HUNG", details: { taskId: task.id } }]);
      await next.result();
      expect(world.runs[1].startedAt - world.runs[0].endedAt).toSatisfy((ms) => ms >= 0 && ms < 1000);
    }));

  it("loses its place after replaceHungAfter", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world, { deaf: never }, { replaceHungAfter: "1m" });
      await client.submit(job({ activity: "deaf", timeout: "1s", ...once }));
      await (await client.submit(job())).result();
      expect(world.runs[1].startedAt - world.runs[0].startedAt).toSatisfy((ms) => ms >= 61_000 && ms < 62_000);
    }));
});

describe("progress", () => {
  it("that JSON cannot carry is a rejection, which is logged and need not be awaited", () =>
    simulate({}, async (world) => {
      const echo = (_input, ctx) => {
        void ctx.progress(1n);
        return ctx.progress(2n).catch(({ code }) => code);
      };
      await serve(world, { echo });
      expect(await (await world.client().submit(job(once))).result()).toBe("INVALID_REQUEST");
      expect(world.workerLogs.filter(({ message }) => message.includes("progress"))).toHaveLength(2);
    }));

  it("shows once it has resolved, and reaches the next run after a lost worker", () =>
    simulate({}, async (world) => {
      let shown: unknown;
      const first = await serve(world, {
        async it(_, ctx) {
          await ctx.progress({ frame: 40 });
          shown = (await world.client().task(ctx.taskId).describe()).progress;
          await never();
        },
      });
      const task = await world.client().submit(job({ activity: "it" }));
      expect(await world.until(() => shown)).toEqual({ frame: 40 });
      first.kill();
      await serve(world, { it: (_, ctx) => [ctx.lastProgress, ctx.attempt, ctx.run] });
      expect(await task.result()).toEqual([{ frame: 40 }, 1, 2]);
    }));

  it("that is not awaited is coalesced, and the last lands before the outcome", () =>
    simulate({}, async (world) => {
      await serve(world, {
        it(_, ctx) {
          if (ctx.run > 1) return ctx.lastProgress;
          for (let n = 1; n <= 100; n++) ctx.progress(n);
          return ctx.sleep(0);
        },
      });
      world.intercept((call) => (isOp(call, "progress") ? { stallMs: 2000 } : undefined));
      expect(await (await world.client().submit(job({ activity: "it" }))).result()).toBe(100);
      expect(sent(world, "progress")).toHaveLength(1);
    }));

  it("waits out an outage, and throws the signal's reason once the run is over", () =>
    simulate({}, async (world) => {
      const seen = [];
      await serve(world, {
        async it(_, ctx) {
          world.sleep("1m").then(world.outage("census"));
          seen.push(await ctx.progress(1).then(() => "stored"));
          await world.client().task(ctx.taskId).cancel();
          seen.push(await ctx.progress(2).catch((error) => error.code));
        },
      });
      await world.client().submit(job({ activity: "it" }));
      await world.until(() => seen.length === 2);
      expect(seen).toEqual(["stored", "CANCELLED"]);
    }));
});

describe("cancel", () => {
  it.each([
    ["delayed", { delay: "10s" }],
    ["parked", { queue: "unserved" }],
    ["suspended", { activity: "waits" }],
    ["running", { activity: "hold" }],
  ])("ends a task that is %s", (state, fields) =>
    simulate({}, async (world) => {
      await serve(world, { waits: (_, ctx) => ctx.suspend() });
      const task = await world.client().submit(job(fields));
      await reaches(world, task, state);
      await world.sleep("1s");
      const runs = world.runs.length;
      expect(await task.cancel()).toEqual({ state: "cancelled" });
      await world.sleep("1s");
      expect(world.runs.filter((run) => !run.endedAt)).toEqual([]);
      await world.sleep("1m");
      expect((await failure(task.result())).code).toBe("CANCELLED");
      expect(world.runs).toHaveLength(runs);
    }),
  );

  it("leaves an ended task its outcome", () =>
    simulate({}, async (world) => {
      await serve(world);
      const task = await world.client().submit(job());
      await task.result();
      expect(await task.cancel()).toEqual({ state: "completed" });
      expect(await task.result()).toEqual({ n: 1 });
    }));

  it("reaches the handler by heartbeat when the abort message is lost", () =>
    simulate({}, async (world) => {
      const outcomes = heard(await serve(world), "outcome");
      const task = await world.client().submit(job({ activity: "hold" }));
      await started(world);
      world.conditions.deliveries = (_, body) => (body.includes('"abort"') ? [] : [0]);
      await task.cancel();
      await world.until(() => outcomes.length, { within: "2m" });
      expect(outcomes).toMatchObject([{ type: "aborted", error: { code: "CANCELLED" } }]);
    }));

  it("that overtakes the delivery keeps the handler from starting, and frees the slot", () =>
    simulate({}, async (world) => {
      await serve(world);
      world.conditions.deliveries = (_, body) => (body.includes('"assign"') ? [1000] : [0]);
      await (await world.client().submit(job())).cancel();
      await world.sleep("2s");
      expect(world.runs).toEqual([]);
      expect(await slotsInUse(world.client())).toBe(0);
    }));
});

it.each([
  ["delay", "40ms"],
  ["delay", "20m"],
  ["runAt", "13h"],
  ["runAt", "365d"],
])("%s of %s starts the task once, never early, and within about a second", (option, wait) =>
  simulate({}, async (world) => {
    const dueAt = world.now + milliseconds(wait);
    const task = await world.client().submit(job({ [option]: option === "delay" ? wait : new Date(dueAt) }));
    if (milliseconds(wait) > milliseconds("1h")) await world.skip(milliseconds(wait) - milliseconds("20m"));
    await serve(world);
    await world.sleep(Math.max(0, dueAt - world.now) + 60_000);
    await task.result();
    expect(world.runs.map(({ startedAt }) => startedAt - dueAt)).toEqual([
      expect.toSatisfy((ms) => ms >= 0 && ms < 1500),
    ]);
  }),
);
