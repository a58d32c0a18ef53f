import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure, heard, isOp } from "./stage.ts";

const fail = () => Promise.reject(new Error("down"));
const secondsOfRuns = ({ runs }) => runs.map(({ startedAt }) => Math.floor((startedAt - runs[0].startedAt) / 1000));
const run = (world, more) => world.client().submit(job({ activity: "it", ...more }));

describe("ctx.retry", () => {
  it("uses an attempt, records its error, and waits as it says, beyond maxDelay", () =>
    simulate({}, async (world) => {
      const error = new RangeError("429");
      const worker = await serve(world, { it: (_input, ctx) => ctx.retry({ after: "90s", error }) });
      const outcomes = heard(worker, "outcome");
      const task = await run(world, { retry: { maxAttempts: 2, maxDelay: "1s" } });
      expect(await failure(task.result())).toMatchObject({
        code: "ACTIVITY_FAILED",
        message: "429",
        details: { name: "RangeError", attempts: 2 },
      });
      expect(secondsOfRuns(world)[1]).toBeOneOf([90, 91]);
      await expectTask(task, { attempts: [{ attempt: 1, error: { message: "429" } }, { attempt: 2 }] });
      expect(outcomes[0]).toMatchObject({ type: "retried", error });
    }));

  it("fails a call with its error", () =>
    simulate({}, async (world) => {
      await serve(world, { echo: (_input, ctx) => ctx.retry({ error: "busy" }) });
      expect(await failure(world.client().call(job()))).toMatchObject({ code: "ACTIVITY_FAILED", message: "busy" });
    }));
});

describe("retry.for", () => {
  it("tries any number of times, the last as the time runs out, and starts again at a retry by hand", () =>
    simulate({}, async (world) => {
      await serve(world, { it: fail });
      const task = await run(world, { delay: "5m", retry: { for: "1m", initialDelay: "14s", factor: 1 } });
      await failure(task.result());
      expect(world.runs.length).toBeGreaterThan(4);
      expect(secondsOfRuns(world).at(-1)).toBeOneOf([59, 60, 61]);
      await task.retry();
      await reaches(world, task, "delayed");
      expect(Date.parse((await task.describe()).retryUntil)).toBeGreaterThan(world.now + 50_000);
    }));

  it("stops at maxAttempts too, and does not shorten a wait that the handler asked for", () =>
    simulate({}, async (world) => {
      await serve(world, { it: (after, ctx) => ctx.retry({ after }) });
      const capped = await run(world, { input: "1s", retry: { for: "1h", maxAttempts: 2 } });
      const late = await run(world, { input: "2h", retry: { for: "1h" } });
      expect((await failure(capped.result())).details.attempts).toBe(2);
      expect((await failure(late.result())).details.attempts).toBe(1);
    }));
});

describe("task.runNow", () => {
  it("ends a delay, a backoff and the delay of a continuation, and is refused otherwise", () =>
    simulate({}, async (world) => {
      const steps = [fail, (ctx) => ctx.continueWith({ activity: "echo", input: "done", delay: "1d" })];
      await serve(world, { it: (_input, ctx) => steps[ctx.attempt - 1](ctx) });
      const task = await run(world, { delay: "1d", retry: { initialDelay: "1d" } });
      for (const count of [1, 2, 3]) {
        await task.runNow();
        await started(world, count);
        await world.sleep("1s");
      }
      expect(await task.result()).toBe("done");
      expect(await failure(task.runNow())).toMatchObject({ code: "INVALID_STATE", details: { state: "completed" } });
    }));

  it("ends one wait only, though its request is sent again", () =>
    simulate({}, async (world) => {
      await serve(world, { it: (_input, ctx) => ctx.continueWith({ activity: "echo", delay: "1d" }) });
      const task = await run(world, { delay: "1d" });
      const stop = world.intercept((call) => {
        if (!isOp(call, "runNow")) return undefined;
        stop();
        return { lateMs: 60_000 };
      });
      await task.runNow();
      await world.sleep("2m");
      expect(world.invocations.filter(({ event }) => event.includes('"runNow"'))).toHaveLength(2);
      expect(world.runs).toHaveLength(1);
    }));
});

it("task.retry takes another input, and forgets progress only if it is fresh", () =>
  simulate({}, async (world) => {
    const seen = [];
    const it = async (input, ctx) => {
      seen.push([input, ctx.lastProgress]);
      await ctx.progress("half");
      return ctx.reject("no");
    };
    await serve(world, { it });
    const task = await run(world, { id: "a", input: "first" });
    for (const options of [{ input: null }, { fresh: true }]) {
      await failure(task.result());
      await task.retry(options);
    }
    await failure(task.result());
    expect(seen).toEqual([
      ["first", undefined],
      [null, "half"],
      [null, undefined],
    ]);
    expect((await run(world, { id: "a", input: "first" })).created).toBe(false);
  }));

describe("ctx.extend", () => {
  it("outlasts the timeout on the worker and the control plane, never shortens it, and keeps the progress", () =>
    simulate({}, async (world) => {
      const it = async (_input, ctx) => {
        await Promise.all([ctx.progress("begun"), ctx.extend("5m"), ctx.extend("1s")]);
        await ctx.extend("1s");
        await world.sleep("4m", ctx.signal);
        return "done";
      };
      await serve(world, { it });
      const task = await run(world, { timeout: "5s" });
      await world.sleep("3m");
      await expectTask(task, { state: "running", progress: "begun", extendedTo: expect.any(String) });
      expect(await task.result()).toBe("done");
      expect(world.runs).toHaveLength(1);
    }));

  it("times out at the new limit, and the next attempt has the old one", () =>
    simulate({}, async (world) => {
      const it = async (_input, ctx) => {
        if (ctx.attempt === 1) await ctx.extend("1m");
        await world.sleep("1h", ctx.signal);
      };
      await serve(world, { it });
      const task = await run(world, { timeout: "5s", retry: { maxAttempts: 2 } });
      expect((await failure(task.result())).message).toMatch(/its timeout of 5s/);
      expect(world.runs.map(({ startedAt, endedAt }) => Math.round((endedAt - startedAt) / 1000))).toEqual([60, 5]);
      expect((await task.describe()).attempts[0].error.message).toMatch(/its extended timeout/);
    }));

  it("is refused in a call", () =>
    simulate({}, async (world) => {
      await serve(world, { echo: (_input, ctx) => ctx.extend("1h") });
      expect((await failure(world.client().call(job()))).message).toMatch(/cannot be extended/);
    }));
});

it("a resume says what it did, and one that names a suspension answers no other", () =>
  simulate({}, async (world) => {
    await serve(world, { it: (_input, ctx) => ctx.suspend({ key: `step${ctx.run}` }) });
    const task = await run(world);
    await reaches(world, task, "suspended");
    const { suspension } = await task.describe();
    expect((await failure(task.resume(1, { suspension, key: "other" }))).message).toMatch(/does not wait for the key/);
    expect(await task.resume(1, { suspension })).toEqual({ outcome: "woken" });
    await started(world, 2);
    await reaches(world, task, "suspended");
    expect((await failure(task.resume(1, { suspension }))).code).toBe("INVALID_STATE");
    expect(await task.resume(1, { key: "step3" })).toEqual({ outcome: "kept" });
    expect(await task.resume(1, { key: "step3" })).toEqual({ outcome: "repeated" });
    await expectTask(task, { state: "suspended", run: 2 });
  }));
