import { EventEmitter } from "node:events";
import * as v from "valibot";
import { describe, expect, it } from "vitest";
import * as z from "zod";
import { INTERNALS } from "../../../sdk/connection/internals.ts";
import { activity, Worker } from "../../../sdk/index.ts";
import { runActivity } from "../../../sdk/testing.ts";
import { expectTask, job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure } from "./stage.ts";

describe("a worker's middleware", () => {
  it("wraps the handler, the first outermost, and may change the input and the result", () =>
    simulate({}, async (world) => {
      const wrap = (name) => async (input, ctx, next) => `${await next(`${input} ${name}`)} ${name}:${ctx.activity}`;
      await serve(world, {}, { middleware: [wrap("a"), (_input, _ctx, next) => next(), wrap("b")] });
      expect(await world.client().call(job({ input: "in" }))).toBe("in a b b:echo a:echo");
    }));

  it("passes outcomes on, and may turn an error into one", () =>
    simulate({}, async (world) => {
      const echo = (_input, ctx) => (ctx.run === 1 ? ctx.sleep("1s") : JSON.parse("{"));
      const rejecting = (input, ctx, next) => next(input).catch((error) => ctx.reject(error.name));
      await serve(world, { echo }, { middleware: [rejecting] });
      const task = await world.client().submit(job());
      expect(await failure(task.result())).toMatchObject({ code: "REJECTED", message: "SyntaxError" });
      expect(world.runs).toHaveLength(2);
    }));
});

describe("an activity with a schema", () => {
  it.each([
    ["Zod", z.object({ sizes: z.array(z.number().transform(String)) })],
    ["Valibot", v.object({ sizes: v.array(v.pipe(v.number(), v.transform(String))) })],
    [
      "async Valibot",
      v.objectAsync({
        sizes: v.arrayAsync(
          v.pipeAsync(
            v.number(),
            v.transformAsync(async (n) => `${n}`),
          ),
        ),
      }),
    ],
  ])("of %s is given its output, and fails once on bad input, inside the middleware", (_, input) =>
    simulate({}, async (world) => {
      const seen = [];
      const unwrap = ({ wrapped }, _ctx, next) =>
        next(wrapped).catch((error) => {
          seen.push(error.details.issues[0].path);
          throw error;
        });
      await serve(world, { echo: activity({ input }, ({ sizes }) => sizes) }, { middleware: [unwrap] });
      const submit = (sizes) => world.client().submit(job({ input: { wrapped: { sizes } } }));
      expect(await (await submit([1])).result()).toEqual(["1"]);
      const error = await failure((await submit([1, "two"])).result());
      expect(error).toMatchObject({ code: "INVALID_INPUT", message: expect.stringContaining("input.sizes[1]: ") });
      expect(seen).toEqual([["sizes", 1]]);
    }),
  );

  it("is not blamed for the bad input of a task that it awaits", () =>
    simulate({}, async (world) => {
      const strict = activity({ input: z.string() }, () => {});
      await serve(world, { strict, echo: () => world.client().call(job({ activity: "strict" })) }, { concurrency: 2 });
      const task = await world.client().submit(job());
      expect((await failure(task.result())).code).toBe("ACTIVITY_FAILED");
      await expectTask(task, { attempt: 3 });
    }));

  it("names a few of many issues, under runActivity too", async () => {
    const many = activity({ input: z.array(z.string()) }, () => {});
    await expect(runActivity(many, Array(100).fill(1))).rejects.toThrow(/input\[4\]: [^;]*; and 95 more$/);
  });

  it("is refused without a schema or a handler", () => {
    expect(() => activity({ input: { type: "object" } }, () => {})).toThrow(/input must be a Standard Schema/);
    expect(() => activity({ input: z.string() })).toThrow(/handler must be a function/);
  });
});

describe("an instance of a class", () => {
  class Base extends EventEmitter {
    inherited() {
      return "base";
    }
    save() {
      return "overridden";
    }
  }
  class Service extends Base {
    #prefix = "saved in";
    store = { name: "main" };
    field = () => "field";
    get broken() {
      throw new Error("An accessor was run.");
    }
    save() {
      return `${this.#prefix} ${this.store.name}`;
    }
  }

  it("has its own and inherited methods served, and nothing else", () =>
    simulate({}, async (world) => {
      const internals = world.internals(world.spawn("worker"));
      await new Worker({ queues: ["q"], activities: new Service(), [INTERNALS]: internals }).start();
      const [{ activities }] = await collect(world.client().workers.list());
      expect(activities.toSorted()).toEqual(["field", "inherited", "save"]);
      expect(await world.client().call(job({ activity: "save" }))).toBe("saved in main");
    }));

  it.each([
    [new Map([["a", () => {}]]), /activities must be an object whose own properties/],
    [Promise.resolve({}), /activities must be an object whose own properties/],
    [{ a() {}, b: undefined }, /activities.b must be a function/],
  ])("is not what %s is taken for", (activities, message) => {
    expect(() => new Worker({ queues: ["q"], activities })).toThrow(message);
  });
});
