import { describe, expect, it } from "vitest";
import { Promises } from "../../support/promises/index.ts";
import { simulate } from "../../support/world/index.ts";
import { expectSame, job, KIB, large, reaches, serve } from "./scene.ts";

describe("an outage of S3", () => {
  it.each(["40s", "10m"])("of %s before a handler starts uses no attempt, and none of its time", (length) =>
    simulate({}, async (world) => {
      const promises = new Promises(world);
      promises.disturb();
      const options = { timeout: "30s", progressTimeout: "28s", retry: { maxAttempts: 1 } };
      const task = await world.client().submit(job({ activity: "slow", input: large(), ...options }));
      const restore = world.outage("s3");
      await serve(world, { slow: (input) => world.sleep("25s").then(() => input.length) });
      await world.sleep(length);
      restore();
      expect(await task.result()).toBe(300 * KIB);
      expect(world.runs.map(({ attempt }) => attempt)).toEqual([1]);
    }),
  );

  it("after a handler has ended keeps its result, and a caller waits it out", () =>
    simulate({}, async (world) => {
      let restore = world.outage("s3");
      await serve(world, { make: () => large() });
      const task = await world.client().submit(job({ activity: "make", timeout: "5s", retry: { maxAttempts: 1 } }));
      await world.sleep("10m");
      restore();
      await reaches(world, task, "completed");
      restore = world.outage("s3");
      await expect(task.result({ timeout: "10s" })).rejects.toMatchObject({ code: "WAIT_TIMEOUT" });
      const result = task.result();
      await world.sleep("10m");
      restore();
      expectSame(await result, large());
      expect(world.runs).toHaveLength(1);
    }));

  it("hands a task back where the worker stops before its result is uploaded", () =>
    simulate({}, async (world) => {
      const restore = world.outage("s3");
      const worker = await serve(world, { make: () => large() });
      const task = await world.client().submit(job({ activity: "make", retry: { maxAttempts: 1 } }));
      await world.sleep("5s");
      await worker.stop({ grace: "1s" });
      restore();
      await serve(world, { make: () => large() });
      expectSame(await task.result(), large());
    }));

  it("fails a large submit with its id, and no small one that stands before it", () =>
    simulate({}, async (world) => {
      world.outage("s3");
      const answers = await world.client().submitMany([job(), job({ id: "large", input: large() })]);
      const error = {
        code: "UNAVAILABLE",
        retryable: true,
        message: expect.stringContaining("S3"),
        details: { id: "large" },
      };
      expect(answers).toMatchObject([{ ok: true }, { error }]);
    }));

  it("only puts off the removal of an object", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ input: large() }));
      const restore = world.outage("s3");
      await expect(task.delete()).rejects.toMatchObject({ code: "UNAVAILABLE" });
      await world.sleep("5m");
      restore();
      await world.until(() => world.bucket.objects.size === 0);
    }));
});

describe("submitMany", () => {
  it("keeps its order where some of its inputs have to be uploaded", () =>
    simulate({}, async (world) => {
      const inputs = [large("a"), "b", large("c"), "d", ...[..."efghij"].map((letter) => large(letter))];
      await world.client().submitMany(inputs.map((input) => job({ input, group: { key: "g", ordered: true } })));
      await serve(world);
      await world.until(() => world.runs.length === inputs.length);
      expect(world.runs.map(({ input }) => input[0]).join("")).toBe("abcdefghij");
    }));
});

it("lets no task of a list overtake one whose upload has failed", () =>
  simulate({}, async (world) => {
    await serve(world, {});
    world.intercept(({ operation }) => (operation === "PutObject" ? "fail" : undefined));
    const tasks = [1, large(), 3].map((input) => job({ input, group: { key: "g", ordered: true } }));
    const answers = await world.client().submitMany(tasks);
    expect(answers.map(({ ok }) => ok)).toEqual([true, false, false]);
    await world.sleep("10s");
    expect(world.runs).toHaveLength(1);
  }));
