import { describe, expect, it } from "vitest";
import { job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure } from "../sdk/stage.ts";

describe("retention", () => {
  it("frees an id, and removes a task's large payloads with it", () =>
    simulate({ config: { retention: "1m" } }, async (world) => {
      await serve(world);
      const client = world.client();
      await (await client.submit(job({ id: "a", input: "x".repeat(5000) }))).result();
      expect(world.table.dump().filter(({ pk }) => pk.S.startsWith("P#"))).toHaveLength(2);
      await world.sleep("3m");
      expect(world.table.dump().filter(({ pk }) => /^[TP]#/.test(pk.S))).toEqual([]);
      expect((await client.submit(job({ id: "a" }))).created).toBe(true);
    }));

  it("leaves no payload behind from a submit that failed, or that was a repeat", () =>
    simulate({}, async (world) => {
      let refusals = 4;
      world.intercept((call) =>
        call.operation === "PutItem" && call.subject.startsWith("T#") && refusals-- > 0 ? "throttle" : undefined,
      );
      const request = job({ id: "a", input: "x".repeat(5000) });
      await world.client().submit(request);
      await world.client().submit(request);
      expect(world.table.dump().filter(({ pk }) => pk.S.startsWith("P#"))).toHaveLength(1);
      expect((await world.client().task("a").describe()).input).toBe(request.input);
    }));

  it("keeps a chain's first id working for as long as its last task, through a retry too", () =>
    simulate({ config: { retention: "1m", failedRetention: "10m" } }, async (world) => {
      const count = (left, ctx) => {
        if (left > 0) return ctx.continueWith({ activity: "count", input: left - 1 });
        if (ctx.resumeValue === "no" && ctx.run === 2) return ctx.reject("no");
        return ctx.resumeValue === "yes" ? "done" : ctx.suspend();
      };
      await serve(world, { count });
      const client = world.client();
      const task = await client.submit(job({ id: "root", activity: "count", input: 30 }));
      await started(world, 31);
      await world.sleep("5m");
      const before = world.calls.length;
      await task.resume("no");
      expect(
        world.calls.slice(before).filter(({ role, subject }) => role === "submit" && subject.startsWith("T#")).length,
      ).toBeLessThan(5);
      expect((await failure(task.result())).code).toBe("REJECTED");

      await world.sleep("5m");
      await task.retry();
      await world.sleep("11m");
      await task.resume("yes");
      expect(await task.result()).toBe("done");
      await world.sleep("3m");
      expect(world.table.dump().filter(({ pk }) => pk.S.startsWith("T#"))).toEqual([]);
    }));
});
