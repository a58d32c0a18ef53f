import { AsyncLocalStorage } from "node:async_hooks";
import { describe, expect, it } from "vitest";
import * as z from "zod";
import { activity, batch, Worker } from "../../../sdk/index.ts";
import { runActivity } from "../../../sdk/testing.ts";
import { deployLocally } from "../../support/local.ts";
import { expectTask, job, reaches, serve } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { failure, heard, never, slotsInUse } from "./stage.ts";

const ONCE = { retry: { maxAttempts: 1 } };
const inputsOf = (items) => items.map(({ input }) => input);
const resultsOf = (tasks) => Promise.all(tasks.map((task) => task.result()));

/** Serves a batch activity of size 3. `calls` has the inputs of each call, and `submit` waits until its task has joined. */
async function serveBatch(world: World, handler = inputsOf, { size = 3, wait = "1m", ...more } = {}) {
  const calls = [];
  const echo = batch({ size, wait }, (items) => {
    calls.push(inputsOf(items));
    return handler(items);
  });
  const worker = await serve(world, { echo }, { concurrency: 8, ...more });
  const client = world.client();
  async function submit(input, options = {}) {
    const task = await client.submit(job({ input, timeout: "1h", ...options }));
    await world.until(() => world.runs.some(({ taskId }) => taskId === task.id));
    return task;
  }
  async function submitAll(inputs, options = {}) {
    const tasks = [];
    for (const input of inputs) tasks.push(await submit(input, options));
    return tasks;
  }
  return { worker, client, calls, submit, submitAll };
}

const takingAMinute = (world: World) => (items) => world.sleep("1m").then(() => inputsOf(items));

describe("gathering", () => {
  it("runs a full batch at once, and the rest when the oldest has waited", () =>
    simulate({}, async (world) => {
      const { calls, submit, submitAll } = await serveBatch(world);
      expect(await resultsOf(await submitAll([1, 2, 3]))).toEqual([1, 2, 3]);
      const oldest = await submit(4);
      await world.sleep("40s");
      expect(await resultsOf([oldest, await submit(5)])).toEqual([4, 5]);
      expect(calls).toEqual([
        [1, 2, 3],
        [4, 5],
      ]);
      const spans = world.runs.map(({ startedAt, endedAt }) => endedAt - startedAt);
      expect(spans[2]).toBeLessThan(10);
      expect(spans[3]).toBeCloseTo(60_000, -1);
    }));

  it("runs one batch of an activity at a time, beside those of other activities and workers", () =>
    simulate({}, async (world) => {
      const running = [];
      const shared = batch({ size: 2, wait: "1s" }, async (items) => {
        running.push(items.map(({ ctx }) => `${ctx.queue} ${ctx.activity}`).join());
        return takingAMinute(world)(items);
      });
      await serve(world, { echo: shared, other: shared }, { concurrency: 8 });
      await serve(world, { echo: shared }, { concurrency: 8, queues: ["r"] });
      const requests = [job(), job(), job(), job(), job({ activity: "other" }), job({ queue: "r" })];
      await world.client().submitMany(requests);
      await world.sleep("50s");
      expect(running.toSorted()).toEqual(["q echo,q echo", "q other", "r echo"]);
      await world.sleep("20s");
      expect(running.slice(3)).toEqual(["q echo,q echo"]);
    }));

  it("runs what it has gathered as soon as the worker begins to stop", () =>
    simulate({}, async (world) => {
      const { worker, calls, submitAll } = await serveBatch(world, inputsOf, { wait: "30m" });
      const tasks = await submitAll([1, 2]);
      await worker.stop({ grace: "5s" });
      for (const task of tasks) await expectTask(task, { state: "completed" });
      expect(calls).toEqual([[1, 2]]);
    }));

  it("hands back what the grace leaves no time for, with no attempt used", () =>
    simulate({}, async (world) => {
      const { worker, calls, submitAll } = await serveBatch(world, takingAMinute(world));
      const tasks = await submitAll([1, 2, 3, 4], ONCE);
      await worker.stop({ grace: "5s" });
      await serve(world, { echo: (_input, ctx) => ctx.attempt });
      expect(await resultsOf(tasks)).toEqual([1, 1, 1, 1]);
      await world.sleep("2m");
      expect(calls).toEqual([[1, 2, 3]]);
    }));

  it("works over real sockets", async () => {
    const deployment = await deployLocally();
    const echo = batch({ size: 3, wait: "1h" }, (items) => items.map(({ input }) => `${input} of ${items.length}`));
    await deployment.worker({ queues: ["q"], activities: { echo } });
    const client = deployment.client();
    const tasks = await Promise.all([1, 2, 3].map((input) => client.submit(job({ input }))));
    expect(await resultsOf(tasks)).toEqual(["1 of 3", "2 of 3", "3 of 3"]);
  });
});

describe("a member", () => {
  it("that is cancelled or times out while it waits leaves the batch and frees its slot", () =>
    simulate({}, async (world) => {
      const { client, calls, submit, submitAll } = await serveBatch(world, inputsOf, { size: 4, wait: "30m" });
      const [cancelled, staying] = await submitAll([1, 2]);
      const late = await submit(3, { timeout: "5s", ...ONCE });
      await cancelled.cancel();
      expect((await failure(late.result())).code).toBe("TIMED_OUT");
      await world.until(async () => (await slotsInUse(client)) === 1);
      expect(await resultsOf([staying, ...(await submitAll([4, 5, 6]))])).toEqual([2, 4, 5, 6]);
      expect(calls).toEqual([[2, 4, 5, 6]]);
    }));

  it("that is cancelled or times out during the call ends alone, and keeps its slot until the call ends", () =>
    simulate({}, async (world) => {
      const reasons = (items) =>
        world.sleep("1m").then(() => items.map(() => items.map(({ ctx }) => ctx.signal.reason?.code ?? "live")));
      const { client, submit } = await serveBatch(world, reasons);
      const [cancelled, late, staying] = [
        await submit(1),
        await submit(2, { timeout: "5s", ...ONCE }),
        await submit(3),
      ];
      await cancelled.cancel();
      await reaches(world, cancelled, "cancelled");
      expect((await failure(late.result())).code).toBe("TIMED_OUT");
      await expectTask(staying, { state: "running" });
      expect(await slotsInUse(client)).toBe(3);
      expect(await staying.result()).toEqual(["CANCELLED", "TIMED_OUT", "live"]);
      await world.until(async () => (await slotsInUse(client)) === 0);
    }));

  it("has its own middleware and schema, and lends its async context to no batch", () =>
    simulate({}, async (world) => {
      const current = new AsyncLocalStorage();
      const middleware = [
        (input, _ctx, next) => current.run(input, async () => [await next(input), current.getStore()]),
      ];
      const together = batch({ size: 2, wait: "1m" }, (items) => items.map(() => current.getStore() ?? items.length));
      await serve(world, { echo: activity({ input: z.number() }, together) }, { concurrency: 3, middleware });
      const [one, bad, two] = await Promise.all([1, "x", 7].map((input) => world.client().submit(job({ input }))));
      expect((await failure(bad.result())).code).toBe("INVALID_INPUT");
      expect(await resultsOf([one, two])).toEqual([
        [2, 1],
        [2, 7],
      ]);
    }));

  it("with needs fails at once, and says why", () =>
    simulate({}, async (world) => {
      const { calls, submit } = await serveBatch(world, inputsOf, { resources: { gpu: 1 } });
      const task = await submit(1, { needs: { gpu: 1 } });
      const error = await failure(task.result());
      expect(error).toMatchObject({ code: "INVALID_REQUEST", message: expect.stringContaining("cannot have needs") });
      await expectTask(task, { attempt: 1 });
      expect(calls).toEqual([]);
    }));
});

describe("the results", () => {
  it.each([
    ["an Error", ({ input, ctx }) => (input === 2 && ctx.attempt === 1 ? new Error("Not yet.") : ctx.attempt)],
    ["a rejection", async ({ input, ctx }) => (input === 2 && ctx.attempt === 1 ? JSON.parse("{") : ctx.attempt)],
  ])("may hold %s, which fails that item's attempt alone", (_, answer) =>
    simulate({}, async (world) => {
      const { calls, submitAll } = await serveBatch(world, (items) => items.map(answer));
      expect(await resultsOf(await submitAll([1, 2, 3]))).toEqual([1, 2, 1]);
      expect(calls).toEqual([[1, 2, 3], [2]]);
    }),
  );

  it("may be outcomes", () =>
    simulate({}, async (world) => {
      const answers = {
        sleep: (ctx) => ctx.sleep("1s", "woken"),
        continue: (ctx) => ctx.continueWith({ activity: "echo", input: "continued" }),
        reject: (ctx) => ctx.reject("No."),
      };
      const answer = ({ input, ctx }) => answers[input]?.(ctx) ?? input;
      const { submitAll } = await serveBatch(world, (items) => items.map(answer));
      const [slept, continued, rejected] = await submitAll(Object.keys(answers));
      expect(await resultsOf([slept, continued])).toEqual(["woken", "continued"]);
      expect(await failure(rejected.result())).toMatchObject({ code: "REJECTED", message: "No." });
    }));

  it.each([
    [() => [1, 2], "returned a list of 2 for a batch of 3"],
    [() => [1, 2, 3, Promise.reject(new Error("Spare."))], "returned a list of 4 for a batch of 3"],
    [() => "abc", 'returned "abc", which is not an array, for a batch of 3'],
    [() => {}, "which is not an array"],
    [
      (items) =>
        items
          .map(({ ctx }) => ctx.sleep("1s"))
          .toReversed()
          .with(1, items[0].ctx.sleep(0)),
      "another item's",
    ],
  ])("of %s fail every member at once", (handler, message) =>
    simulate({}, async (world) => {
      const { calls, submitAll } = await serveBatch(world, handler);
      for (const task of await submitAll([1, 2, 3])) {
        const error = await failure(task.result());
        expect(error).toMatchObject({ code: "ACTIVITY_FAILED", message: expect.stringContaining(message) });
      }
      expect(calls).toHaveLength(1);
    }),
  );
});

describe("a batch that throws", () => {
  function refusingBad(items) {
    if (inputsOf(items).includes("bad")) throw new Error("A bad input.");
    return items.map(({ ctx }) => [ctx.attempt, ctx.run]);
  }

  it("is run singly within the same attempt, so that a bad input fails alone and quarantines nobody", () =>
    simulate({}, async (world) => {
      const { worker, calls, submitAll } = await serveBatch(world, refusingBad, { size: 8 });
      const [outcomes, quarantines] = [heard(worker, "outcome"), heard(worker, "quarantined")];
      const inputs = ["bad", 2, 3, 4, 5, 6, 7, 8];
      const [bad, ...good] = await submitAll(inputs, ONCE);
      expect(await resultsOf(good)).toEqual(good.map(() => [1, 1]));
      expect(await failure(bad.result())).toMatchObject({ code: "ACTIVITY_FAILED", message: "A bad input." });
      expect(calls).toEqual([inputs, ...inputs.map((input) => [input])]);
      expect(outcomes.filter(({ type }) => type === "threw")).toHaveLength(1);
      expect(world.workerLogs).toContainEqual(expect.objectContaining({ level: "WARN", activity: "echo", size: 8 }));
      await world.sleep("2m");
      expect(quarantines).toEqual([]);
    }));

  it("leaves out a member that is cancelled meanwhile, and forgets the outcomes that it had made", () =>
    simulate({}, async (world) => {
      const { calls, submitAll } = await serveBatch(world, (items) => {
        if (items.length === 1) return takingAMinute(world)(items);
        throw items.map(({ ctx }) => ctx.sleep("1h"));
      });
      const [first, cancelled, last] = await submitAll([1, 2, 3]);
      await cancelled.cancel();
      expect(await resultsOf([first, last])).toEqual([1, 3]);
      expect(calls).toEqual([[1, 2, 3], [1], [3]]);
    }));

  it("marks a restart in the stream of each member that it had emitted for, and in no other", () =>
    simulate({}, async (world) => {
      async function speak(items) {
        const speakers = items.filter(({ input }) => items.length === 1 || input !== "quiet");
        for (const { ctx } of speakers) await Promise.all([ctx.emit("a"), ctx.emit("b")]);
        if (items.length > 1) throw new Error("Out of memory.");
        return inputsOf(items);
      }
      const { submitAll } = await serveBatch(world, speak);
      const streams = [];
      for (const task of await submitAll(["first", "quiet", "last"])) {
        let text = "";
        for await (const { value, restarted } of task.stream()) text += restarted ? `|${value}` : value;
        streams.push(text);
      }
      expect(streams).toEqual(["ab|ab", "ab", "ab|ab"]);
    }));

  it("is not run again if it had one member", () =>
    simulate({}, async (world) => {
      const { calls, submit } = await serveBatch(world, refusingBad);
      expect((await failure((await submit("bad", ONCE)).result())).message).toBe("A bad input.");
      expect(calls).toEqual([["bad"]]);
    }));
});

it("lets the next batch pass a hung one after replaceHungAfter", () =>
  simulate({}, async (world) => {
    const hanging = (items) => (items[0].input === "hang" ? never() : inputsOf(items));
    const { worker, submit } = await serveBatch(world, hanging, { size: 1, replaceHungAfter: "1m" });
    const errors = heard(worker, "error");
    await submit("hang", { timeout: "5s", ...ONCE });
    expect(await (await submit("next")).result()).toBe("next");
    expect(world.runs[1].endedAt - world.runs[0].startedAt).toBeGreaterThanOrEqual(65_000);
    expect(errors).toMatchObject([{ code: "HANDLER_HUNG" }]);
  }));

describe("a batch activity", () => {
  const large = batch({ size: 11 }, inputsOf);
  const TOO_LARGE = /"echo" has a size of 11, above the worker's concurrency of 10/;

  it.each([large, activity({ input: z.string() }, large)])("is refused by a worker with too few slots", (echo) => {
    expect(() => new Worker({ queues: ["q"], activities: { echo } })).toThrow(TOO_LARGE);
  });

  it("fails its tasks for the same reason where a wrapper hides its size", () =>
    simulate({}, async (world) => {
      await serve(world, { echo: (input, ctx) => large(input, ctx) }, { concurrency: 10 });
      const task = await world.client().submit(job());
      expect((await failure(task.result())).message).toMatch(TOO_LARGE);
      await expectTask(task, { attempt: 1 });
    }));

  it.each([
    [{}, inputsOf, /size must be a whole number from 1 to 1000; it is missing/],
    [{ size: 0 }, inputsOf, /size must be a whole number from 1 to 1000; got 0/],
    [{ size: 2, wait: "soon" }, inputsOf, /wait must be a duration/],
    [{ size: 2 }, undefined, /handler must be a function/],
  ])("is refused with the options %j", (options, handler, message) => {
    expect(() => batch(options, handler)).toThrow(message);
  });

  it("runs under runActivity as a batch of one, with no wait", async () => {
    const answering = (answer) => batch({ size: 8, wait: "1h" }, (items) => items.map(answer));
    const keyed = answering(({ input, ctx }) => [input, ctx.affinity]);
    expect(await runActivity(keyed, 1, { affinity: "sdxl" })).toEqual([1, "sdxl"]);
    expect(await runActivity(answering(({ ctx }) => ctx.sleep("1s")))).toMatchObject({ type: "slept" });
    await expect(runActivity(answering(() => new RangeError("No.")))).rejects.toThrow(RangeError);
    await expect(runActivity(answering(({ ctx }) => ctx.step("a", () => 1)))).rejects.toThrow(/used ctx.step/);
    await expect(keyed(1)).rejects.toThrow(/call it with runActivity/);
  });
});
