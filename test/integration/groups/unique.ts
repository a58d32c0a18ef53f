import { describe, expect, it } from "vitest";
import { Promises } from "../../support/promises/index.ts";
import { expectTask, job, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { inputsRun, results, submitAll } from "../dispatch/scene.ts";
import { failure } from "../sdk/stage.ts";
import { loseNextAnswer, ONE, occupy, serveAmply, storedAbout, upTo } from "./scene.ts";

const unique = { key: "report-7" };
const keyed = (more = {}) => job({ unique, ...more });

const ACTIVITIES = {
  nap: (_input, ctx) => ctx.sleep("1d"),
  ask: (_input, ctx) => ctx.suspend(),
  flaky: (_input, ctx) => ctx.retry({ after: "1d" }),
  step: (activity, ctx) => ctx.continueWith({ activity }),
  refuse: (_input, ctx) => ctx.reject("no"),
};

describe("a unique key", () => {
  it.each([
    ["parked", { activity: "unknown" }],
    ["delayed", { delay: "1d" }],
    ["running", { activity: "hold" }],
    ["asleep", { activity: "nap" }],
    ["suspended", { activity: "ask" }],
    ["between attempts", { activity: "flaky" }],
    ["continued", { activity: "step", input: "hold" }],
    ["waiting for its group", { group: { key: "g", rateLimit: { perSecond: 0 } } }],
  ])("gives the task that is %s, until that is cancelled", (_name, fields) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, ACTIVITIES);
      const first = await client.submit(keyed(fields));
      expect(first.created).toBe(true);
      await world.sleep("2s");
      expect(await client.submit(keyed({ ...fields, input: "other" }))).toMatchObject({ id: first.id, created: false });
      await first.cancel();
      const next = await client.submit(keyed({ input: "next" }));
      expect([next.created, await next.result()]).toEqual([true, "next"]);
      expect(inputsRun(world)).not.toContain("other");
    }),
  );

  it.each([
    ["completes", {}],
    ["is rejected", { activity: "refuse" }],
    ["times out", { activity: "hold", timeout: "1s", retry: { maxAttempts: 1 } }],
    ["is never served", { activity: "unknown", scheduleToStartTimeout: "1s" }],
    ["fails in its continuation", { activity: "step", input: "refuse" }],
  ])("is free as soon as its task %s", (_name, fields) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, ACTIVITIES);
      const first = await client.submit(keyed(fields));
      await Promise.allSettled([first.result()]);
      const next = await client.submit(keyed({ input: "next" }));
      expect([next.created, await next.result()]).toEqual([true, "next"]);
    }),
  );

  it("makes one task of concurrent submits, round after round, and gives all of them its result", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      for (const round of [1, 2]) {
        const submits = upTo(6).map((input) => world.client().submit(keyed({ activity: "work", input })));
        const tasks = await Promise.all(submits);
        expect(new Set(tasks.map(({ id }) => id)).size).toBe(1);
        expect(tasks.filter(({ created }) => created)).toHaveLength(1);
        expect(await results(tasks)).toEqual(Array(6).fill(tasks.findIndex(({ created }) => created)));
        expect(world.runs).toHaveLength(round);
      }
    }));

  it("goes to the first of one request", () =>
    simulate({}, async (world) => {
      const tasks = await submitAll(world.client(), 3, (input) => ({ input, unique }));
      expect(tasks.map(({ id, created }) => [id, created])).toEqual([true, false, false].map((c) => [tasks[0].id, c]));
      await expectTask(tasks[2], { input: 0, uniqueKey: unique.key });
    }));

  it.each([0, 5000])("makes one task of a request that is resent after %i ms", (meanwhileMs) =>
    simulate({}, async (world) => {
      await serveAmply(world);
      loseNextAnswer(world, meanwhileMs);
      const task = await world.client().submit(keyed({ activity: "work" }));
      await task.result();
      expect(task.created).toBe(true);
      expect(world.runs).toHaveLength(1);
    }),
  );

  it("is apart from other namespaces, like keys, debounce keys and ids", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const first = await client.submit(keyed());
      expect(await client.submit(keyed({ id: "mine" }))).toMatchObject({ id: first.id, created: false });
      expect(await failure(client.task("mine").describe())).toMatchObject({ code: "NOT_FOUND" });
      const others = [
        keyed({ namespace: "blue" }),
        keyed({ namespace: "a#unique", unique: { key: "b" } }),
        keyed({ namespace: "a", unique: { key: "unique#b" } }),
        ...["Report-7", "report-7#", "报告🙂"].map((key) => keyed({ unique: { key } })),
        job({ debounce: { ...unique, window: "1m" } }),
        job({ id: unique.key }),
      ];
      for (const other of others) expect((await client.submit(other)).created).toBe(true);
      for (const other of others) expect((await client.submit(other)).created).toBe(false);
    }));

  it("leaves an id its meaning: a repeat gives the task that has ended, and other input conflicts", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await (await client.submit(keyed({ id: "once" }))).result();
      expect(await client.submit(keyed({ id: "once" }))).toMatchObject({ id: "once", created: false });
      expect(await failure(client.submit(keyed({ id: "once", input: 2 })))).toMatchObject({ code: "ID_CONFLICT" });
      expect(world.runs).toHaveLength(1);
    }));

  it.each([{}, { activity: "step", input: "refuse" }])(
    "is taken again by a retry of %j, which is refused while a newer task has it",
    (fields) =>
      simulate({}, async (world) => {
        new Promises(world);
        const client = world.client();
        const worker = await serveAmply(world, {
          step: ACTIVITIES.step,
          refuse: ACTIVITIES.refuse,
          echo: ACTIVITIES.refuse,
        });
        const first = await client.submit(keyed(fields));
        await failure(first.result());
        await worker.stop();
        const second = await client.submit(keyed(fields));
        expect(await failure(first.retry())).toMatchObject({ code: "INVALID_STATE", details: { heldBy: second.id } });
        await second.cancel();
        await first.retry();
        expect(await client.submit(keyed(fields))).toMatchObject({ id: first.id, created: false });
      }),
  );

  it("goes to a submit, and not also to a retry that claimed it and then stalled", () =>
    simulate({}, async (world) => {
      new Promises(world);
      const client = world.client();
      const first = await client.submit(keyed());
      await first.cancel();
      const stop = world.intercept(({ operation, subject }) => {
        if (operation !== "PutItem" || !subject.startsWith(`T#default#${first.id}`)) return undefined;
        stop();
        return { stallMs: 5000 };
      });
      const retrying = failure(first.retry());
      await world.sleep("1s");
      const second = await client.submit(keyed());
      expect(second.created).toBe(true);
      expect(await retrying).toMatchObject({ code: "INVALID_STATE", details: { heldBy: second.id } });
    }));

  it.each(["queue", "activity"])("is refused to another %s while a task has it", (field) =>
    simulate({}, async (world) => {
      const client = world.client();
      const first = await client.submit(keyed());
      const refusal = await failure(client.submit(keyed({ [field]: "other" })));
      expect(refusal).toMatchObject({ code: "ID_CONFLICT", details: { id: first.id, field } });
      await first.cancel();
      expect((await client.submit(keyed({ [field]: "other" }))).created).toBe(true);
    }),
  );

  it("holds for intake messages", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      for (const input of upTo(4)) world.queues.intake.send(keyed({ activity: "hold", input }));
      await world.until(() => world.queues.intake.messages.size === 0);
      await world.sleep("1s");
      expect(world.runs).toHaveLength(1);
      const again = await world.client().submit(keyed({ activity: "hold" }));
      expect(again).toMatchObject({ id: world.runs[0].taskId, created: false });
    }));

  it("takes no place in a group for a submit that made no task", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await occupy(client, ONE, { unique });
      await occupy(client, { key: "g", concurrency: 9 }, { unique });
      await started(world);
      expect(await client.groups.describe("g")).toMatchObject({ concurrency: 1, permits: 1, waiting: 0 });
    }));

  it("is held for as long as its task lasts, and leaves nothing stored", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const first = await client.submit(keyed({ delay: "300d" }));
      await world.skip("40d");
      await world.sleep("2m");
      expect(await client.submit(keyed())).toMatchObject({ id: first.id });
      await first.cancel();
      await world.skip("41d");
      await world.until(() => storedAbout(world, unique.key).length === 0);
    }));
});

describe("a unique key whose first submit died after claiming it", () => {
  it("still has one task, when the submit that stands in is slow and the claim is about to lapse", () =>
    simulate({}, async (world) => {
      const writesTask = (call) => call.operation === "PutItem" && call.subject.startsWith("T#");
      const began = world.now;
      const heal = world.intercept((call) => (writesTask(call) ? "fail" : undefined));
      await failure(world.client().submit(keyed({ input: 1 }), { timeout: "2s" }));
      await world.sleep(began + 59_000 - world.now);
      heal();

      const stop = world.intercept((call) => {
        if (!writesTask(call)) return undefined;
        stop();
        return { stallMs: 2500 };
      });
      const slow = world.client().submit(keyed({ input: 2 }));
      await world.sleep(1500);
      const quick = await world.client().submit(keyed({ input: 3 }));
      expect((await slow).id).toBe(quick.id);
    }));
});
