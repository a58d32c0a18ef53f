import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure, slotsInUse } from "./stage.ts";

/** Submits a task for a handler of its own, on a worker of one slot. */
async function running(world, handler, options = {}) {
  await serve(world, { it: handler });
  return world.client().submit(job({ activity: "it", ...options }));
}

describe("sleep", () => {
  it("runs the task again later, with the same input or a new one, and uses no attempt", () =>
    simulate({}, async (world) => {
      const task = await running(world, (input, ctx) => {
        if (ctx.run === 1) return ctx.sleep("5s");
        return ctx.run === 2 ? ctx.sleep("3d", "new") : input;
      });
      await started(world, 2);
      await reaches(world, task, "delayed");
      expect(await slotsInUse(world.client())).toBe(0);
      await world.skip("3d");
      expect(await task.result()).toBe("new");
      expect(world.runs.map(({ input, attempt, run }) => [input, attempt, run])).toEqual([
        [{ n: 1 }, 1, 1],
        [{ n: 1 }, 1, 2],
        ["new", 1, 3],
      ]);
      expect(world.runs[1].startedAt - world.runs[0].endedAt).toSatisfy((ms) => ms >= 5000 && ms < 6500);
    }));
});

describe("suspend", () => {
  it("waits for a resume, whose value survives a retry", () =>
    simulate({}, async (world) => {
      const task = await running(world, (input, ctx) => {
        if (ctx.run === 1) return ctx.suspend({ input: "asked" });
        if (ctx.attempt === 1) throw new Error("once");
        return [input, ctx.resumeValue];
      });
      await reaches(world, task, "suspended");
      await world.sleep("5m");
      expect(world.runs).toHaveLength(1);
      await task.resume({ approved: true });
      expect(await task.result()).toEqual(["asked", { approved: true }]);
    }));

  it("keeps a resume that comes first", () =>
    simulate({}, async (world) => {
      const task = await running(world, (_, ctx) => ctx.resumeValue ?? world.sleep("5s").then(() => ctx.suspend()));
      await started(world);
      await task.resume("early");
      expect(await task.result()).toBe("early");
    }));

  it("does not let a double click on one approval answer the next", () =>
    simulate({}, async (world) => {
      const task = await running(world, (_, ctx) =>
        ctx.run < 3 ? ctx.suspend({ key: `k${ctx.run}` }) : ctx.resumeValue,
      );
      await reaches(world, task, "suspended");
      await task.resume("first", { key: "k1" });
      await task.resume("again", { key: "k1" });
      await world.sleep("1m");
      await expectTask(task, { state: "suspended", suspendedOn: "k2" });
      await task.resume("second", { key: "k2" });
      expect(await task.result()).toBe("second");
    }));

  it("fails the task at its timeout", () =>
    simulate({}, async (world) => {
      const task = await running(world, (_, ctx) => ctx.suspend({ timeout: "2d" }));
      await reaches(world, task, "suspended");
      await world.skip("47h");
      await world.sleep("2m");
      await expectTask(task, { state: "suspended" });
      await world.skip("1h");
      expect((await failure(task.result())).code).toBe("TIMED_OUT");
    }));
});

describe("continueWith", () => {
  it("starts one task that inherits the options, and result and resume follow the chain", () =>
    simulate({}, async (world) => {
      const step = (n, ctx) => {
        if (n < 3) return ctx.continueWith({ activity: "it", input: n + 1, timeout: "9m" });
        return ctx.resumeValue ?? ctx.suspend();
      };
      const task = await running(world, step, { input: 1, priority: 2 });
      await started(world, 3);
      await task.resume("done");
      expect(await task.result()).toBe("done");
      expect(world.runs.map(({ input }) => input)).toEqual([1, 2, 3, 3]);
      await expectTask(task, { state: "completed", continuedAs: world.runs[1].taskId });
      await expectTask(world.client().task(world.runs[1].taskId), { options: { priority: 2, timeout: 540_000 } });
    }));

  it("is followed by cancel, to another queue too", () =>
    simulate({}, async (world) => {
      const task = await running(world, (_, ctx) => ctx.continueWith({ activity: "echo", queue: "elsewhere" }));
      await reaches(world, task, "completed");
      expect(await task.cancel()).toEqual({ state: "cancelled" });
      expect((await failure(task.result())).code).toBe("CANCELLED");
    }));
});

it.each([
  ["a rejection", (ctx) => ctx.reject("no such scene"), "REJECTED", /^no such scene$/],
  ["a forgotten outcome", (ctx) => void ctx.sleep("1s"), "ACTIVITY_FAILED", /called ctx.sleep\(\) but did not return/],
  ["a bad duration", (ctx) => ctx.sleep("soon"), "INVALID_REQUEST", /duration must be .*got "soon"/],
  [
    "an oversized result",
    () => new Uint8Array(100 * 2 ** 20 + 1),
    "PAYLOAD_TOO_LARGE",
    /result is 104857601 bytes.*104857600/,
  ],
  ["a result that is no JSON", () => ({ size: 1n }), "INVALID_REQUEST", /result.size is the BigInt/],
])("%s fails the task once, and says why", (_, handler, code, message) =>
  simulate({}, async (world) => {
    const task = await running(world, (_, ctx) => handler(ctx));
    expect(await failure(task.result())).toMatchObject({ code, message: expect.stringMatching(message) });
    expect(world.runs).toHaveLength(1);
  }),
);

it.each([
  ["a value", () => 1],
  ["a throw", () => Promise.reject(new Error("no"))],
  ["a timeout", (ctx, world) => world.sleep("1h", ctx.signal)],
  ["a cancel", (ctx, world) => Promise.all([world.client().task(ctx.taskId).cancel(), world.sleep("1h", ctx.signal)])],
  ["a sleep", (ctx) => ctx.sleep("1d")],
  ["a suspend", (ctx) => ctx.suspend()],
  ["a continuation", (ctx) => ctx.continueWith({ activity: "other" })],
  ["a rejection", (ctx) => ctx.reject("no")],
  ["an oversized result", () => new Uint8Array(100 * 2 ** 20 + 1)],
])("after %s the next task starts, and no slot stays held", (_, ending) =>
  simulate({}, async (world) => {
    const client = world.client();
    await client.submit(job({ activity: "it", timeout: "2s", retry: { maxAttempts: 1 } }));
    const next = await client.submit(job());
    await serve(world, { it: (_, ctx) => ending(ctx, world) });
    await next.result({ timeout: "4s" });
    expect(world.runs.map(({ activity }) => activity)).toEqual(["it", "echo"]);
    await world.until(async () => (await slotsInUse(client)) === 0, { within: "1s" });
  }),
);
