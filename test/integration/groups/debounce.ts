import { describe, expect, it } from "vitest";
import { expectTask, job, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { inputsRun, results, submitAll } from "../dispatch/scene.ts";
import { failure } from "../sdk/stage.ts";
import { loseNextAnswer, ONE, occupy, peak, serveAmply, storedAbout, upTo } from "./scene.ts";

const debounce = { key: "doc#7 é", window: "10s" };
const edit = (input, more = {}) => job({ input, debounce, ...more });
const idsOf = (tasks) => [...new Set(tasks.map(({ id }) => id))];
const serveSlowly = (world: World) => serveAmply(world, { slow: (input) => world.sleep("20s").then(() => input) });

/** A delay is never cut short, and ends within about a second. */
function expectStartAt(run, time: number): void {
  expect(run.startedAt - time).toBeGreaterThanOrEqual(0);
  expect(run.startedAt - time).toBeLessThan(1500);
}

describe("a debounced task", () => {
  it("runs one window after the last submit, with its input, for all who submitted", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const tasks = [];
      let lastAt = 0;
      for (const input of upTo(4)) {
        lastAt = world.now;
        tasks.push(await world.client().submit(edit(input)));
        await world.sleep("7s");
      }
      expect(tasks.map(({ created }) => created)).toEqual([true, false, false, false]);
      expect(idsOf(tasks)).toHaveLength(1);
      await expectTask(tasks[0], { state: "delayed", input: 3, debounceKey: debounce.key });
      expect(await results(tasks)).toEqual([3, 3, 3, 3]);
      expect(world.runs).toHaveLength(1);
      expectStartAt(world.runs[0], lastAt + 10_000);
    }));

  it("runs maxWait after the first submit, however many follow", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const firstAt = world.now;
      for (const input of upTo(7)) {
        await client.submit(edit(input, { debounce: { ...debounce, maxWait: "25s" } }));
        await world.sleep("7s");
      }
      await started(world, 2);
      expect(inputsRun(world)).toEqual([3, 6]);
      expectStartAt(world.runs[0], firstAt + 25_000);
    }));

  it("keeps the first submit's options, and takes any later input: large, small or none", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const task = await client.submit(edit("a".repeat(9000), { priority: 1 }));
      for (const input of ["b".repeat(9000), "small", undefined, "c".repeat(9000)]) {
        await client.submit(edit(input, { priority: 5 }));
        const described = await task.describe();
        expect([described.input, described.options.priority]).toEqual([input, 1]);
      }
      expect(world.table.dump().filter(({ pk }) => pk.S.startsWith("P#"))).toHaveLength(1);
      await serveAmply(world);
      expect(await task.result()).toBe("c".repeat(9000));
    }));

  it("takes an input that it has had before", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const tasks = await submitAll(world.client(), 3, (n) => edit(["on", "off", "on"][n]));
      expect(await results(tasks)).toEqual(["on", "on", "on"]);
    }));

  it.each([
    ["a worker", {}],
    ["its group", { group: ONE }],
  ])("still takes a later input while it waits for %s", (_name, options) =>
    simulate({}, async (world) => {
      const client = world.client();
      const holder = await occupy(client, ONE, { queue: "gpu" });
      const first = await client.submit(edit(1, options));
      await world.sleep("20s");
      await expectTask(first, { state: "parked" });
      expect(await client.submit(edit(2, options))).toMatchObject({ id: first.id, created: false });
      await holder.cancel();
      await serveAmply(world);
      await first.result();
      expect(inputsRun(world)).toEqual([2]);
    }),
  );

  it("is followed by exactly one more for the submits during its run, which starts after it ends", () =>
    simulate({}, async (world) => {
      await serveSlowly(world);
      const submit = (input) => world.client().submit(edit(input, { activity: "slow" }));
      const first = await submit("first");
      await started(world);
      const during = [...(await Promise.all(upTo(5).map(submit))), await submit("last")];
      expect(idsOf([first, ...during])).toHaveLength(2);
      expect(during.filter(({ created }) => created)).toHaveLength(1);
      await expectTask(during[0], { state: "delayed", waitsForTask: first.id });
      expect(await results([first, during[0]])).toEqual(["first", "last"]);
      await world.sleep("15s");
      expect(world.runs).toHaveLength(2);
      expectStartAt(world.runs[1], world.runs[0].endedAt);
    }));

  it("makes the one that follows wait out its own window", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await client.submit(edit(1, { activity: "work" }));
      await started(world);
      const submittedAt = world.now;
      await (await client.submit(edit(2, { activity: "work" }))).result();
      expectStartAt(world.runs[1], submittedAt + 10_000);
    }));

  it.each([
    ["retries", (ctx) => ctx.retry({ after: "20s" }), [1, 1, 2]],
    ["sleeps", (ctx) => ctx.sleep("20s"), [1, 1, 2]],
    ["continues", (ctx) => ctx.continueWith({ activity: "work", input: 1, delay: "20s" }), [1, 1, 2]],
    ["fails", (ctx) => ctx.reject("no"), [1, 2]],
  ])("that %s keeps its input, and ends before the next starts", (_name, end, inputs) =>
    simulate({}, async (world) => {
      const client = world.client();
      const index = (input, ctx) => world.sleep("2s").then(() => (input === 1 && ctx.run === 1 ? end(ctx) : input));
      await serveAmply(world, { index });
      await client.submit(edit(1, { activity: "index" }));
      await started(world);
      const next = await client.submit(edit(2, { activity: "index" }));
      expect(await next.result({ timeout: "30s" })).toBe(2);
      expect(inputsRun(world)).toEqual(inputs);
    }),
  );

  it("that loses its worker runs again before the next", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const worker = await serveSlowly(world);
      await client.submit(edit(1, { activity: "slow" }));
      await started(world);
      worker.kill();
      const next = await client.submit(edit(2, { activity: "slow" }));
      await serveSlowly(world);
      await next.result();
      expect(inputsRun(world)).toEqual([1, 1, 2]);
    }));

  it("frees its key when it is cancelled, but nothing starts beside one that still runs", () =>
    simulate({}, async (world) => {
      await serveSlowly(world);
      const submit = (input) => world.client().submit(edit(input, { activity: "slow" }));
      await (await submit("cancelled")).cancel();
      await submit("first");
      await started(world);
      await (await submit("cancelled")).cancel();
      await (await submit("last")).result();
      expect(inputsRun(world)).toEqual(["first", "last"]);
      expect(peak(world.runs)).toBe(1);
    }));

  it("can be run now", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const task = await world.client().submit(edit(1));
      await task.runNow();
      expect(await task.result({ timeout: "2s" })).toBe(1);
    }));

  it("is one task for concurrent submits", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const tasks = await Promise.all(upTo(6).map((input) => world.client().submit(edit(input))));
      expect(idsOf(tasks)).toHaveLength(1);
      expect(tasks.filter(({ created }) => created)).toHaveLength(1);
      await results(tasks);
      await world.sleep("30s");
      expect(world.runs).toHaveLength(1);
    }));

  it("ignores no input that arrives just as it starts", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const outcomes = upTo(15).map(async (n) => {
        const client = world.client();
        const brief = { debounce: { key: `k${n}`, window: "1s" } };
        await client.submit(edit("early", brief));
        await world.sleep(850 + n * 20);
        const late = await client.submit(edit("late", brief));
        return { created: late.created, result: await late.result() };
      });
      const settled = await Promise.all(outcomes);
      expect(new Set(settled.map(({ result }) => result))).toEqual(new Set(["late"]));
      expect(new Set(settled.map(({ created }) => created))).toEqual(new Set([true, false]));
    }));

  it.each([
    ["first", 3000],
    ["second", 3000],
    ["first", 20_000],
    ["second", 20_000],
  ])("does not go back to the input of its %s submit, resent after %i ms", (which, meanwhileMs) =>
    simulate({}, async (world) => {
      await serveAmply(world);
      if (which === "second") await world.client().submit(edit("earliest"));
      loseNextAnswer(world, meanwhileMs);
      const resent = world.client().submit(edit("resent"));
      await world.sleep("1s");
      const last = await world.client().submit(edit("last"));
      expect((await resent).id).toBe(last.id);
      await world.sleep("30s");
      expect(inputsRun(world)).toEqual(["last"]);
    }),
  );

  it("does not ignore another input under the id that it has", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.submit(edit(1, { id: "mine" }));
      await expectTask(await client.submit(edit(2, { id: "mine" })), { id: "mine", input: 2 });
    }));

  it("does not ignore another input under the id of a task that has ended", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await (await client.submit(edit(1, { id: "mine" }))).result();
      expect(await (await client.submit(edit(2, { id: "mine" }))).result()).toBe(2);
    }));

  it("refuses input that is meant for another queue or activity, and shares no key with another namespace", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const task = await client.submit(edit(1));
      for (const field of ["queue", "activity"]) {
        const error = await failure(client.submit(edit(2, { [field]: "other" })));
        expect(error).toMatchObject({ code: "ID_CONFLICT", details: { id: task.id, field } });
      }
      expect((await client.submit(edit(2, { namespace: "blue" }))).created).toBe(true);
      await expectTask(task, { input: 1 });
    }));

  it.each([1, 2000])("has the headers of its last submit, of %i bytes", (size) =>
    simulate({}, async (world) => {
      await serveAmply(world, { echo: (input, ctx) => [input, ctx.headers] });
      const client = world.client();
      const task = await client.submit(edit(1, { headers: { user: "a".repeat(size), first: "yes" } }));
      await client.submit(edit(2, { headers: { user: "b".repeat(size) } }));
      expect(await task.result()).toEqual([2, { user: "b".repeat(size) }]);
    }),
  );

  it("accepts the repeat of any submit that it has taken in during a drain, and no new one", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const submits = [edit(1, { id: "one" }), edit(2, { id: "two" }), edit(3, { id: "one" })];
      for (const submit of submits) await client.submit(submit);
      await client.drain();
      for (const submit of submits) expect(await client.submit(submit)).toMatchObject({ id: "one", created: false });
      expect((await failure(client.submit(edit(4, { id: "two" })))).code).toBe("NOT_ACCEPTING");
    }));

  it("can come from intake messages, and leaves nothing stored for its key", () =>
    simulate({}, async (world) => {
      const worker = await serveAmply(world);
      for (const input of upTo(3)) {
        world.queues.intake.send(edit(input, { debounce: { key: "doc-7", window: "10s" } }));
        await world.sleep("3s");
      }
      await world.sleep("30s");
      expect(inputsRun(world)).toEqual([2]);
      expect(storedAbout(world, "doc-7")).not.toEqual([]);
      await worker.stop();
      await world.skip("20m");
      await world.until(() => storedAbout(world, "doc-7").length === 0);
    }));

  it("does not give the next task the input of a resent submit that the last one has run", () =>
    simulate({}, async (world) => {
      await serveSlowly(world);
      const submit = (input) => world.client().submit(edit(input, { activity: "slow" }));
      await submit("earliest");
      loseNextAnswer(world, 15_000);
      const resent = submit("resent");
      await started(world);
      const last = await submit("last");
      await resent;
      expect(await last.result()).toBe("last");
    }));

  it("cannot be run now beside the one before it", () =>
    simulate({}, async (world) => {
      await serveSlowly(world);
      const submit = (input) => world.client().submit(edit(input, { activity: "slow" }));
      await submit("first");
      await started(world);
      const next = await submit("next");
      await next.runNow();
      await next.result();
      expect(peak(world.runs)).toBe(1);
    }));

  it("gives up its group's permit when it is put off again", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.submit(edit(1, { group: ONE }));
      await world.sleep("12s");
      expect(await client.groups.describe("g")).toMatchObject({ permits: 1 });
      await client.submit(edit(2, { group: ONE }));
      expect(await client.groups.describe("g")).toMatchObject({ permits: 0 });
    }));

  it("takes no input during a drain, and says so", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const task = await client.submit(edit(1));
      await client.drain();
      expect(await failure(client.submit(edit(2)))).toMatchObject({ code: "NOT_ACCEPTING" });
      await expectTask(task, { input: 1 });
    }));
});
