import { describe, expect, it } from "vitest";
import { LIMITS } from "../../../shared/protocol/limits.ts";
import { expectTask, job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure, heard, isOp, sent } from "./stage.ts";

const echoes = (inputs: unknown[]) => inputs.map((input) => ({ activity: "echo", input }));
const gather = (_input, ctx) => collect(ctx.children());
const split = (inputs, ctx) => ctx.fork(echoes(inputs), { join: { activity: "gather" } });

describe("ctx.fork", () => {
  it("takes headers and middleware to the children and the join, and lets a child add a tag", () =>
    simulate({}, async (world) => {
      const seen = [];
      const middleware = [(input, ctx, next) => seen.push([ctx.activity, ctx.headers, ctx.tags]) && next(input)];
      const fork = (_input, ctx) =>
        ctx.fork([{ activity: "echo", input: 1, tags: { own: "B" } }], { join: { activity: "gather" } });
      const outcomes = heard(await serve(world, { fork, gather }, { middleware }), "outcome");
      const [headers, tags] = [{ tenant: "7" }, { order: "A" }];
      const task = await world.client().submit(job({ activity: "fork", headers, tags }));
      expect(await task.result()).toEqual([{ index: 0, id: expect.any(String), state: "completed", result: 1 }]);
      expect(seen).toEqual([
        ["fork", headers, tags],
        ["echo", headers, { ...tags, own: "B" }],
        ["gather", headers, tags],
      ]);
      expect(outcomes.map(({ type }) => type)).toEqual(["forked", "completed", "completed"]);
    }));

  it("fails the parent once where the fork is too large, and sends none of it", () =>
    simulate({}, async (world) => {
      await serve(world, { fork: (_input, ctx) => ctx.fork(echoes(Array(30).fill("x".repeat(250_000)))) });
      const task = await world.client().submit(job({ activity: "fork" }));
      expect(await failure(task.result())).toMatchObject({ code: "PAYLOAD_TOO_LARGE" });
      expect(sent(world, "report").flatMap(({ outcomes }) => outcomes)).toMatchObject([
        { outcome: { type: "unusable" } },
      ]);
    }));

  it("sends large forks of one moment in a report each", () =>
    simulate({}, async (world) => {
      const gate = world.sleep("1m");
      // The control plane refuses a fork in a call, which spares this test the children.
      const fork = (_input, ctx) => gate.then(() => ctx.fork(echoes(Array(16).fill("x".repeat(250_000)))));
      await serve(world, { fork }, { concurrency: 2 });
      const call = () => failure(world.client().call(job({ activity: "fork", timeout: "5m" })));
      await Promise.all([call(), call()]);
      const reports = sent(world, "report").filter(({ outcomes }) => outcomes.length > 0);
      expect(reports.map(({ outcomes }) => outcomes.map(({ outcome }) => outcome.type))).toEqual([
        ["forked"],
        ["forked"],
      ]);
      for (const report of reports) expect(JSON.stringify(report).length).toBeLessThan(LIMITS.batchBytes);
    }));
});

describe("ctx.children", () => {
  it("reads one page after another, and only as far as the handler goes", () =>
    simulate({}, async (world) => {
      const fork = (_input, ctx) => ctx.fork(Array(24).fill({ activity: "large" }), { join: { activity: "twice" } });
      const twice = async (_input, ctx) => {
        for await (const _ of ctx.children()) break;
        return (await collect(ctx.children())).map(({ index }) => index);
      };
      await serve(world, { fork, twice, large: () => "x".repeat(250_000) });
      const task = await world.client().submit(job({ activity: "fork" }));
      expect(await task.result()).toEqual([...Array(24).keys()]);
      const [first, second, third] = sent(world, "children").map(({ from }) => from);
      expect([first, second]).toEqual([0, 0]);
      expect(third).toBeGreaterThan(0);
    }));

  it("waits out an outage within one attempt", () =>
    simulate({}, async (world) => {
      await serve(world, { split, gather });
      const mend = world.intercept((call) => (isOp(call, "children") ? "fail" : undefined));
      const task = await world.client().submit(job({ activity: "split", input: [7] }));
      await world.sleep("2m");
      mend();
      expect(await task.result()).toMatchObject([{ result: 7 }]);
      expect(await task.describe({ follow: true })).toMatchObject({ activity: "gather", attempt: 1, run: 1 });
    }));

  it("gives up with the run's reason when the join is cancelled during an outage", () =>
    simulate({}, async (world) => {
      let thrown: unknown;
      const gatherOrNote = (input, ctx) =>
        gather(input, ctx).catch((error) => {
          thrown = error;
        });
      await serve(world, { split, gather: gatherOrNote });
      world.intercept((call) => (isOp(call, "children") ? "fail" : undefined));
      const task = await world.client().submit(job({ activity: "split", input: [7] }));
      await started(world, 3);
      await task.cancel();
      await world.until(() => thrown);
      expect(thrown).toMatchObject({ code: "CANCELLED" });
    }));

  it("says so in a task that is no join, without a request", () =>
    simulate({}, async (world) => {
      await serve(world, { gather });
      const { message } = await failure(world.client().call(job({ activity: "gather" })));
      expect(message).toMatch(/is not the join of a fork/);
      expect(sent(world, "children")).toEqual([]);
    }));
});

describe("task.watch", () => {
  it("gives each change once, through the children and the join, and ends with the job", () =>
    simulate({}, async (world) => {
      const echo = (input) => world.sleep("1m").then(() => input);
      const slowly = async (input, ctx) => {
        await ctx.progress("half");
        await world.sleep("1m");
        return (await gather(input, ctx)).length;
      };
      await serve(world, { split, echo, gather: slowly });
      const client = world.client();
      const task = await client.submit(job({ activity: "split", input: [1, 2, 3] }));
      const updates = await collect(task.watch());

      const counts = updates.filter(({ state }) => state === "suspended").map(({ children }) => children.completed);
      expect(counts).toEqual(expect.arrayContaining([0, 1, 2]));
      expect(updates).toContainEqual(expect.objectContaining({ state: "running", progress: "half" }));
      expect(updates.at(-1)).toMatchObject({ activity: "gather", state: "completed", result: 3, root: task.id });
      expect(new Set(updates.map((update) => JSON.stringify(update))).size).toBe(updates.length);
      await expectTask(task, { activity: "split", state: "completed" });
      expect(await collect(client.tasks.list({ root: task.id }))).toHaveLength(5);
      expect(await collect(client.tasks.list({ parent: task.id, activity: "echo" }))).toHaveLength(3);
    }));

  it("reads about once a second while nothing changes, outlasts an outage, and ends at a cancel", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ delay: "1h" }));
      const watching = collect(task.watch());
      await world.sleep("100s");
      expect(sent(world, "describe").length).toBeLessThan(115);
      const mend = world.intercept((call) => (isOp(call, "describe") ? "fail" : undefined));
      await task.cancel();
      await world.sleep("2m");
      mend();
      expect((await watching).map(({ state }) => state)).toEqual(["delayed", "cancelled"]);
    }));

  it("stops at its signal, its timeout, a break or the client's close, and fails for an unknown task", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const task = await client.submit(job({ delay: "1h" }));
      const stop = new AbortController();
      void world.sleep("5s").then(() => stop.abort("enough"));
      await expect(collect(task.watch({ signal: stop.signal }))).rejects.toBe("enough");
      const timedOut = await failure(collect(task.watch({ timeout: "5s" })));
      expect(timedOut).toMatchObject({ code: "WAIT_TIMEOUT", message: expect.stringContaining("after 5s") });
      expect(await failure(collect(client.task("nobody").watch()))).toMatchObject({ code: "NOT_FOUND" });
      for await (const _ of task.watch()) break;
      const reads = sent(world, "describe").length;
      await world.sleep("10s");
      expect(sent(world, "describe")).toHaveLength(reads);

      const closed = failure(collect(task.watch()));
      await world.sleep("5s");
      await client.close();
      expect(await closed).toMatchObject({ code: "INVALID_STATE" });
      await world.client().task(task.id).cancel();
    }));
});
