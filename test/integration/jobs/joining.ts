import { describe, expect, it } from "vitest";
import { expectTask, reaches } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { upTo } from "../groups/scene.ts";
import { all, children, forking, GATHER, runsOf, serveJobs, submitFork } from "./scene.ts";

const large = (index: number) => String(index).padEnd(250_000, "x");

describe("a join", () => {
  it("runs once, after the last child, and reads the outcomes in order", () =>
    simulate({}, async (world) => {
      const backwards = (index) => world.sleep((4 - index) * 500).then(() => index * 10);
      await serveJobs(world, { backwards });
      const outcomes = await (await submitFork(world.client(), children(4, "backwards"), GATHER)).result();
      const runs = runsOf(world, "backwards").sort((a, b) => a.input - b.input);
      expect(outcomes).toEqual(
        runs.map(({ taskId: id }, index) => ({ index, id, state: "completed", result: index * 10 })),
      );
      expect(runsOf(world, "gather")).toHaveLength(1);
      expect(runsOf(world, "gather")[0].startedAt).toBeGreaterThan(runs[0].endedAt);
    }));

  it("runs once where the children end at the same moment on different workers", () =>
    simulate({}, async (world) => {
      const end = world.now + 5000;
      const together = () => world.sleep(end - world.now);
      await Promise.all(upTo(6).map(() => serveJobs(world, { together }, { concurrency: 1 })));
      await (await submitFork(world.client(), children(6, "together"), GATHER)).result();
      expect(runsOf(world, "gather")).toHaveLength(1);
    }));

  it("reads results whose sum is more than one answer holds", () =>
    simulate({}, async (world) => {
      const check = async (_input, ctx) =>
        (await all(ctx.children())).map(({ index, result }) => result === large(index));
      await serveJobs(world, { large, check });
      const task = await submitFork(world.client(), children(18, "large"), { join: { activity: "check" } });
      expect(await task.result()).toEqual(Array(18).fill(true));
      expect(world.calls.filter(({ subject }) => subject === "taskberth-census children")).toHaveLength(2);
    }));

  it("has an input, a queue and attempts of its own, and reads the outcomes at each attempt", () =>
    simulate({}, async (world) => {
      async function sum(start, ctx) {
        const total = (await all(ctx.children())).reduce((soFar, { result }) => soFar + result, start);
        if (ctx.attempt === 1) throw new Error("Once more.");
        return total;
      }
      await serveJobs(world);
      await serveJobs(world, { sum }, { queues: ["other"] });
      const task = await submitFork(world.client(), children(4), {
        join: { activity: "sum", input: 100, queue: "other" },
      });
      expect(await task.result()).toBe(106);
    }));

  it("can fork again", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const task = await submitFork(world.client(), children(2), { join: forking(children(3)) });
      expect(await task.result()).toEqual([0, 1, 2]);
    }));

  it("is given a resume that came while its parent waited", () =>
    simulate({}, async (world) => {
      await serveJobs(world, { wait: (_input, ctx) => ctx.resumeValue ?? ctx.suspend() });
      const task = await submitFork(world.client(), children(1, "work"), { join: { activity: "wait" } });
      await reaches(world, task, "suspended");
      expect(await task.resume("approved")).toEqual({ outcome: "kept" });
      expect(await task.result()).toBe("approved");
    }));
});

describe("a fork without a join", () => {
  it("gives null for a child that has no result", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const steps = [{ activity: "echo" }, { activity: "reject" }, { activity: "echo", input: "x".repeat(1000) }];
      const task = await submitFork(world.client(), steps, { onFailure: "continue" });
      expect(await task.result()).toEqual([null, null, "x".repeat(1000)]);
    }));

  it("holds results up to the limit of a payload, and beyond it says to use a join", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world, { text: (length) => "x".repeat(length), blob: (length) => new Uint8Array(length) });
      const punctuation = '["",""]'.length;
      for (const bytes of [256 * 1024, 256 * 1024 + 1]) {
        const children = [1000, bytes - 1000 - punctuation].map((input) => ({ activity: "text", input }));
        expect(JSON.stringify(await (await submitFork(client, children)).result())).toHaveLength(bytes);
      }
      const task = await submitFork(client, Array(2).fill({ activity: "blob", input: 50 * 2 ** 20 }));
      await expect(task.result()).rejects.toThrow(/the limit is 104857600.*Give the fork a join/);
      await expectTask(task, { error: { code: "PAYLOAD_TOO_LARGE" }, children: { total: 2, completed: 2 } });
    }));

  it("never gives null for a result that it was too slow to find", () =>
    simulate({ config: { retention: "1s" } }, async (world) => {
      await serveJobs(world);
      const last = { activity: "echo", input: "found" };
      const task = await submitFork(world.client(), [{ activity: "pass", input: { activity: "pass", input: last } }]);
      // The first step still names the middle one when the results are gathered, and that one expires before it is read.
      const isNewsOfChain = ({ operation, subject, body }) =>
        operation === "PutItem" && /:0 T$/.test(subject) && body.includes("latest");
      let stalls = 0;
      world.intercept((call) => {
        if (isNewsOfChain(call)) return { stallMs: 500 };
        const isGathering = runsOf(world, "echo").length > 0 && call.operation === "GetItem";
        const readsMiddle = isGathering && call.subject.includes(runsOf(world, "pass")[1].taskId);
        return readsMiddle && stalls++ === 0 ? { stallMs: 5000 } : undefined;
      });
      expect(await task.result()).toEqual(["found"]);
      expect(stalls).toBeGreaterThan(0);
    }));
});
