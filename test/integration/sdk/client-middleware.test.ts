import { describe, expect, it } from "vitest";
import { Client } from "../../../sdk/index.ts";
import { job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure, sent } from "./stage.ts";

const sentIds = (world) => sent(world, "submit").map(({ tasks }) => tasks.map(({ id }) => id));
const jobs = (...ids) => ids.map((id) => job({ id }));

describe("a client's middleware", () => {
  it("wraps every kind of new task, the first outermost", () =>
    simulate({}, async (world) => {
      await serve(world);
      const signing =
        (name) =>
        (request, next, { kind }) =>
          next({ ...request, input: [...request.input, `${name} ${kind}`] });
      const client = world.client({ middleware: [signing("a"), (_request, next) => next(), signing("b")] });
      const request = job({ input: [] });
      const [{ task }] = await client.submitMany([request]);
      expect(await task.result()).toEqual(["a submit", "b submit"]);
      expect(await (await client.submit(request)).result()).toEqual(["a submit", "b submit"]);
      expect(await client.call(request)).toEqual(["a call", "b call"]);
      expect(await client.query(request)).toEqual(["a query", "b query"]);
    }));

  it("leaves a submitMany in order and in one request, however long it takes over each task", () =>
    simulate({}, async (world) => {
      const slow = (request, next) => world.sleep({ a: 300, b: 200, c: 100 }[request.id]).then(() => next(request));
      await world.client({ middleware: [slow] }).submitMany(jobs("a", "b", "c"));
      expect(sentIds(world)).toEqual([["a", "b", "c"]]);
    }));

  it("cannot hold a call beyond its timeout, or store a task afterwards", () =>
    simulate({}, async (world) => {
      const client = world.client({ middleware: [(request, next) => world.sleep("1m").then(() => next(request))] });
      const [limit, began] = [{ timeout: "1s" }, world.now];
      await expect(client.submit(job(), limit)).rejects.toMatchObject({ code: "WAIT_TIMEOUT" });
      await expect(client.call(job(), limit)).rejects.toMatchObject({ code: "WAIT_TIMEOUT" });
      expect(await client.submitMany([job()], limit)).toMatchObject([{ error: { code: "WAIT_TIMEOUT" } }]);
      expect(world.now - began).toBeLessThan(10_000);
      await world.sleep("2m");
      expect(await collect(client.tasks.list())).toEqual([]);
    }));

  it("may let tasks through one at a time", () =>
    simulate({}, async (world) => {
      let last = Promise.resolve();
      const oneAtATime = (request, next) => {
        last = last.then(() => next(request));
        return last;
      };
      await world.client({ middleware: [oneAtATime] }).submitMany(jobs("a", "b"));
      expect(sentIds(world)).toEqual([["a"], ["b"]]);
    }));

  it("may refuse one task, or try it again, without holding up the others", () =>
    simulate({}, async (world) => {
      const refused = new Error("no tenant");
      const guard = (request, next) => {
        if (request.id === "a") throw refused;
        return next(request).catch(() => next({ ...request, priority: 1 }));
      };
      const client = world.client({ middleware: [guard] });
      const answers = await client.submitMany([job({ id: "a" }), job({ id: "b", priority: 9 }), job({ id: "c" })]);
      expect(answers).toMatchObject([{ error: { cause: refused } }, { task: { id: "b" } }, { task: { id: "c" } }]);
      await expect(client.submit(job({ id: "a" }))).rejects.toBe(refused);
    }));

  it("is refused if it is no function, or gives no task", () =>
    simulate({}, async (world) => {
      expect(() => new Client({ middleware: [{}] })).toThrow(/middleware\[0\] must be a function/);
      const client = world.client({ middleware: [async (request, next) => void (await next(request))] });
      expect((await failure(client.submit(job()))).message).toMatch(/Write "return next\(request\)"/);
    }));
});
