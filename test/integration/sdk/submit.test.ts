import { describe, expect, it } from "vitest";
import { job, serve } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure, isOp, sent } from "./stage.ts";

describe("submit", () => {
  it("gives the same task for the same id and input in any key order, and keeps the first options", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const first = await client.submit(job({ id: "a", input: { x: 1, y: 2 }, priority: 1 }));
      const second = await client.submit(job({ id: "a", input: { y: 2, x: 1 }, priority: 5 }));
      expect([first.created, second.created]).toEqual([true, false]);
      expect((await second.describe()).options.priority).toBe(1);
      for (const other of [{ input: 3 }, { queue: "other" }, { activity: "other" }]) {
        const error = await failure(client.submit(job({ id: "a", input: { x: 1, y: 2 }, ...other })));
        expect(error.code).toBe("ID_CONFLICT");
      }
    }));

  it("makes one task when its reply is lost, and still calls it created", () =>
    simulate({}, async (world) => {
      const client = world.client();
      world.intercept((call) => (isOp(call, "submit") && sent(world, "submit").length === 1 ? "loseReply" : undefined));
      const task = await client.submit(job());
      expect(sent(world, "submit")).toHaveLength(2);
      expect(task.created).toBe(true);
      expect(await collect(client.tasks.list())).toMatchObject([{ id: task.id }]);
    }));

  it("sends the input as it was at the call", () =>
    simulate({}, async (world) => {
      const input = { n: 1 };
      const submitted = world.client().submit(job({ input }));
      input.n = 2;
      expect((await (await submitted).describe()).input).toEqual({ n: 1 });
    }));

  it("shares one request between concurrent calls, holds none back, and answers each apart", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const began = world.now;
      const answers = await Promise.allSettled([job(), job({ priority: 9 }), job()].map((task) => client.submit(task)));
      expect(answers.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled"]);
      expect(world.calls.filter((call) => isOp(call, "submit")).map((call) => call.sentAt)).toEqual([began]);
    }));

  it("keeps namespaces apart, per client and per request", () =>
    simulate({}, async (world) => {
      const client = world.client({ namespace: "blue" });
      await serve(world, { echo: (_, ctx) => ctx.namespace }, { namespace: "green" });
      const blue = await client.submit(job({ id: "a" }));
      const green = await client.submit(job({ id: "a", namespace: "green" }));
      expect(await green.result()).toBe("green");
      expect(await client.task("a", { namespace: "green" }).result()).toBe("green");
      expect(await blue.describe()).toMatchObject({ namespace: "blue", state: "parked" });
      expect(await collect(client.tasks.list({ namespace: "green" }))).toMatchObject([{ state: "completed" }]);
      expect((await failure(world.client().task("a").describe())).code).toBe("NOT_FOUND");
    }));

  it("is refused at once during a drain, except as a repeat", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.submit(job({ id: "a" }));
      await client.drain();
      expect(await client.status()).toMatchObject({ accepting: false });
      expect((await failure(client.submit(job()))).code).toBe("NOT_ACCEPTING");
      expect(sent(world, "submit")).toHaveLength(2);
      expect((await client.submit(job({ id: "a" }))).created).toBe(false);
      await client.undrain();
      expect((await client.submit(job())).created).toBe(true);
    }));
});

describe("submitMany", () => {
  it("sends chunks one after another, answers each task in order, and reports progress", () =>
    simulate({}, async (world) => {
      const requests = Array.from({ length: 520 }, (_, n) => job({ id: `t${n}`, priority: n === 7 ? 0 : 3 }));
      const progress = [];
      const answers = await world.client().submitMany(requests, { onProgress: (step) => progress.push(step) });
      expect(answers.map((answer) => answer.task?.id ?? answer.error.code)).toEqual(
        requests.map(({ id }, n) => (n === 7 ? "INVALID_REQUEST" : id)),
      );
      const [first, second] = world.calls.filter((call) => isOp(call, "submit"));
      expect(second.sentAt).toBeGreaterThanOrEqual(first.answeredAt);
      expect(progress).toEqual([501, 520].map((done) => ({ done, total: 520 })));
    }));

  it("keeps requests, reports and results under Lambda's 6 MB", () =>
    simulate({}, async (world) => {
      const input = "é".repeat(130_000);
      await serve(world, { late: (given) => world.sleep("10s").then(() => given) }, { concurrency: 26 });
      const answers = await world.client().submitMany(Array(26).fill(job({ activity: "late", input })));
      await world.sleep("15s");
      const results = await Promise.all(answers.map(({ task }) => task.result()));
      expect(results.every((result) => result === input)).toBe(true);
      const invokes = world.calls.filter((call) => call.service === "lambda");
      expect(Math.max(...invokes.map((call) => Buffer.byteLength(call.body)))).toBeLessThan(6_000_000);
    }));

  it("answers every task in an outage, with the id under which to try again", () =>
    simulate({}, async (world) => {
      world.outage("lambda");
      const answers = await world.client().submitMany(Array(501).fill(job()));
      expect(new Set(answers.map(({ error }) => error.code))).toEqual(new Set(["UNAVAILABLE"]));
      expect(new Set(answers.map(({ error }) => error.details.id)).size).toBe(501);
      expect(sent(world, "submit").map(({ tasks }) => tasks.length)).toEqual(Array(6).fill(500));
    }));

  /** Stands in for a submit function that reaches only so many tasks of each request. */
  function reachOnly(world, count: (request: number) => number) {
    const unreached = { ok: false, error: { code: "UNAVAILABLE", message: "No time.", retryable: true, details: {} } };
    let requests = 0;
    world.network.servers.lambda = (call, answer) => {
      const reached = count(requests++);
      const value = call.request.args.tasks.map(({ id }, n) =>
        n < reached ? { ok: true, id, created: true } : unreached,
      );
      answer({ status: 200, body: JSON.stringify({ v: 1, ok: true, value }) });
    };
  }

  it("sends the tasks that were not reached again, in order and at once, however often it takes", () =>
    simulate({}, async (world) => {
      reachOnly(world, () => 2);
      const ids = Array.from({ length: 20 }, (_, n) => `t${n}`);
      const answers = await world.client().submitMany(ids.map((id) => job({ id })));
      expect(answers.map(({ task }) => task?.id)).toEqual(ids);
      const calls = world.calls.filter((call) => isOp(call, "submit"));
      expect(calls.map((call) => call.request.args.tasks.map(({ id }) => id))).toEqual(
        Array.from({ length: 10 }, (_, n) => ids.slice(2 * n)),
      );
      expect(calls.slice(1).map((call) => call.sentAt)).toEqual(calls.slice(0, -1).map((call) => call.answeredAt));
    }));

  it("gives up after six requests that reach no task, and keeps the answers that it had", () =>
    simulate({}, async (world) => {
      reachOnly(world, (request) => (request < 3 ? 1 : 0));
      const answers = await world.client().submitMany(Array(4).fill(job()));
      expect(answers.map(({ error }) => error?.code)).toEqual([undefined, undefined, undefined, "UNAVAILABLE"]);
      expect(sent(world, "submit")).toHaveLength(3 + 6);
    }));

  it("sends nothing for no tasks, and refuses what is no list", () =>
    simulate({}, async (world) => {
      expect(await world.client().submitMany([])).toEqual([]);
      expect((await failure(world.client().submitMany(job()))).message).toMatch(/takes a list/);
      expect(sent(world, "submit")).toEqual([]);
    }));
});

describe("bad input", () => {
  const circular = {};
  circular.self = circular;

  it.each([
    [{ priorty: 1 }, /priorty is not a known key; the nearest is "priority"/],
    [{ priority: 6 }, /priority must be a whole number from 1 to 5; got 6/],
    [{ queue: "" }, /queue must be text of 1 to 200 bytes/],
    [{ activity: "a\nb" }, /activity must not hold control characters/],
    [{ id: "sched:x" }, /id must not start with a prefix/],
    [{ timeout: "30" }, /timeout must be a duration from 1ms to 366d.*got "30"/],
    [{ delay: "2 years" }, /delay must be a duration/],
    [{ delay: 1, runAt: new Date(0) }, /runAt cannot be given together with delay/],
    [{ runAt: "2027-01-01 09:00" }, /runAt must be an ISO 8601 time/],
    [{ retry: { maxAttempts: 0 } }, /retry.maxAttempts must be a whole number from 1/],
    [{ input: { a: [1n] } }, /input.a\[0\] is the BigInt/],
    [{ input: { a: Number.NaN } }, /input.a is NaN/],
    [{ input: new Map() }, /input is an instance of Map/],
    [{ input: circular }, /input.self is a circular reference/],
    [{ input: "é".repeat(50 * 2 ** 20) }, /input is 104857602 bytes; the limit is 104857600/],
  ])("case %# is refused by name before anything is sent", (fields, message) =>
    simulate({}, async (world) => {
      const error = await failure(world.client().submit(job(fields)));
      expect(error).toMatchObject({ retryable: false, message: expect.stringMatching(message) });
      expect(sent(world, "submit")).toEqual([]);
    }),
  );

  it.each([
    [{ concurrency: 0 }, /concurrency must be a whole number from 1 to 1000; got 0/],
    [{ concurency: 2 }, /the nearest is "concurrency"/],
    [{ queues: [] }, /queues must be a list of 1 to 32/],
    [{ queues: ["a", "a"] }, /queues must not name anything twice/],
    [{ activities: {} }, /activities must be an object whose own properties are 1 to 500 functions/],
    [{ logger: {} }, /logger must be false, or have debug/],
  ])("worker options %j are refused by name", (options, message) =>
    simulate({}, async (world) => {
      expect((await failure((async () => serve(world, {}, options))())).message).toMatch(message);
    }),
  );

  it("lets awkward text, a __proto__ key and empty values through, both ways", () =>
    simulate({}, async (world) => {
      await serve(world);
      const awkward = JSON.parse('{"__proto__":{"a":1},"text":"\\u0000 \\uffff \\ufffe \\ud800 🎬"}');
      for (const input of [awkward, null, 0, "", false, undefined]) {
        const result = await (await world.client().submit(job({ input }))).result();
        expect(JSON.stringify(result)).toBe(JSON.stringify(input));
      }
    }));
});
