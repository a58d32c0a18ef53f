import { describe, expect, it } from "vitest";
import { MINUTE } from "../../../shared/protocol/limits.ts";
import { job, landLate, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure } from "../sdk/stage.ts";

const payloads = (world) => world.table.dump().filter(({ pk }) => pk.S.startsWith("P#"));

describe("retention", () => {
  it("leaves no payload behind from a write that lost many races", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ id: "busy", delay: "1h" }));
      let races = 6;
      world.intercept(({ operation, subject }) => {
        if (operation !== "PutItem" || subject !== "T#default#busy T" || races === 0) return;
        const item = world.table.dump().find(({ pk }) => pk.S === "T#default#busy");
        world.table.load([{ ...item, rev: { S: `rival-${races--}` } }]);
      });
      await task.resume("x".repeat(5000));
      expect(races).toBe(0);
      expect(payloads(world)).toHaveLength(1);
    }));

  it("frees an id, and removes a task's large payloads with it", () =>
    simulate({ config: { retention: "1m" } }, async (world) => {
      await serve(world);
      const client = world.client();
      await (await client.submit(job({ id: "a", input: "x".repeat(5000) }))).result();
      expect(payloads(world)).toHaveLength(2);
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
      expect(payloads(world)).toHaveLength(1);
      expect((await world.client().task("a").describe()).input).toBe(request.input);
    }));

  it("audits a payload that is still held with one read and one write, and again at twice its age", () =>
    simulate({}, async (world) => {
      await world.client().submit(job({ input: "x".repeat(5000), delay: "60d" }));
      const [{ savedAt, dt }] = payloads(world);
      await world.skip(Number(dt.N) - world.now - 5 * MINUTE);
      const before = world.calls.length;
      await world.sleep("8m");
      const calls = world.calls.slice(before).filter(({ subject }) => subject.startsWith("P#"));
      expect(calls.map(({ operation }) => operation)).toEqual(["GetItem", "UpdateItem"]);
      expect((payloads(world)[0].dt.N - savedAt.N) / (dt.N - savedAt.N)).toBeCloseTo(2);
    }));

  it("keeps a child's input through an audit, though its write lands again after it was passed on", () =>
    simulate({}, async (world) => {
      const input = "x".repeat(5000);
      const first = (_input, ctx) => ctx.continueWith({ activity: "echo", input, delay: "20d" });
      const worker = await serve(world, { first });
      landLate(world, "P#");
      const task = await world.client().submit(job({ activity: "first" }));
      await world.sleep("5s");
      await worker.stop();
      await world.skip("10d");
      await world.sleep("3m");
      expect(payloads(world)).toHaveLength(1);
      await world.skip("10d");
      await serve(world);
      expect(await task.result()).toBe(input);
    }));

  it("keeps a schedule's input when another put comes between a write and its resend", () =>
    simulate({}, async (world) => {
      const { schedules } = world.client();
      const put = (letter) => schedules.put({ name: "s", cron: "@daily", ...job({ input: letter.repeat(5000) }) });
      await put("a");
      let rival;
      world.intercept(({ operation, subject, retryOf }) => {
        if (operation !== "PutItem" || !subject.startsWith("C#")) return undefined;
        if (rival) return retryOf && { stallMs: 1000 };
        rival = world.sleep(50).then(() => put("c"));
        return "loseReply";
      });
      await put("b");
      await rival;
      expect((await schedules.describe("s")).input).toBe("b".repeat(5000));
      expect(payloads(world)).toHaveLength(1);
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
