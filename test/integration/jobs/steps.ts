import { describe, expect, it } from "vitest";
import { runActivity } from "../../../sdk/testing.ts";
import { DAY, HOUR, SECOND } from "../../../shared/protocol/limits.ts";
import { Promises } from "../../support/promises/index.ts";
import { expectTask, job, reaches, serve, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { isWrite } from "../../support/world/units.ts";
import { upTo } from "../groups/scene.ts";
import { failure, isOp, sent } from "../sdk/stage.ts";

/** Runs one task of a handler. `work(name, value)` is a step's work, which notes in `worked` that it ran. */
function staged(handler, body, options = {}) {
  return simulate({}, async (world) => {
    new Promises(world);
    const worked = [];
    const work = (name, value?) => () => {
      worked.push(name);
      return value ?? name;
    };
    const activities = { flow: (input, ctx) => handler({ ctx, input, work, world }) };
    const worker = await serve(world, activities);
    const task = await world.client().submit(job({ activity: "flow", ...options }));
    await body({ world, task, worked, worker, activities });
  });
}

const stepItems = (world: World) => world.table.items().filter(({ pk }) => pk.startsWith("SP#"));

async function expectFailedOnce(world: World, task, code: string, words: string) {
  expect(await failure(task.result())).toMatchObject({ code, message: expect.stringContaining(words) });
  expect(world.runs).toHaveLength(1);
}

describe("a step", () => {
  it("runs once through a retry, and gives every run the same JSON", () => {
    const seen = [];
    return staged(
      async ({ ctx, work }) => {
        seen.push([await ctx.step("a", work("a", { at: new Date(0) })), await ctx.step("nothing", () => {})]);
        if (ctx.attempt === 1) throw new Error("flaky");
        return ctx.step("b", work("b"));
      },
      async ({ task, worked }) => {
        expect(await task.result()).toBe("b");
        expect(worked).toEqual(["a", "b"]);
        expect(seen).toEqual(Array(2).fill([{ at: "1970-01-01T00:00:00.000Z" }, undefined]));
        await expectTask(task, { steps: [{ name: "a" }, { name: "nothing" }, { name: "b" }] });
      },
    );
  });

  it("outlasts its worker, and a new build that reorders, adds and removes steps", () =>
    staged(
      async ({ ctx, work, world }) => {
        await Promise.all(["a", "b", "c"].map((name) => ctx.step(name, work(name))));
        await world.sleep("30m", ctx.signal);
      },
      async ({ world, task, worker }) => {
        await world.until(async () => (await task.describe()).steps?.length === 3);
        worker.kill();
        const flow = (_input, ctx) => Promise.all(["c", "d", "a"].map((name) => ctx.step(name, () => `new ${name}`)));
        await serve(world, { flow });
        expect(await task.result()).toEqual(["c", "new d", "a"]);
      },
    ));

  it("is not stored by a run that is over", () =>
    staged(
      ({ ctx, world }) => ctx.step("late", () => world.sleep("10s")),
      async ({ world, task, worker }) => {
        await started(world);
        const { token } = JSON.parse(world.table.items().find(({ pk }) => pk.startsWith("T#")).doc).status;
        await task.cancel();
        const args = { worker: worker.id, token, taskId: task.id, name: "late", result: 1 };
        const { result } = await world.invoke("census", { v: 1, op: "step", args });
        expect(result).toMatchObject({ ok: true, value: { stored: false } });
        await world.sleep("20s");
        expect(stepItems(world)).toEqual([]);
      },
    ));

  it("gives every run one result where the write of a lost run lands during the next", () => {
    const seen = [];
    return staged(
      async ({ ctx, world }) => {
        seen.push(await ctx.step("a", () => world.sleep(ctx.run === 1 ? 0 : "10s").then(() => ctx.run)));
        if (ctx.run === 2) throw new Error("flaky");
      },
      async ({ world, task }) => {
        const stop = world.intercept(({ operation, body }) => {
          if (operation !== "PutItem" || !body.includes('"S#')) return undefined;
          stop();
          return { stallMs: 6000 };
        });
        await world.sleep("1s");
        await task.cancel();
        await task.retry();
        await task.result();
        expect(seen).toEqual([1, 1]);
      },
    );
  });

  it("does not begin its work once its run is over, however often it is tried", () => {
    const codes = [];
    return staged(
      async ({ ctx, work, world }) => {
        await ctx.step("first", work("first"));
        await world.sleep("30m", ctx.signal);
        for (const _ of upTo(2)) codes.push((await failure(ctx.step("charge", work("charge")))).code);
      },
      async ({ world, task, worked }) => {
        await world.sleep("1s");
        await task.cancel();
        await world.until(() => codes.length === 2);
        expect([codes, worked]).toEqual([["CANCELLED", "CANCELLED"], ["first"]]);
      },
    );
  });

  it.each([
    ["10000 steps", 10_001, 1],
    ["32 MiB", 130, "x".repeat(260_000)],
  ])("is held to the limit of %s, with others beside it", async (limit, count, result) => {
    const many = (_input, ctx) => Promise.all(upTo(count).map((index) => ctx.step(`${index}`, () => result)));
    await expect(runActivity(many)).rejects.toThrow(limit);
  });

  it("may be tried again after it threw, but not used twice", () =>
    staged(
      async ({ ctx, work }) => {
        await ctx.step("a", () => Promise.reject(new Error("flaky"))).catch(() => {});
        await ctx.step("a", work("first"));
        await ctx.step("a", work("second")).catch(() => {});
        return "swallowed";
      },
      async ({ world, task, worked }) => {
        await expectFailedOnce(world, task, "INVALID_REQUEST", '"a" is used twice');
        expect(worked).toEqual(["first"]);
      },
    ));

  it.each([
    ["INVALID_REQUEST", "JSON cannot carry", 1n],
    ["PAYLOAD_TOO_LARGE", "result of step", new Uint8Array(100 * 2 ** 20 + 1)],
  ])("fails its task once, as %s, where its result cannot be stored", (code, words, value) =>
    staged(
      ({ ctx }) => ctx.step("a", () => value).catch(() => "swallowed"),
      ({ world, task }) => expectFailedOnce(world, task, code, words),
    ),
  );

  it("finishes and is stored though its neighbour has thrown", () =>
    staged(
      ({ ctx, work, world }) =>
        Promise.all([
          ctx.step("slow", () => world.sleep("5s").then(work("slow"))),
          ctx.step("flaky", () => (ctx.attempt === 1 ? Promise.reject(new Error("flaky")) : "flaky")),
        ]),
      async ({ task, worked }) => {
        expect(await task.result()).toEqual(["slow", "flaky"]);
        expect(worked).toEqual(["slow"]);
      },
    ));

  it("is kept by a retry, forgotten by a fresh one, and goes with its task", () =>
    staged(
      async ({ ctx, work }) => ctx.reject(await ctx.step("a", work("a"))),
      async ({ world, task, worked }) => {
        for (const [options, count] of [
          [{}, 1],
          [{ fresh: true }, 2],
          [{}, 2],
        ]) {
          await reaches(world, task, "failed");
          await task.retry(options);
          await reaches(world, task, "failed");
          expect(worked).toHaveLength(count);
        }
        await world.skip("60d");
        await world.until(() => stepItems(world).length === 0);
      },
    ));

  it("counts as progress, and an outage meanwhile costs no attempt", () =>
    staged(
      async ({ ctx, world }) => {
        for (const index of upTo(8)) await ctx.step(`part ${index}`, () => world.sleep("20s"));
      },
      async ({ world, task }) => {
        await world.sleep("50s");
        const stop = world.intercept((call) => (isOp(call, "step") ? "fail" : undefined));
        await world.sleep("2m");
        stop();
        await task.result();
        expect(world.runs).toHaveLength(1);
      },
      { progressTimeout: "30s" },
    ));

  it("costs one invocation and one write, and 1,001 are read back in two requests", () =>
    staged(
      async ({ ctx }) => {
        const results = [];
        for (const index of upTo(1001)) results.push(await ctx.step(`#${index}`, () => ctx.run * index));
        if (ctx.attempt === 1) throw new Error("flaky");
        return results;
      },
      async ({ world, task }) => {
        expect(await task.result()).toEqual(upTo(1001));
        expect([sent(world, "step").length, sent(world, "steps").length]).toEqual([1001, 2]);
        const writes = world.calls.filter((call) => isWrite(call) && /SP#|"T#/.test(call.body));
        expect(writes.length).toBeLessThan(1015);
        await expectTask(task, { moreSteps: true });
      },
    ));
});

describe("a wait between steps", () => {
  it("frees the slot, uses no attempt, and takes only an answer with its key", () =>
    staged(
      async ({ ctx, work }) => {
        await ctx.step("draft", work("draft"));
        return [await ctx.step.waitFor("editor"), await ctx.step.waitFor("legal", { timeout: "7d" })];
      },
      async ({ world, task, worked }) => {
        await reaches(world, task, "suspended");
        expect(await world.client().call(job({ input: "free" }))).toBe("free");
        expect(await task.resume("no key")).toEqual({ outcome: "kept" });
        expect(await task.resume("early", { key: "legal" })).toEqual({ outcome: "kept" });
        await expectTask(task, { state: "suspended", suspendedOn: "editor", waitsInStep: "editor" });
        await task.resume(undefined, { key: "editor" });
        expect(await task.result()).toEqual([{ timedOut: false }, { timedOut: false, value: "early" }]);
        expect(worked).toEqual(["draft"]);
        await expectTask(task, { attempt: 1 });
      },
    ));

  it("keeps its first deadline through a retry, and its timeout stands against a late answer", () =>
    staged(
      async ({ ctx }) => {
        const answer = await ctx.step.waitFor("editor", { timeout: "7d" });
        await ctx.step.sleep("cool off", "1h");
        return answer;
      },
      async ({ world, task }) => {
        await reaches(world, task, "suspended");
        const began = world.now;
        await world.skip("6d");
        await task.cancel();
        await task.retry();
        await reaches(world, task, "suspended");
        await world.skip(began + 7 * DAY - world.now - 10 * SECOND);
        await expectTask(task, { state: "suspended", timesOutAt: expect.stringContaining("01-11T") });
        await reaches(world, task, "delayed");
        await expectTask(task, { waitsInStep: "cool off" });
        await task.resume("late", { key: "editor" });
        await world.skip(HOUR);
        expect(await task.result()).toEqual({ timedOut: true });
      },
    ));

  it("is ended by runNow, where it is a sleep", () =>
    staged(
      ({ ctx }) => ctx.step.sleep("nap", "30d").then(() => "awake"),
      async ({ world, task }) => {
        await reaches(world, task, "delayed");
        await task.runNow();
        expect(await task.result()).toBe("awake");
      },
    ));

  it("hears its key again after a fresh retry", () =>
    staged(
      async ({ ctx }) => ctx.reject((await ctx.step.waitFor("editor")).value),
      async ({ task }) => {
        for (const value of ["first", "second"]) {
          await task.resume(value, { key: "editor" });
          expect(await failure(task.result())).toMatchObject({ message: value });
          await task.retry({ fresh: true });
        }
      },
    ));

  it("takes no late answer into a fresh retry", () =>
    staged(
      async ({ ctx }) => {
        const answer = await ctx.step.waitFor("editor", { timeout: "1s" });
        await ctx.step.sleep("nap", "5s");
        return ctx.reject(JSON.stringify(answer));
      },
      async ({ world, task }) => {
        await reaches(world, task, "delayed");
        await task.resume("late", { key: "editor" });
        await failure(task.result());
        await task.retry({ fresh: true });
        expect(await failure(task.result())).toMatchObject({ message: '{"timedOut":true}' });
      },
    ));

  it("takes the largest answer", () =>
    staged(
      async ({ ctx }) => (await ctx.step.waitFor("editor")).value.length,
      async ({ task }) => {
        await task.resume("x".repeat(256 * 1024 - 2), { key: "editor" });
        expect(await task.result()).toBe(256 * 1024 - 2);
      },
    ));

  it("keeps the resumeValue through a sleep, and has retry.for count afresh", () =>
    staged(
      async ({ ctx }) => {
        if (ctx.resumeValue === undefined) return ctx.suspend();
        if (ctx.attempt === 1) throw new Error("flaky");
        await ctx.step.sleep("nap", "2m");
        if (ctx.attempt === 2) throw new Error("flaky");
        return ctx.resumeValue;
      },
      async ({ task }) => {
        await task.resume("yes");
        expect(await task.result()).toBe("yes");
      },
      { retry: { for: "1m" } },
    ));

  it("keeps its answer where a new build reaches another wait first", () =>
    staged(
      async ({ ctx }) => {
        if (ctx.run > 1) await ctx.step.sleep("added", "5s");
        return ctx.step.waitFor("editor");
      },
      async ({ world, task }) => {
        await reaches(world, task, "suspended");
        await task.resume("yes", { key: "editor" });
        expect(await task.result()).toEqual({ timedOut: false, value: "yes" });
      },
    ));

  it.each(
    Object.entries({
      returns: (ctx) => ctx.step.waitFor("editor").catch(() => "swallowed"),
      "throws another error": (ctx) => ctx.step.waitFor("editor").catch(() => Promise.reject(new Error("other"))),
      "runs a step": (ctx, work) => ctx.step.waitFor("editor").catch(() => ctx.step("undo", work("undo"))),
    }),
  )("is not swallowed by a catch that %s", (_, handler) =>
    staged(
      ({ ctx, work }) => handler(ctx, work),
      async ({ world, task, worked }) => {
        await reaches(world, task, "suspended");
        await task.resume(1, { key: "editor" });
        expect(await task.result()).toEqual({ timedOut: false, value: 1 });
        expect(worked).toEqual([]);
      },
    ),
  );

  it.each([0, 1])("ends a run whose handler catches it in a loop, with keys %i apart", async (gap) => {
    const stubborn = async (_input, ctx) => {
      for (let key = 0; ; key += gap) await ctx.step.waitFor(`key ${key}`).catch(() => {});
    };
    expect(await runActivity(stubborn)).toMatchObject({ type: "suspended", step: "key 0" });
  });

  it("gives runActivity its outcome, or else the answer that the test has stored", async () => {
    const flow = async (_input, ctx) => [
      await ctx.step("a", () => ctx.attempt),
      await ctx.step.waitFor("editor", { timeout: "1h" }),
    ];
    const steps = {};
    expect(await runActivity(flow, undefined, { steps })).toEqual({ type: "suspended", step: "editor", timeout: HOUR });
    steps.editor = { timedOut: true };
    expect(await runActivity(flow, undefined, { steps, attempt: 2 })).toEqual([1, { timedOut: true }]);
  });

  it("lets the steps beside it finish first", () =>
    staged(
      ({ ctx, work, world }) => {
        const slow = (name) => ctx.step(name, () => world.sleep("5s").then(work(name)));
        return Promise.all([slow("a").then(() => slow("b")), ctx.step.waitFor("editor")]);
      },
      async ({ world, task, worked }) => {
        await reaches(world, task, "suspended");
        await expectTask(task, { steps: [{ name: "a" }, { name: "b" }] });
        await task.resume(1, { key: "editor" });
        await task.result();
        expect(worked).toEqual(["a", "b"]);
      },
    ));

  it.each([
    ["at once", (ctx) => Promise.race([ctx.step.waitFor("editor"), ctx.step.sleep("nap", "1h")])],
    ["inside a step", (ctx) => ctx.step("outer", () => ctx.step.sleep("nap", "1h"))],
    ["must be a duration", (ctx) => ctx.step.sleep("nap", "soon")],
  ])("is refused with the words: %s", (words, handler) =>
    staged(
      ({ ctx }) => handler(ctx),
      ({ world, task }) => expectFailedOnce(world, task, "INVALID_REQUEST", words),
    ),
  );

  it("is an outcome to middleware, and no error", () =>
    simulate({}, async (world) => {
      const seen = [];
      const watching = (input, _ctx, next) => next(input).then((given) => seen.push(given?.type));
      await serve(world, { nap: (_input, ctx) => ctx.step.sleep("nap", "5s") }, { middleware: [watching] });
      await (await world.client().submit(job({ activity: "nap" }))).result();
      expect(seen).toEqual(["slept", undefined]);
    }));
});
