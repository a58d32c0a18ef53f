import { describe, expect, it } from "vitest";
import { simulate } from "../../support/world/index.ts";
import { expectSame, job, large, pass, serve } from "./scene.ts";

async function idsOf(tasks): Promise<string[]> {
  const ids = [];
  for await (const { id } of tasks) ids.push(id);
  return ids;
}

describe("a job's own retention", () => {
  it("holds for all its tasks, however they end", () =>
    simulate({}, async (world) => {
      const worker = await serve(world, {
        first: (_input, ctx) => ctx.continueWith({ activity: "split" }),
        split: (_input, ctx) => ctx.fork([{ activity: "bad" }], { join: { activity: "bad" }, onFailure: "continue" }),
        bad: (_input, ctx) => ctx.reject("No."),
      });
      const client = world.client();
      const submit = (name, fields) => client.submit(job({ tags: { name }, ...fields }));
      await submit("short", { activity: "first", retention: "1h", cleanup: { activity: "echo" } });
      await submit("long", { retention: "60d" });
      await world.until(() => world.runs.length === 6);
      await world.sleep("1s");
      await worker.stop();
      const count = async (name) => (await idsOf(client.tasks.list({ tags: { name } }))).length;
      await pass(world, "55m");
      expect(await count("short")).toBe(5);
      for (const duration of ["6m", "3m", "61m"]) await pass(world, duration);
      expect(await count("short")).toBe(0);
      await pass(world, "59d");
      expect(await count("long")).toBe(1);
    }));

  it("is at least an hour", () =>
    simulate({}, async (world) => {
      await expect(world.client().submit(job({ retention: "59m" }))).rejects.toThrow(
        "retention must be a duration from 1h",
      );
    }));
});

describe("a retention of a second", () => {
  it("loses no waiter's result or stream, even where the waiter comes a little late", () =>
    simulate({ config: { retention: "1s" } }, async (world) => {
      await serve(world, {
        first: (input, ctx) => ctx.emit(input).then(() => ctx.continueWith({ activity: "echo", input })),
      });
      const client = world.client();
      const tasks = [
        await client.submit(job({ input: large() })),
        await client.submit(job({ activity: "first", input: 2 })),
      ];
      await world.sleep("45s");
      expectSame(await Promise.all(tasks.map((task) => task.result())), [large(), 2]);
      for await (const { value } of tasks[1].stream()) expect(value).toBe(2);
      await world.sleep("20s");
      for (const task of tasks) await expect(task.result()).rejects.toMatchObject({ code: "NOT_FOUND" });
    }));
});

describe("the tags of a continuation or a child", () => {
  const eight = (prefix) => Object.fromEntries([..."12345678"].map((digit) => [prefix + digit, digit]));

  it("are the first task's and its own, each set under its own limit", () =>
    simulate({}, async (world) => {
      const seen = {};
      const noting = (next) => (_input, ctx) => {
        seen[ctx.activity] = ctx.tags;
        return next?.(ctx);
      };
      await serve(world, {
        first: (_input, ctx) => ctx.continueWith({ activity: "second", tags: eight("b") }),
        second: noting((ctx) =>
          ctx.fork([{ activity: "own", tags: eight("c") }, { activity: "none" }], {
            join: { activity: "cleared", tags: null },
          }),
        ),
        ...{ own: noting(), none: noting(), cleared: noting() },
      });
      const client = world.client();
      await (await client.submit(job({ activity: "first", tags: eight("a") }))).result();
      const both = (prefix) => ({ ...eight("a"), ...eight(prefix) });
      expect(seen).toEqual({ second: both("b"), own: both("c"), none: both("b"), cleared: eight("a") });
      expect(await idsOf(client.tasks.list({ tags: { a1: "1" } }))).toHaveLength(5);
    }));
});
