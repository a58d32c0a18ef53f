import { describe, expect, it } from "vitest";
import { simulate } from "../../support/world/index.ts";
import { expectSame, job, large, pass, reaches, serve } from "./scene.ts";

const records = (world) => world.table.dump().filter(({ pk }) => pk.S.startsWith("O#"));

describe("an object", () => {
  it("outlasts a year's delay, and goes with its task", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ input: large(), delay: "365d", retention: "1h" }));
      for (let months = 0; months < 12; months++) await pass(world, "30d");
      await pass(world, "5d");
      const worker = await serve(world);
      expectSame(await task.result(), large());
      await worker.stop();
      await pass(world, "59m");
      expect(world.bucket.objects.size).toBe(2);
      await pass(world, "3m");
      expect(world.bucket.objects.size).toBe(0);
      await pass(world, "1d");
      expect(records(world)).toEqual([]);
    }));

  it("goes as soon as its payload is replaced", () =>
    simulate({}, async (world) => {
      await serve(world, { nap: (_input, ctx) => ctx.sleep("1h", "small") });
      const task = await world.client().submit(job({ activity: "nap", input: large() }));
      await reaches(world, task, "delayed");
      await world.sleep("1s");
      expect(world.bucket.objects.size).toBe(0);
    }));

  it("is removed after a day where its submit never came, even if its upload landed late", () =>
    simulate({}, async (world) => {
      const stop = world.intercept(({ operation }) => (operation === "PutObject" ? "die" : undefined));
      void world.client().submit(job({ input: large("a") }));
      await world.until(() => world.bucket.objects.size === 1);
      stop();
      let isFirst = true;
      world.intercept(({ operation }) => {
        if (operation !== "PutObject" || !isFirst) return undefined;
        isFirst = false;
        return { lateMs: 60_000 };
      });
      await (await world.client().submit(job({ input: large("b") }))).delete();
      await world.sleep("2m");
      expect(world.bucket.objects.size).toBe(2);
      await pass(world, "1d");
      expect([world.bucket.objects.size, records(world)]).toEqual([0, []]);
    }));

  it("is removed at once where its request is refused, or comes too late", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world);
      const done = await client.submit(job());
      await done.result();
      await expect(done.resume(large())).rejects.toMatchObject({ code: "INVALID_STATE" });

      const late = await client.submit(job({ activity: "late" }));
      world.intercept(({ operation, body }) =>
        operation === "SendMessage" && body.includes("abort") ? "fail" : undefined,
      );
      await serve(world, { late: () => late.cancel().then(() => large()) });
      await world.until(() => world.calls.filter(({ operation }) => operation === "PutObject").length === 2);
      await world.sleep("2s");
      expect(world.bucket.objects.size).toBe(0);
    }));

  it.each([
    ["missing", (objects, key) => objects.delete(key), "is missing"],
    ["altered", (objects, key) => objects.get(key).write("y", 1000), "is not what was uploaded"],
    ["cut short", (objects, key) => objects.set(key, objects.get(key).subarray(0, 9)), "is not what was uploaded"],
  ])("that is %s is a clear error, and is never given to a handler or a caller", (_, damage, words) =>
    simulate({}, async (world) => {
      const { objects } = world.bucket;
      const lost = { code: "PAYLOAD_LOST", message: expect.stringContaining(words) };
      const task = await world.client().submit(job({ input: large() }));
      damage(objects, [...objects.keys()][0]);
      await serve(world);
      await expect(task.result()).rejects.toMatchObject(lost);
      expect(world.runs).toEqual([]);

      await task.retry({ input: large() });
      await task.result();
      damage(objects, [...objects.keys()].at(-1));
      await expect(task.result()).rejects.toMatchObject(lost);
    }),
  );
});
