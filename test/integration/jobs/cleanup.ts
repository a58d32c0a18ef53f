import { describe, expect, it } from "vitest";
import { MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import { Promises } from "../../support/promises/index.ts";
import { expectTask, job, reaches, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { failure } from "../sdk/stage.ts";
import { all, children, forking, serveJobs } from "./scene.ts";

const cleanup = { activity: "release", input: { lease: 7 } };
const LARGE = "x".repeat(5000);

/** `release` notes each of its runs in `released`, takes ten seconds, and fails for good where its input says so. */
function staged(body, config = {}) {
  return simulate({ config }, async (world) => {
    new Promises(world);
    const released = [];
    const activities = {
      async release(input, ctx) {
        const { ended, headers, tags, queue } = ctx;
        released.push({ input, ended, headers, tags, queue, at: world.now });
        await world.sleep("10s");
        return input === "fail" ? ctx.reject("Stuck.") : undefined;
      },
      crash: () => Promise.reject(new Error("boom")),
      deaf: (span) => world.sleep(span),
      ask: (_input, ctx) => ctx.suspend({ timeout: "5s" }),
      /** Ends badly the first time, after a step, a sleep that replaces its input, and a continuation. */
      async begin(input, ctx) {
        const round = await ctx.step("reserve", () => released.length);
        if (input !== "later") return ctx.sleep("1s", "later");
        await ctx.emit(round);
        return ctx.continueWith({ activity: round === 0 ? "reject" : "headers" });
      },
      headers: (_input, ctx) => ctx.headers,
    };
    const serve = () => serveJobs(world, activities, { queues: ["q", "r"] });
    const worker = await serve();
    const client = world.client();
    const submit = (fields) => client.submit(job({ cleanup, ...fields }));
    const cleanedUp = (task) =>
      world.until(async () => (await task.describe({ follow: true })).cleanup.hasEnded, { within: "15m" });
    await body({ world, client, submit, released, cleanedUp, worker, serve });
  });
}

const endOf = (world: World, activity: string) =>
  Math.max(...world.runs.filter((run) => run.activity === activity).map(({ endedAt }) => endedAt));

function stallRevivalOf(world: World, id: string): void {
  const stop = world.intercept(({ operation, subject }) => {
    if (operation !== "PutItem" || !subject.startsWith(`T#default#${id} `)) return undefined;
    stop();
    return { stallMs: 1500 };
  });
}

describe("a cleanup", () => {
  it.each([
    ["ACTIVITY_FAILED", { activity: "crash" }],
    ["REJECTED", { activity: "pass", input: { activity: "reject" } }],
    ["TIMED_OUT", { activity: "hold", timeout: "5s", retry: { maxAttempts: 1 } }],
    ["TIMED_OUT", { activity: "ask" }],
    ["CHILD_FAILED", forking([...children(2, "hold"), { activity: "reject" }])],
    ["REJECTED", forking(children(2), { join: { activity: "reject" } })],
  ])("runs once when its job fails as %s", (code, fields) =>
    staged(async ({ client, submit, released, cleanedUp }) => {
      const metadata = { headers: { trace: LARGE }, tags: { customer: "c" } };
      const task = await submit({ ...fields, ...metadata });
      expect(await failure(task.result())).toMatchObject({ code });
      await cleanedUp(task);
      const ended = { id: task.id, state: "failed", error: { code } };
      expect(released).toMatchObject([{ input: cleanup.input, queue: "q", ended, ...metadata }]);
      const tree = await all(client.tasks.list({ root: task.id }));
      expect(tree.at(-1)).toMatchObject({ activity: "release", state: "completed", root: task.id, ended });
    }),
  );

  it("runs when the job's workers are lost, on its own queue and with a large input", () =>
    staged(async ({ world, submit, released, cleanedUp, worker, serve }) => {
      const own = { activity: "release", input: LARGE, queue: "r" };
      const task = await submit({ activity: "hold", maxWorkerLosses: 1, cleanup: own });
      await started(world);
      worker.kill();
      await serve();
      await cleanedUp(task);
      expect(released).toMatchObject([{ input: LARGE, queue: "r", ended: { error: { code: "WORKER_LOST" } } }]);
    }));

  it("does not run for a job that completes, whatever its children and attempts did", () =>
    staged(async ({ world, submit, released }) => {
      await (await submit(forking([{ activity: "reject" }], { onFailure: "continue" }))).result();
      await world.sleep("6m");
      expect(released).toEqual([]);
    }));

  it.each([{ activity: "deaf", input: "40s" }, forking([forking([{ activity: "deaf", input: "40s" }])])])(
    "waits until a cancelled job's handlers have stopped",
    (fields) =>
      staged(async ({ world, client, submit, released, cleanedUp }) => {
        const task = await submit(fields);
        await world.until(() => world.runs.some(({ activity }) => activity === "deaf"));
        await task.cancel();
        await world.sleep("5s");
        await expectTask(client.task((await task.describe()).cleanup.id), { state: "delayed", waitsForHandlers: true });
        await cleanedUp(task);
        expect(released).toMatchObject([{ ended: { state: "cancelled", error: { code: "CANCELLED" } } }]);
        expect(released[0].at - endOf(world, "deaf")).toSatisfy((ms) => ms >= 0 && ms < 17 * SECOND);
      }),
  );

  it("starts after five minutes beside a handler that does not stop", () =>
    staged(async ({ world, submit, released, cleanedUp }) => {
      const task = await submit({ activity: "deaf", input: "8m" });
      await started(world);
      await task.cancel();
      const cancelledAt = world.now;
      await cleanedUp(task);
      expect(Math.abs(released[0].at - cancelledAt - 5 * MINUTE)).toBeLessThan(2 * SECOND);
    }));

  it("keeps its job's unique key until it has ended", () =>
    staged(async ({ submit, cleanedUp }) => {
      const keyed = { activity: "reject", unique: { key: "u" } };
      const task = await submit(keyed);
      await failure(task.result());
      expect(await submit(keyed)).toMatchObject({ id: task.id, created: false });
      await cleanedUp(task);
      expect(await submit(keyed)).toMatchObject({ created: true });
    }));

  it.each([{ group: { key: "g", ordered: true } }, { debounce: { key: "d", window: "1s" } }])(
    "keeps its job's turn until it has ended, with %j",
    (fields) =>
      staged(async ({ world, submit }) => {
        await submit({ activity: "flaky", ...fields });
        await started(world);
        await failure((await submit({ activity: "flaky", ...fields, cleanup: undefined })).result());
        expect(world.runs.map(({ activity }) => activity)).toEqual(["flaky", "release", "flaky"]);
        expect(endOf(world, "flaky") - endOf(world, "release")).toSatisfy((ms) => ms >= SECOND && ms < 3 * SECOND);
      }),
  );

  it("has a retry refused until it has ended, and then begin from the first task, its input and no steps", () =>
    staged(async ({ world, client, submit, released, cleanedUp }) => {
      const task = await submit({ activity: "begin", input: LARGE, headers: { trace: LARGE } });
      await failure(task.result());
      const last = await task.describe({ follow: true });
      expect(await failure(task.retry())).toMatchObject({
        code: "INVALID_STATE",
        details: { cleanup: last.cleanup.id },
      });
      await cleanedUp(task);
      const before = world.runs.length;
      await client.task(last.id).retry();
      expect(await task.result()).toEqual({ trace: LARGE });
      expect(world.runs.slice(before).map(({ input }) => input)).toEqual([LARGE, "later", undefined]);
      expect(await all(task.stream())).toMatchObject([{ value: 0 }, { value: 1, restarted: true }]);
      expect(await failure(client.task(last.id).retry())).toMatchObject({ details: { root: task.id } });
      expect(released).toHaveLength(1);
    }));

  it.each([{ activity: "reject" }, forking([{ activity: "reject" }]), forking([], { join: { activity: "reject" } })])(
    "runs once for each bad end, and leaves nothing stored",
    (fields) =>
      staged(async ({ world, submit, released, cleanedUp }) => {
        const task = await submit({ ...fields, cleanup: { activity: "release", input: LARGE } });
        for (const count of [1, 2, 3]) {
          if (count > 1) await Promise.any([task.retry(), task.retry()]);
          await failure(task.result());
          await cleanedUp(task);
          expect(released).toHaveLength(count);
        }
        await world.skip("60d");
        await world.sleep("10m");
        await world.skip("60d");
        await world.until(() => !world.table.items().some(({ pk }) => /^(T|P|FK)#/.test(pk)));
      }),
  );

  it("that has failed can be retried, but not once its job has begun again", () =>
    staged(async ({ world, client, submit, released, cleanedUp }) => {
      const task = await submit({ activity: "flaky", cleanup: { activity: "release", input: "fail" } });
      await cleanedUp(task);
      const own = client.task((await task.describe()).cleanup.id);
      await own.retry();
      expect(await failure(task.retry())).toMatchObject({ code: "INVALID_STATE" });
      await reaches(world, own, "failed");
      await task.retry();
      await task.result();
      expect(await failure(own.retry())).toMatchObject({ message: expect.stringContaining("has begun again") });
      expect(released).toHaveLength(2);
    }));

  it("of a debounced task that never ran lets no later one overtake the one that runs", () =>
    staged(async ({ world, submit }) => {
      const debounced = () => submit({ activity: "deaf", input: "40s", debounce: { key: "d", window: "1s" } });
      await debounced();
      await started(world);
      await (await debounced()).cancel();
      await (await debounced()).result();
      const [first, second] = world.runs.filter(({ activity }) => activity === "deaf");
      expect(second.endedAt - first.endedAt).toBeGreaterThanOrEqual(40 * SECOND);
    }));

  it("holds back the next run of a schedule that skips overlaps", () =>
    staged(async ({ world, client }) => {
      const slow = { activity: "deaf", input: "90s" };
      await client.schedules.put(
        job({ name: "s", cron: "* * * * *", overlap: "skip", activity: "reject", cleanup: slow }),
      );
      await started(world, 3);
      expect(world.runs[1]).toMatchObject({ activity: "deaf", endedAt: expect.any(Number) });
    }));

  it("is refused with its job where its queue is not declared", () =>
    staged(
      async ({ client, submit }) => {
        const mistyped = { cleanup: { ...cleanup, queue: "qq" } };
        const refusal = { code: "WORKER_UNAVAILABLE", message: expect.stringContaining("qq") };
        expect(await failure(submit(mistyped))).toMatchObject(refusal);
        expect(await failure(client.schedules.put(job({ name: "s", cron: "@yearly", ...mistyped })))).toMatchObject(
          refusal,
        );
      },
      { queues: [{ name: "q" }, { name: "r" }] },
    ));

  it("leaves its job's unique key to one of a stalled retry and a new submit", () =>
    staged(async ({ world, submit, cleanedUp }) => {
      const unique = { key: "u" };
      const task = await submit({ activity: "begin", unique });
      await cleanedUp(task);
      stallRevivalOf(world, task.id);
      const retried = failure(task.retry());
      await world.sleep("500ms");
      expect(await submit({ activity: "begin", unique })).toMatchObject({ created: true });
      expect(await retried).toMatchObject({ code: "INVALID_STATE" });
    }));

  it("must end before its item is skipped, which then stops a stalled retry", () =>
    staged(async ({ world, client, cleanedUp }) => {
      const { sequences } = client;
      await sequences.create({ name: "s", queue: "q", activity: "begin", cleanup });
      await sequences.append("s", [1]);
      await world.until(async () => (await sequences.describe("s")).blockedAt === 1);
      expect(await failure(sequences.skip("s", 1))).toMatchObject({ message: expect.stringContaining("its cleanup") });
      const task = client.task(`${(await sequences.describe("s")).taskIdPrefix}1`);
      await cleanedUp(task);
      stallRevivalOf(world, task.id);
      const retried = failure(task.retry());
      await world.sleep("500ms");
      await sequences.skip("s", 1);
      expect(await retried).toMatchObject({ message: expect.stringContaining("skipped") });
    }));

  it("that has failed can still be retried after its job's retry was refused, or while that is stalled", () =>
    staged(async ({ world, client, submit, cleanedUp }) => {
      const unique = { key: "u" };
      const task = await submit({ activity: "flaky", unique, cleanup: { activity: "release", input: "fail" } });
      await cleanedUp(task);
      const own = client.task((await task.describe()).cleanup.id);
      const newer = await submit({ activity: "flaky", unique, cleanup: undefined });
      expect(await failure(task.retry())).toMatchObject({ details: { heldBy: newer.id } });
      await failure(newer.result());
      stallRevivalOf(world, task.id);
      const retried = failure(task.retry());
      await world.sleep("500ms");
      await own.retry();
      expect(await retried).toMatchObject({ details: { cleanup: own.id } });
    }));

  it("is there as soon as a description names it", () =>
    staged(async ({ world, client, submit }) => {
      world.intercept(({ role, body }) =>
        role === "census" && body.includes("cleansUp") ? { stallMs: 5000 } : undefined,
      );
      const task = await submit({ activity: "reject" });
      await reaches(world, task, "failed");
      await expectTask(client.task((await task.describe()).cleanup.id), { activity: "release" });
    }));

  it("that has failed is retried in bulk, and its job is left until later", () =>
    staged(async ({ world, client, submit, released, cleanedUp }) => {
      const task = await submit({ activity: "reject", cleanup: { activity: "release", input: "fail" } });
      await cleanedUp(task);
      expect(await client.tasks.retry({ root: task.id })).toEqual({ retried: 1, skipped: 1 });
      await world.until(() => released.length === 2);
      await expectTask(task, { state: "failed", run: 1 });
    }));

  it("is created however short the retention", () =>
    staged(
      async ({ world, submit, released }) => {
        const stop = world.intercept(({ body, operation }) =>
          operation === "PutItem" && body.includes("cleansUp") ? "fail" : undefined,
        );
        await submit({ activity: "pass", input: { activity: "reject" } });
        await world.sleep("3m");
        stop();
        await world.until(() => released.length === 1, { within: "5m" });
      },
      { retention: "1s", failedRetention: "1s" },
    ));

  it("is given by a schedule and by a sequence, whose item begins again", () =>
    staged(async ({ world, client, released, cleanedUp }) => {
      await client.sequences.create({ name: "s", queue: "q", activity: "begin", cleanup });
      await client.sequences.append("s", [1]);
      await world.until(async () => (await client.sequences.describe("s")).blockedAt === 1);
      await cleanedUp(client.task((await client.sequences.describe("s")).blocked[0].taskId));
      await client.sequences.retry("s", 1);
      await world.until(async () => (await client.sequences.describe("s")).checkpoint === 1);

      const schedule = job({ name: "s", cron: "@yearly", activity: "reject", cleanup });
      await client.schedules.put(schedule);
      await client.schedules.trigger("s");
      await world.until(() => released.length === 2);
      const large = { ...schedule, cleanup: { activity: "release", input: LARGE + LARGE } };
      expect(await failure(client.schedules.put(large))).toMatchObject({ message: expect.stringContaining("8192") });
    }));
});

it("task events tell a job's end from a task's, and tell of cancels", () =>
  staged(
    async ({ world, submit, cleanedUp }) => {
      const tags = { customer: "c" };
      const task = await submit({ ...forking(children(1), { join: { activity: "hold" } }), tags });
      await started(world, 3);
      await task.cancel();
      await cleanedUp(task);
      await world.sleep("1s");
      const events = world.events.filter(({ type }) => type.startsWith("Task"));
      expect(events.map(({ type, detail }) => [detail.activity, type, detail.endsJob])).toEqual([
        ["echo", "TaskCompleted", false],
        ["split", "TaskCompleted", false],
        ["hold", "TaskCancelled", true],
        ["release", "TaskCompleted", false],
      ]);
      expect(events).toMatchObject(Array(4).fill({ detail: { root: task.id, tags } }));
    },
    { queues: [{ name: "q", taskEvents: true }, { name: "r" }] },
  ));
