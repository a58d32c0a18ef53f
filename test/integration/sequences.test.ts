import { describe, expect, it } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { upTo } from "../../shared/protocol/collections.ts";
import { HOUR } from "../../shared/protocol/limits.ts";
import { landLate, serve, started } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";

async function create(world, more = {}) {
  const { sequences } = world.client();
  await sequences.create({ name: "log", queue: "q", activity: "item", concurrency: 3, ...more });
  return sequences;
}

/** A worker whose items run until the test ends them. */
async function serveByHand(world) {
  const endings = new Map();
  const indexes = [];
  const item = (_, ctx) => {
    indexes.push(ctx.index);
    return new Promise((resolve) => endings.set(ctx.index, (fails) => resolve(fails ? ctx.reject("bad") : "ok")));
  };
  const worker = await serve(world, { item }, { concurrency: 10 });
  const end = (fails) => async (index) => {
    (await world.until(() => endings.get(index)))(fails);
    endings.delete(index);
    await world.sleep("1s");
  };
  return { worker, indexes, finish: end(false), fail: end(true) };
}

const stateOf = (world) => world.client().sequences.describe("log");
const reach = (world, checkpoint) => world.until(async () => (await stateOf(world)).checkpoint === checkpoint);
const blockings = (world) => world.events.filter(({ type }) => type === "SequenceBlocked").map(({ detail }) => detail);
/** What sequences keep in the table beside their own items, and that TTL will not remove. */
const remains = (world) => world.table.dump().filter(({ pk, ttl }) => /^S[AID]#/.test(pk.S) && !ttl);
const attempts = (world) => remains(world).filter(({ pk }) => pk.S.startsWith("SA#"));

describe("a sequence's window", () => {
  it("gives checkpoints 0, 0, 1, 4 for finishing 3, 4, 1, 2, starting items in order", () =>
    simulate({}, async (world) => {
      const sequences = await create(world);
      const { indexes, finish } = await serveByHand(world);
      expect(await sequences.append("log", ["a", "b", "c", "d"])).toEqual({ first: 1, last: 4 });
      await world.sleep("1s");
      expect(indexes).toEqual([1, 2, 3]);
      const checkpoints = [];
      for (const index of [3, 4, 1, 2]) {
        await finish(index);
        checkpoints.push((await stateOf(world)).checkpoint);
      }
      expect(checkpoints).toEqual([0, 0, 1, 4]);
      expect(world.runs.map(({ input }) => input)).toEqual(["a", "b", "c", "d"]);
      expect(await stateOf(world)).toMatchObject({ head: 4, running: 0 });
    }));

  it("starts nothing beyond maxAhead, from index 0 where startAfter is -1", () =>
    simulate({}, async (world) => {
      const sequences = await create(world, { startAfter: -1, maxAhead: 4 });
      const { indexes, finish } = await serveByHand(world);
      await sequences.advance("log", 100);
      expect(await sequences.advance("log", 7)).toEqual({ head: 100 });
      for (const index of [1, 2, 3]) await finish(index);
      expect(indexes).toEqual([0, 1, 2, 3]);
      await finish(0);
      expect(indexes).toEqual([0, 1, 2, 3, 4, 5, 6]);
    }));

  it("makes the same calls under a head of 100 million as under a head of 100", async () => {
    const callsUnder = (head) =>
      simulate({}, async (world) => {
        const { finish } = await serveByHand(world);
        await (await create(world)).advance("log", head);
        for (const index of [1, 2, 3, 4]) await finish(index);
        return world.calls.map(({ operation }) => operation);
      });
    expect(await callsUnder(100_000_000)).toEqual(await callsUnder(100));
  });

  it("loses no wake-up and keeps its concurrency when many workers finish at once", () =>
    simulate({}, async (world) => {
      const sequences = await create(world, { concurrency: 24 });
      let [running, most] = [0, 0];
      const item = async () => {
        most = Math.max(most, ++running);
        await world.sleep("1s");
        running--;
      };
      await Promise.all(upTo(8).map(() => serve(world, { item }, { concurrency: 4 })));
      await sequences.append("log", upTo(96));
      await reach(world, 96);
      expect(world.runs.map(({ input }) => input).sort((a, b) => a - b)).toEqual(upTo(96));
      expect(most).toBe(24);
      expect(world.logs.filter(({ level }) => level === "ERROR")).toEqual([]);
      await world.sleep("1s");
      expect(remains(world)).toEqual([]);
    }));

  it("counts an item as done only at the end of its chain", () =>
    simulate({}, async (world) => {
      const sequences = await create(world);
      const item = (_, ctx) => ctx.continueWith({ activity: "second" });
      await serve(world, { item, second: (_, ctx) => world.sleep("10s").then(() => [ctx.sequence, ctx.index]) });
      await sequences.advance("log", 1);
      await started(world, 2);
      const { checkpoint, taskIdPrefix } = await stateOf(world);
      expect(checkpoint).toBe(0);
      expect(await world.client().task(`${taskIdPrefix}1`).result()).toEqual(["log", 1]);
      await reach(world, 1);
    }));

  it("reruns nothing that was done when its worker is replaced", () =>
    simulate({}, async (world) => {
      const sequences = await create(world);
      const first = await serveByHand(world);
      await sequences.advance("log", 3);
      await first.finish(2);
      first.worker.kill();
      const second = await serveByHand(world);
      for (const index of [1, 3]) await second.finish(index);
      expect([second.indexes.sort(), (await stateOf(world)).checkpoint]).toEqual([[1, 3], 3]);
    }));

  it("starts nothing once stopped, while running items still move the checkpoint", () =>
    simulate({}, async (world) => {
      const sequences = await create(world, { concurrency: 2 });
      const { indexes, finish } = await serveByHand(world);
      await sequences.advance("log", 3);
      await expect(sequences.stop("log", { timeout: "3s" })).rejects.toMatchObject({ code: "WAIT_TIMEOUT" });
      const stopping = sequences.stop("log", { wait: true });
      for (const index of [1, 2]) await finish(index);
      expect(await stopping).toMatchObject({ stopped: true, checkpoint: 2, running: 0 });
      expect(indexes).toEqual([1, 2]);
      await sequences.start("log");
      await finish(3);
      expect(await stateOf(world)).toMatchObject({ stopped: false, checkpoint: 3 });
    }));
});

describe("appending", () => {
  it("gives concurrent callers dense indexes, and each item its own input", () =>
    simulate({}, async (world) => {
      await create(world, { concurrency: 10 });
      const seen = new Map();
      await serve(world, { item: (input, ctx) => void seen.set(ctx.index, input) }, { concurrency: 10 });
      const inputsOf = (caller) => upTo(3).map((n) => `${caller}.${n}`);
      const answers = await Promise.all(
        upTo(16).map((caller) => world.client().sequences.append("log", inputsOf(caller))),
      );
      await reach(world, 48);
      expect((await stateOf(world)).head).toBe(48);
      for (const [caller, { first, last }] of answers.entries()) {
        expect([first, first + 1, last].map((index) => seen.get(index))).toEqual(inputsOf(caller));
      }
    }));

  it("answers a replay at an expected head as before, even after the items are done, and refuses anything else", () =>
    simulate({}, async (world) => {
      const sequences = await create(world);
      await serve(world, { item: () => {} });
      const append = (inputs) => sequences.append("log", inputs, { expectedHead: 0 });
      const rivals = await Promise.allSettled([append([{ a: 1, b: 2 }]), append([{ a: 1, b: 2 }])]);
      expect(rivals.map(({ value }) => value)).toEqual([1, 2].map(() => ({ first: 1, last: 1 })));
      await reach(world, 1);
      expect(await append([{ b: 2, a: 1 }])).toEqual({ first: 1, last: 1 });
      await expect(append(["other"])).rejects.toMatchObject({ code: "INVALID_STATE", details: { head: 1 } });

      const race = await Promise.allSettled(
        ["x", "y"].map((input) => sequences.append("log", [input], { expectedHead: 1 })),
      );
      expect(race.map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
      await reach(world, 2);
      await world.sleep("1s");
      expect(remains(world)).not.toEqual([]);
      await world.skip("1h");
      await world.until(() => remains(world).length === 0);
      expect(world.runs).toHaveLength(2);
    }));

  it("keeps the inputs of an append whose first write lands again after it is filed, through a long outage", () =>
    simulate({}, async (world) => {
      const sequences = await create(world);
      await sequences.stop("log");
      landLate(world, "SA#");
      await sequences.append("log", ["a"]);
      await world.until(() => attempts(world).length === 1);
      await world.skip("21d");
      await world.until(() => attempts(world).length === 0);
      await serve(world, { item: () => {} });
      await sequences.start("log");
      await reach(world, 1);
      expect(world.runs).toMatchObject([{ input: "a" }]);
    }));

  it("stages again where the function slept until its inputs were given up", () =>
    simulate({}, async (world) => {
      const sequences = await create(world);
      const stop = world.intercept(({ operation, subject }) => {
        if (operation !== "PutItem" || !subject.startsWith("SQ#")) return undefined;
        stop();
        return { stallMs: 5000 };
      });
      const appending = sequences.append("log", ["a"]);
      await world.until(() => remains(world).length === 2);
      // A machine that was suspended: the time of day has moved on, and no timeout has run.
      for (const { actor } of world.invocations) actor.skewMs += HOUR;
      world.conditions.clockSkew = () => HOUR;
      await world.tick("expiry");
      await world.until(() => remains(world).length === 0, { within: "3s" });
      expect(await appending).toEqual({ first: 1, last: 1 });
      await serve(world, { item: () => {} });
      await reach(world, 1);
      expect(world.runs).toMatchObject([{ input: "a" }]);
    }));

  it("carries large and awkward inputs, beside items that have none", () =>
    simulate({}, async (world) => {
      const sequences = await create(world, { concurrency: 4 });
      await serve(world, { item: () => {} });
      const awkward = JSON.parse('{"__proto__": "\\u0000\\uffff\\ud800😀"}');
      const inputs = ['"'.repeat(131_000), awkward, null, ...upTo(9).map((n) => `${n}`.repeat(3000))];
      await sequences.advance("log", 2);
      expect(await sequences.append("log", [])).toEqual({ first: 3, last: 2 });
      await sequences.append("log", inputs);
      await sequences.advance("log", 15);
      await reach(world, 15);
      expect(JSON.stringify(world.runs.map(({ input }) => [input ?? typeof input]))).toBe(
        JSON.stringify([undefined, undefined, ...inputs, undefined].map((input) => [input ?? typeof input])),
      );
    }));

  it("refuses bad input, a missing sequence and a drain, with nothing appended", () =>
    simulate({ config: { queues: [{ name: "q" }] } }, async (world) => {
      const sequences = await create(world);
      await expect(create(world, { concurrency: 0 })).rejects.toThrow("concurrency must be a whole number from 1");
      await expect(create(world, { queue: "qq" })).rejects.toThrow('The nearest declared queue is "q"');
      await expect(sequences.append("log", [1, { n: 2n }])).rejects.toThrow("inputs[1].n is the BigInt 2n");
      await expect(sequences.append("log", upTo(10_001))).rejects.toThrow("0 to 10000 entries");
      const huge = upTo(20).map(() => "x".repeat(250_000));
      await expect(sequences.append("log", huge)).rejects.toMatchObject({ code: "PAYLOAD_TOO_LARGE" });
      await expect(sequences.append("nope", [1])).rejects.toMatchObject({ code: "NOT_FOUND" });

      await sequences.append("log", upTo(5), { expectedHead: 0 });
      await world.client().drain();
      await expect(sequences.append("log", [1])).rejects.toMatchObject({ code: "NOT_ACCEPTING" });
      await expect(sequences.advance("log", 9)).rejects.toMatchObject({ code: "NOT_ACCEPTING" });
      expect(await sequences.append("log", upTo(5), { expectedHead: 0 })).toEqual({ first: 1, last: 5 });
      await serve(world, { item: () => {} });
      await reach(world, 5);
      expect(await stateOf(world)).toMatchObject({ head: 5 });
    }));
});

describe("a blocked item", () => {
  const config = { retention: "1m", failedRetention: "1m" };
  const gauge = async (world) => {
    await world.tick("expiry");
    return world.metrics.findLast(({ name }) => name === "BlockedSequences").value;
  };

  it("holds the checkpoint and its place, is announced once for each failure, and waits for a retry", () =>
    simulate({}, async (world) => {
      const sequences = await create(world, { concurrency: 2 });
      const { indexes, finish, fail } = await serveByHand(world);
      await sequences.advance("log", 4);
      await fail(1);
      await finish(2);
      expect(indexes).toEqual([1, 2, 3]);
      expect(await stateOf(world)).toMatchObject({ checkpoint: 0, blockedAt: 1, running: 1 });
      expect(blockings(world)).toMatchObject([{ sequence: "log", index: 1, code: "REJECTED", checkpoint: 0 }]);
      expect(await gauge(world)).toBe(1);
      await expect(sequences.retry("log", 2)).rejects.toThrow("is done");
      await expect(sequences.skip("log", 3)).rejects.toThrow("is running");
      await expect(sequences.skip("log", 4)).rejects.toThrow("has not started");

      await sequences.retry("log", 1);
      expect(await stateOf(world)).not.toHaveProperty("blockedAt");
      await fail(1);
      expect(blockings(world)).toHaveLength(2);
      await world.client().task(blockings(world)[1].taskId).retry();
      expect(await gauge(world)).toBe(0);
      await finish(1);
      expect(await stateOf(world)).toMatchObject({ checkpoint: 2, blocked: [] });
    }));

  it("can be retried after the start of its chain has passed its retention", () =>
    simulate({ config }, async (world) => {
      const sequences = await create(world);
      const item = (_, ctx) => ctx.continueWith({ activity: "second" });
      await serve(world, { item, second: (_, ctx) => (ctx.run === 1 ? ctx.reject("bad") : "ok") });
      await sequences.advance("log", 1);
      await world.sleep("5m");
      await sequences.retry("log", 1);
      await reach(world, 1);
      expect(world.runs.map(({ activity }) => activity)).toEqual(["item", "second", "second"]);
    }));

  it("that was skipped is shown so, and cannot be retried, alone or with others", () =>
    simulate({ config }, async (world) => {
      const sequences = await create(world);
      await serve(world, { item: (_input, ctx) => (ctx.index === 1 ? ctx.reject("no") : undefined) });
      await sequences.advance("log", 2);
      const { blocked } = await world.until(async () => (await stateOf(world)).blockedAt && stateOf(world));
      await sequences.skip("log", 1);
      await reach(world, 2);
      const client = world.client();
      const task = client.task(blocked[0].taskId);
      expect(await task.describe()).toMatchObject({ state: "failed", skipped: true });
      await expect(task.retry()).rejects.toThrow("has skipped it");
      expect(await client.tasks.retry()).toEqual({ retried: 0, skipped: 1 });
      expect(world.runs).toHaveLength(2);
    }));

  it.each(["skip", "delete"])("that was cancelled keeps its task until %s", (method) =>
    simulate({ config }, async (world) => {
      const sequences = await create(world);
      await sequences.advance("log", 1);
      const task = world.client().task(`${(await stateOf(world)).taskIdPrefix}1`);
      await task.cancel();
      await world.sleep("3m");
      expect(await task.describe()).toMatchObject({ state: "cancelled" });
      expect(blockings(world)).toMatchObject([{ index: 1, code: "CANCELLED" }]);

      await (method === "skip" ? sequences.skip("log", 1) : sequences.delete("log"));
      expect((await collect(sequences.list())).map(({ checkpoint }) => checkpoint)).toEqual(
        method === "skip" ? [1] : [],
      );
      await world.sleep("2m");
      await expect(task.describe()).rejects.toMatchObject({ code: "NOT_FOUND" });
    }),
  );
});

describe("a sequence's life", () => {
  it("keeps its checkpoint when it is created again, and takes the new settings", () =>
    simulate({}, async (world) => {
      const { indexes, finish } = await serveByHand(world);
      await (await create(world, { concurrency: 1, startAfter: 10 })).advance("log", 20);
      await finish(11);
      await create(world, { concurrency: 3, startAfter: 0 });
      await world.sleep("1s");
      expect(await stateOf(world)).toMatchObject({ checkpoint: 11, head: 20, startAfter: 10, running: 3 });
      expect(indexes).toEqual([11, 12, 13, 14]);
    }));

  it("starts afresh after a delete, whatever the old items go on to do", () =>
    simulate({ config: { failedRetention: "1m" } }, async (world) => {
      const sequences = await create(world);
      const { finish, fail } = await serveByHand(world);
      await sequences.append(
        "log",
        upTo(300).map(() => "x".repeat(5000)),
      );
      const old = await stateOf(world);
      await started(world, 3);
      await sequences.delete("log");
      expect(remains(world)).toEqual([]);

      await create(world, { activity: "echo" });
      await world.client().queues.pause("q");
      await sequences.append("log", ["new", "newer"]);
      await finish(1);
      await fail(2);
      expect(await stateOf(world)).toMatchObject({ head: 2, checkpoint: 0, running: 2, blocked: [] });
      await world.client().queues.resume("q");
      await reach(world, 2);
      expect(world.runs.slice(3).map(({ input }) => input)).toEqual(["new", "newer"]);
      await world.sleep("2m");
      await expect(world.client().task(`${old.taskIdPrefix}2`).describe()).rejects.toMatchObject({ code: "NOT_FOUND" });
    }));

  it("is listed with the others of its namespace, and no more", () =>
    simulate({}, async (world) => {
      const names = upTo(60).map((n) => `#${String(n).padStart(2, "0")}\\`);
      await Promise.all(names.map((name) => create(world, { name })));
      const sequences = await create(world, { namespace: "default#" });
      expect((await collect(sequences.list())).map(({ name }) => name)).toEqual(names);
      expect(await collect(sequences.list({ namespace: "default#" }))).toMatchObject([{ name: "log" }]);
    }));
});
