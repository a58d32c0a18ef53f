import { describe, expect, it } from "vitest";
import { simulate } from "../../support/world/index.ts";
import { job, pass, serve, whereIs } from "./scene.ts";

const MARK = "ada@example.com";
const tags = { customer: "ada" };
const stateOf = (task) =>
  task.describe({ follow: true }).then(
    ({ state }) => state,
    ({ code }) => code,
  );

/** A job whose second task failed, and which then began again and completed. The failed task is kept for longer. */
async function jobThatBeganAgain(world) {
  let tries = 0;
  const worker = await serve(world, {
    first: (_input, ctx) => ctx.continueWith({ activity: "second", input: MARK }),
    second: (_input, ctx) => (tries++ ? "good" : ctx.reject("no")),
  });
  const task = await world.client().submit(job({ id: "t", tags, activity: "first", cleanup: { activity: "echo" } }));
  await world.until(async () => (await task.describe({ follow: true })).cleanup?.hasEnded);
  await task.retry();
  expect(await task.result()).toBe("good");
  await world.sleep("5s");
  await worker.stop();
  return task;
}

describe("deleting what has outlived a part of its job", () => {
  it("does not take a job for failed because it once was", () =>
    simulate({}, async (world) => {
      const task = await jobThatBeganAgain(world);
      expect(await world.client().tasks.delete({ state: "failed" })).toEqual({ deleted: 0 });
      expect(await stateOf(task)).toBe("completed");
    }));

  it.each([false, true])("finds a failed task by its tags, and spares a job that has its root's id: %s", (isReused) =>
    simulate({}, async (world) => {
      await jobThatBeganAgain(world);
      await pass(world, "8d");
      const other = isReused && (await world.client().submit(job({ id: "t", tags: { customer: "bob" } })));
      expect(await world.client().tasks.delete({ tags })).toEqual({ deleted: 1 });
      expect(whereIs(world, MARK)).toEqual([]);
      if (other) expect(await stateOf(other)).toBe("parked");
    }),
  );

  it.each([
    ["deleted", "25h"],
    ["expired", "2h"],
  ])("spares a job that has the id of one that was %s", (how, later) =>
    simulate({ conditions: { ttlLag: () => 2 * 86_400_000 } }, async (world) => {
      const worker = await serve(world, { first: (_input, ctx) => ctx.continueWith({ activity: "echo" }) });
      const client = world.client();
      await (await client.submit(job({ id: "t", activity: "first", retention: "1h" }))).result();
      const link = client.task(world.runs[1].taskId);
      await world.sleep("5s");
      await worker.stop();
      if (how === "deleted") await link.delete();
      await pass(world, later);
      const other = await client.submit(job({ id: "t" }));
      await link.delete();
      expect(await stateOf(other)).toBe("parked");
    }),
  );

  it("finds a failed child by the id of a first task that has gone", () =>
    simulate({ config: { retention: "1h" }, conditions: { ttlLag: () => 0 } }, async (world) => {
      const join = { activity: "echo" };
      const worker = await serve(world, {
        first: (_input, ctx) => ctx.fork([{ activity: "bad", input: MARK }], { onFailure: "continue", join }),
        bad: (_input, ctx) => ctx.reject("no"),
      });
      const task = await world.client().submit(job({ id: "t", activity: "first" }));
      await task.result();
      await world.sleep("5m");
      await worker.stop();
      await pass(world, "2h");
      await world.until(() => !world.table.dump().some(({ pk }) => pk.S === "T#default#t"), { within: "2h" });
      expect(whereIs(world, MARK)).not.toEqual([]);
      await task.delete();
      expect(whereIs(world, MARK)).toEqual([]);
    }));

  it("refuses the resend of a submit that a deleted debounced task had taken in", () =>
    simulate({}, async (world) => {
      const submit = (id, input) => world.client().submit(job({ id, input, debounce: { key: MARK, window: "1m" } }));
      const task = await submit("s1", "one");
      expect((await submit("s2", MARK)).id).toBe("s1");
      await task.delete();
      await expect(submit("s2", MARK)).rejects.toMatchObject({ code: "ID_CONFLICT", details: { deleted: true } });
      expect(whereIs(world, MARK)).toEqual([]);
      expect((await submit("s3", "three")).created).toBe(true);
    }));
});
