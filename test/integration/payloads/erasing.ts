import { DeleteItemCommand } from "@aws-sdk/client-dynamodb";
import { describe, expect, it } from "vitest";
import { upTo } from "../../../shared/protocol/collections.ts";
import { DAY } from "../../../shared/protocol/limits.ts";
import { Promises } from "../../support/promises/index.ts";
import { simulate } from "../../support/world/index.ts";
import { expectSame, job, large, pass, reaches, serve, whereIs } from "./scene.ts";

const MARK = "ada@example.com";
const tags = { customer: MARK };
const notFound = { code: "NOT_FOUND" };
const long = (kib: number) => MARK + large(" ", kib);

/** Leaves the mark in everything that a run can store. */
async function scribble(ctx): Promise<void> {
  await ctx.progress(long(1));
  await ctx.emit(MARK);
  await ctx.step(MARK, () => long(300));
}

const activities = {
  async begin(_input, ctx) {
    await scribble(ctx);
    return ctx.continueWith({ activity: "split", input: long(300), tags: { stage: MARK } });
  },
  split: (input, ctx) =>
    ctx.fork([{ activity: "inner", input }, { activity: "throws" }, { activity: "echo", input: MARK }], {
      join: { activity: "last", input: long(2) },
      onFailure: "continue",
    }),
  inner: (input, ctx) => ctx.fork([{ activity: "echo", input }]),
  throws() {
    // An error of this length is kept in an item of its own.
    throw new Error(`No such user: ${MARK}`, { cause: long(1) });
  },
  last: (input) => input,
  async stuck(_input, ctx) {
    await scribble(ctx);
    await new Promise((resolve) => ctx.signal.addEventListener("abort", resolve));
    return long(300);
  },
};

/** What DynamoDB's TTL does, in its own time. */
function removeItem(world, Key) {
  const command = new DeleteItemCommand({ TableName: world.table.name, Key });
  return world.awsClient("dynamodb", world.spawn("admin")).send(command);
}

const marked = (fields = {}) =>
  job({ input: long(300), headers: { to: MARK }, tags, fairnessKey: MARK, retry: { maxAttempts: 1 }, ...fields });

describe("deleting a job", () => {
  it("leaves nothing of a chain with forks in the table or the bucket, and nothing of another job changed", () =>
    simulate({}, async (world) => {
      const promises = new Promises(world);
      await serve(world, activities);
      const client = world.client();
      const other = await client.submit(job({ input: large(), tags: { customer: "other" } }));
      const task = await client.submit(
        marked({ activity: "begin", unique: { key: MARK }, group: { key: MARK, concurrency: 2 } }),
      );
      await task.result();
      expect(whereIs(world, MARK).length).toBeGreaterThan(20);
      expect(whereIs(world, `No such user: ${MARK}`)).toContainEqual(expect.stringMatching(/^P#/));

      expect(await task.delete()).toEqual({ pending: false });
      // A group that has had a line stays until nobody can still be joining that.
      expect(whereIs(world, MARK)).toEqual([`GR#default#${MARK} GR`]);
      await world.until(() => whereIs(world, MARK).length === 0, { within: "3m" });
      await expect(task.describe()).rejects.toMatchObject(notFound);
      await expect(task.result()).rejects.toMatchObject(notFound);
      expect(await task.delete()).toEqual({ pending: false });
      expectSame(await other.result(), large());
      await promises.afterWork();
    }));

  it("cancels an unfinished one, runs its cleanup, and takes nothing from its late report", () =>
    simulate({}, async (world) => {
      const promises = new Promises(world);
      await serve(world, {
        ...activities,
        wide: (input, ctx) => ctx.fork(Array(6).fill({ activity: "stuck", input }), { concurrency: 2 }),
      });
      const task = await world
        .client()
        .submit(marked({ activity: "wide", cleanup: { activity: "undo", input: long(300) } }));
      await world.until(() => world.runs.length === 3);
      await world.sleep("2s");
      expect(await task.delete()).toEqual({ pending: true });
      await world.sleep("10m");
      const undone = [];
      await serve(world, { undo: (input, ctx) => void undone.push([input.length, ctx.ended.state]) });
      await world.until(() => whereIs(world, MARK).length === 0);
      expect(undone).toEqual([[long(300).length, "cancelled"]]);
      await promises.afterWork();
    }));

  it("erases a running one at once, whatever its handler goes on to store", () =>
    simulate({}, async (world) => {
      world.intercept(({ operation, body }) =>
        operation === "SendMessage" && body.includes("abort") ? "fail" : undefined,
      );
      const task = await world.client().submit(marked({ activity: "deaf" }));
      let deleted: unknown;
      await serve(world, {
        async deaf(_input, ctx) {
          await scribble(ctx);
          deleted = await task.delete();
          await Promise.allSettled([ctx.progress(MARK), ctx.emit(MARK), ctx.step("late", () => long(300))]);
          return long(300);
        },
      });
      await world.until(() => world.runs[0]?.endedAt);
      await world.sleep("2s");
      expect([deleted, whereIs(world, MARK)]).toEqual([{ pending: false }, []]);
    }));

  it("passes on the permit of a running task as soon as its handler has ended", () =>
    simulate({}, async (world) => {
      await serve(world, { deaf: () => world.sleep("20s") });
      const submit = (activity) => world.client().submit(job({ activity, group: { key: "g", concurrency: 1 } }));
      const [running, next] = [await submit("deaf"), await submit("echo")];
      expect(await running.delete()).toEqual({ pending: true });
      await next.result();
      expect(world.runs[1].startedAt - world.runs[0].endedAt).toSatisfy((ms) => ms > 0 && ms < 1000);
      await world.sleep("10s");
      await expect(running.describe()).rejects.toMatchObject(notFound);
    }));

  it("refuses a resent submit for a day, and drops a repeated intake message", () =>
    simulate({}, async (world) => {
      const submit = () => world.client().submit(marked({ id: "t" }));
      await (await submit()).delete();
      await expect(submit()).rejects.toMatchObject({
        code: "ID_CONFLICT",
        message: expect.stringContaining("was deleted"),
      });
      const body = JSON.stringify(job({ id: "t", input: MARK }));
      await world.invoke("intake", { Records: [{ messageId: "m", receiptHandle: "r", body, eventSource: "aws:sqs" }] });
      expect(whereIs(world, MARK)).toEqual([]);
      await pass(world, "1d");
      expect((await submit()).created).toBe(true);
    }));

  it("finds what a job left behind when it began again", () =>
    simulate({}, async (world) => {
      await serve(world, { ...activities, last: (_input, ctx) => ctx.reject(MARK) });
      const task = await world
        .client()
        .submit(marked({ activity: "begin", tags: undefined, cleanup: { activity: "echo", input: MARK } }));
      const isCleanedUp = async () => (await task.describe({ follow: true })).cleanup?.hasEnded;
      await world.until(isCleanedUp);
      await task.retry();
      await world.until(isCleanedUp);
      await task.delete();
      expect(whereIs(world, MARK)).toEqual([]);
    }));

  it("finds a failed child that has outlasted the links around it", () =>
    simulate({ config: { retention: "1h" } }, async (world) => {
      await serve(world, {
        ...activities,
        last: (_input, ctx) => ctx.continueWith({ activity: "echo", delay: "3d" }),
      });
      const task = await world.client().submit(job({ activity: "begin", retry: { maxAttempts: 1 } }));
      await reaches(world, task, "delayed");
      await world.sleep("5m");
      await world.workers[0].stop();
      await pass(world, "2h");
      const isGone = ({ pk, ttl }) => pk.S.startsWith("T#") && Number(ttl?.N) * 1000 < world.now;
      for (const { pk, sk } of world.table.dump().filter(isGone)) await removeItem(world, { pk, sk });
      const itemKinds = whereIs(world, "No such user").map((place) => place.split("#")[0]);
      expect(itemKinds.sort()).toEqual(["P", "T"]);
      await task.delete();
      expect(whereIs(world, "No such user")).toEqual([]);
    }));

  it("takes a wide fork over several requests", () =>
    simulate({ conditions: { latency: () => 90 } }, async (world) => {
      await serve(world, { wide: (_input, ctx) => ctx.fork(Array(500).fill({ activity: "nobody", input: MARK })) });
      const task = await world.client().submit(job({ activity: "wide" }));
      await world.until(() => whereIs(world, MARK).length > 500);
      expect(await task.delete()).toEqual({ pending: false });
      expect(whereIs(world, MARK)).toEqual([]);
      expect(world.calls.filter(({ subject }) => subject.endsWith(" delete")).length).toBeGreaterThan(1);
    }));

  it("is refused for a lone child, and for an item that its sequence still needs", () =>
    simulate({}, async (world) => {
      await serve(world, { ...activities, picky: (input, ctx) => (input.isBad ? ctx.reject("Bad.") : input) });
      const client = world.client();
      const parent = await client.submit(job({ activity: "inner" }));
      await parent.result();
      const child = client.task(world.runs[1].taskId);
      await expect(child.delete()).rejects.toMatchObject({ code: "INVALID_STATE", details: { root: parent.id } });
      await expect(client.task("nobody").delete()).rejects.toMatchObject(notFound);

      const { taskIdPrefix } = await client.sequences.create({ name: "s", ...job({ activity: "picky" }) });
      await client.sequences.append("s", [long(300), { isBad: MARK }, { isBad: "still here" }]);
      await world.until(async () => (await client.sequences.describe("s")).blockedAt === 2);
      const item = (index) => client.task(taskIdPrefix + index);
      await expect(item(2).delete()).rejects.toThrow("Skip that item, and then delete the task");
      await client.sequences.skip("s", 2);
      for (const index of [1, 2]) await item(index).delete();
      expect(whereIs(world, MARK)).toEqual([]);
      await world.until(async () => (await client.sequences.describe("s")).blockedAt === 3);
      expect((await item(3).describe()).input).toEqual({ isBad: "still here" });
    }));
});

describe("deleting by a filter", () => {
  it.each([[{}], [undefined], [{ tags: {} }], [{ order: "oldest" }], [{ namespace: "ml" }], [{ state: "parked" }]])(
    "refuses %j",
    (filter) =>
      simulate({}, async (world) => {
        await expect(world.client().tasks.delete(filter)).rejects.toMatchObject({ code: "INVALID_REQUEST" });
      }),
  );

  it("takes unfinished jobs only by a tag, and counts each job once", () =>
    simulate({}, async (world) => {
      await serve(world, activities);
      const client = world.client();
      await (await client.submit(marked({ activity: "begin" }))).result();
      await client.submit(marked({ activity: "nobody" }));
      const [ended, waiting] = [
        await client.submit(job({ queue: "other" })),
        await client.submit(job({ queue: "other" })),
      ];
      await ended.cancel();
      await world.sleep("2s");
      expect(await client.tasks.delete({ queue: "other" })).toEqual({ deleted: 1, unfinished: 1 });
      expect((await waiting.describe()).state).toBe("parked");
      expect(await client.tasks.delete({ tags })).toEqual({ deleted: 2 });
      expect(whereIs(world, MARK)).toEqual([]);
    }));

  it("finds a debounced task by the tags that came with its input", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const debounce = { key: "document", window: "1m" };
      await client.submit(job({ debounce, input: "earlier", tags: { customer: "another" } }));
      await client.submit(job({ debounce, input: MARK, tags }));
      expect(await client.tasks.delete({ tags: { customer: "another" } })).toEqual({ deleted: 0 });
      expect(await client.tasks.delete({ tags })).toEqual({ deleted: 1 });
      expect(whereIs(world, MARK)).toEqual([]);
    }));

  it("leaves no tag of a submit that lost a race to its own resend", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const submit = () => client.submit(job({ id: "twice", tags }));
      let writes = 0;
      const isWrite = ({ operation, subject }) => operation === "PutItem" && subject.startsWith("T#");
      world.intercept((call) => (isWrite(call) && ++writes === 1 ? { stallMs: 1000 } : undefined));
      const first = submit();
      await world.until(() => writes === 1);
      await world.sleep(10);
      const tasks = await Promise.all([first, submit()]);
      expect(tasks.map(({ created }) => created)).toEqual([false, true]);
      expect(await client.tasks.delete({ tags })).toEqual({ deleted: 1 });
      expect(whereIs(world, MARK)).toEqual([]);
    }));

  it("has nothing to find past a tagged task's retention, however late DynamoDB's TTL is", () =>
    simulate({ conditions: { ttlLag: () => 2 * DAY } }, async (world) => {
      await serve(world);
      await (await world.client().submit(job({ input: MARK, tags, retention: "1h" }))).result();
      for (const _ of upTo(2)) await pass(world, "80m");
      expect(whereIs(world, MARK)).toEqual([]);
    }));

  it("goes by a job's latest task", () =>
    simulate({}, async (world) => {
      await serve(world, activities);
      const client = world.client();
      const task = await client.submit(marked({ activity: "begin" }));
      await task.result();
      await world.sleep("2s");
      for (const filter of [{ activity: "begin" }, { state: "failed" }])
        expect(await client.tasks.delete(filter)).toEqual({ deleted: 0 });
      expect(await client.tasks.delete({ activity: "last" })).toEqual({ deleted: 1 });
    }));

  it("says so where only a part of a job has the tag, and deletes the other jobs", () =>
    simulate({}, async (world) => {
      await serve(world, { mixed: (_input, ctx) => ctx.fork([{ activity: "echo", tags }]) });
      const client = world.client();
      const mixed = await client.submit(job({ activity: "mixed" }));
      await mixed.result();
      await client.submit(marked());
      const details = { deleted: 1, refused: [mixed.id] };
      await expect(client.tasks.delete({ tags })).rejects.toMatchObject({ code: "INVALID_STATE", details });
    }));
});
