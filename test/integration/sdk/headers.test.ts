import { describe, expect, it } from "vitest";
import { job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure } from "./stage.ts";

const LARGEST = { big: "é".repeat(4094), x: "" };
const items = (world, prefix) => world.table.dump().filter(({ pk }) => pk.S.startsWith(prefix));

describe("headers", () => {
  it.each([
    ["small", { trace: "t\uffff\n1" }],
    ["large", LARGEST],
  ])("follow a job through a retry, a sleep and two continuations, when %s", (_size, headers) =>
    simulate({ config: { retention: "1h" } }, async (world) => {
      const seen = [];
      const steps = [
        () => Promise.reject(new Error("once")),
        (ctx) => ctx.sleep("1s"),
        (ctx) => ctx.continueWith({ activity: "step" }),
        // The task before this one is gone by the time that it runs.
        (ctx) => ctx.continueWith({ activity: "step", delay: "20d" }),
        () => "done",
      ];
      const step = (_input, ctx) => steps[seen.push(ctx.headers) - 1](ctx);
      const worker = await serve(world, { step });
      const task = await world.client().submit(job({ activity: "step", headers }));
      await world.until(() => seen.length === 4);
      await world.sleep("1s");
      await worker.stop();
      await world.skip("10d");
      await world.sleep("5m");
      await world.skip("10d");
      await serve(world, { step });
      expect(await task.result()).toBe("done");
      expect(seen).toEqual(Array(5).fill(headers));
      for (const { doc } of items(world, "T#")) expect(doc.S.length).toBeLessThan(1000);

      await world.skip("2h");
      await world.until(() => items(world, "P#").length === 0);
    }),
  );

  it("reach the handler from middleware, a call, a query and the intake queue", () =>
    simulate({}, async (world) => {
      await serve(world, { echo: (_input, ctx) => ctx.headers });
      const middleware = [(request, next, { kind }) => next({ ...request, headers: { kind } })];
      const client = world.client({ middleware });
      expect(await (await client.submit(job())).result()).toEqual({ kind: "submit" });
      expect(await client.call(job())).toEqual({ kind: "call" });
      expect(await client.query(job())).toEqual({ kind: "query" });
      expect(await world.client().call(job())).toEqual({});
      world.queues.intake.send(job({ id: "sent", headers: { kind: "intake" } }));
      await world.sleep("5s");
      expect(await client.task("sent").result()).toEqual({ kind: "intake" });
    }));

  it("are no part of a task's identity, and the first ones stand", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.submit(job({ id: "a", headers: LARGEST }));
      const again = await client.submit(job({ id: "a", headers: { trace: "2" } }));
      expect(again.created).toBe(false);
      expect((await again.describe()).headers).toEqual(LARGEST);
    }));

  it.each([
    [{ ...LARGEST, x: "1" }, /headers must be at most 8192 bytes/],
    [{ n: 1 }, /headers\.n must be text/],
    [{ "": "a" }, /needs a name of 1 to 200 bytes/],
    [["a"], /headers must be an object/],
    [JSON.parse('{"__proto__":"a"}'), /must not use the name "__proto__"/],
  ])("are refused with the cause: %#", (headers, message) =>
    simulate({}, async (world) => {
      expect((await failure(world.client().submit(job({ headers })))).message).toMatch(message);
    }),
  );
});
