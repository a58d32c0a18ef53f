import { describe, expect, it } from "vitest";
import { upTo } from "../../shared/protocol/collections.ts";
import { expectTask, job, reaches, serve, started } from "../support/stage.ts";
import { simulate, type World } from "../support/world/index.ts";
import { failure, isOp, sent } from "./sdk/stage.ts";

/** Reads a stream to its end. A restarted chunk is shown in a list of its own, and an error as its code. */
async function read(task, options = {}) {
  const seen = [];
  try {
    for await (const { value, restarted } of task.stream(options)) seen.push(restarted ? [value] : value);
  } catch (error) {
    seen.push(error.code);
  }
  return seen;
}

/** Emits the numbers below `count`, so far apart. */
const counting =
  (world: World) =>
  async ({ count, gapMs = 0 }, ctx) => {
    for (const value of upTo(count)) {
      await ctx.emit(value);
      if (gapMs > 0) await world.sleep(gapMs);
    }
  };

async function begin(world: World, talk, input = {}, options = {}) {
  const worker = await serve(world, { talk }, { concurrency: 3 });
  return Object.assign(await world.client().submit(job({ activity: "talk", input, ...options })), { worker });
}

const streamItems = (world: World) => world.table.items().filter(({ pk }) => pk.startsWith("ST#"));

describe("a stream", () => {
  it("gives a live reader and a late one every chunk in order, from shared requests", () =>
    simulate({}, async (world) => {
      const task = await begin(world, counting(world), { count: 200, gapMs: 20 });
      expect(await read(task)).toEqual(upTo(200));
      expect(await read(task)).toEqual(upTo(200));
      expect(sent(world, "emit").length).toBeLessThan(45);
      await expectTask(task, { state: "completed", streamed: true });
    }));

  it("gives nothing more once its reader's signal is aborted", () =>
    simulate({}, async (world) => {
      const task = await begin(world, counting(world), { count: 5 });
      await task.result();
      const leaving = new AbortController();
      const chunks = task.stream({ signal: leaving.signal });
      expect(await chunks.next()).toMatchObject({ value: { value: 0 } });
      leaving.abort(new Error("enough"));
      await expect(chunks.next()).rejects.toThrow("enough");
    }));

  it("reaches a waiting reader at once after a long silence", () =>
    simulate({}, async (world) => {
      const talk = async (_input, ctx) => {
        for (const _ of upTo(3)) await world.sleep("20s").then(() => ctx.emit(world.now));
      };
      const delays = [];
      for await (const { value } of (await begin(world, talk)).stream()) delays.push(world.now - value);
      expect(delays.map((ms) => ms < 150)).toEqual([true, true, true]);
    }));

  it("goes on from any cursor", () =>
    simulate({}, async (world) => {
      const task = await begin(world, counting(world), { count: 12, gapMs: 30 });
      const cursors = [];
      for await (const { cursor } of task.stream()) cursors.push(cursor);
      for (const [index, after] of cursors.entries())
        expect(await read(task, { after })).toEqual(upTo(12).slice(index + 1));
      expect(await read(task, { after: "99-0" })).toEqual(["INVALID_REQUEST"]);
      expect(await read(task, { after: "next" })).toEqual(["INVALID_REQUEST"]);
    }));

  it("is empty for a task that emits nothing, and refused for one that does not exist", () =>
    simulate({}, async (world) => {
      expect(await read(await begin(world, () => "quiet"))).toEqual([]);
      expect(await read(world.client().task("none"))).toEqual(["NOT_FOUND"]);
      expect(streamItems(world)).toEqual([]);
    }));

  it("carries any payload, as it was when it was emitted", () =>
    simulate({}, async (world) => {
      const odd = ["", 0, false, null, "\uffff\ud83d\ude00\n", { a: [1] }];
      const talk = (_input, ctx) => {
        const changing = { n: 1 };
        for (const value of [...odd, undefined, changing]) void ctx.emit(value);
        changing.n = 2;
      };
      expect(await read(await begin(world, talk))).toEqual([...odd, null, { n: 1 }]);
    }));

  it("has none missing and none twice through lost replies, short pages and an outage", () =>
    simulate({}, async (world) => {
      const dice = world.dice("faults");
      world.intercept((call) => {
        if (call.operation === "Query") return "partial";
        return (isOp(call, "emit") || isOp(call, "stream")) && dice.chance(0.3) ? "loseReply" : undefined;
      });
      const task = await begin(world, counting(world), { count: 100, gapMs: 50 });
      const reading = read(task);
      await world.sleep("2s");
      const end = world.outage("dynamodb");
      await world.sleep("2m");
      end();
      expect(await reading).toEqual(upTo(100));
      expect(world.runs).toHaveLength(1);
    }));

  it("follows its job through a continuation and a join, and a child has its own", () =>
    simulate({}, async (world) => {
      const talk = async (name, ctx) => {
        await ctx.emit(name);
        await world.sleep("3s");
        const step = (input) => ({ activity: "talk", input });
        if (name === "first") return ctx.continueWith(step("parent"));
        return name === "parent" ? ctx.fork([step("child")], { join: step("join") }) : name;
      };
      const task = await begin(world, talk, "first");
      expect(await read(task)).toEqual(["first", "parent", "join"]);
      const childId = world.runs.find(({ input }) => input === "child").taskId;
      expect(await read(world.client().task(childId))).toEqual(["child"]);
    }));

  it("ends with its job's error, after the last chunk", () =>
    simulate({}, async (world) => {
      const talk = (ending, ctx) =>
        ctx.emit("last").then(() => (ending === "reject" ? ctx.reject("no") : ctx.suspend()));
      expect(await read(await begin(world, talk, "reject"))).toEqual(["last", "REJECTED"]);
      const task = await world.client().submit(job({ activity: "talk", input: "wait" }));
      const reading = read(task);
      await reaches(world, task, "suspended");
      await task.cancel();
      expect(await reading).toEqual(["last", "CANCELLED"]);
    }));

  it("gives up at a timeout or a signal, which never looks like the end", () =>
    simulate({}, async (world) => {
      const task = await begin(world, (_input, ctx) => ctx.emit(1).then(() => ctx.suspend()));
      expect(await read(task, { timeout: "30s" })).toEqual([1, "WAIT_TIMEOUT"]);
      const client = world.client();
      const reading = read(client.task(task.id));
      await world.sleep("5s");
      await client.close();
      expect(await reading).toEqual([1, "INVALID_STATE"]);
    }));

  it("is kept for as long as its task, and then removed", () =>
    simulate({ config: { retention: "1h", workerLease: "10m" } }, async (world) => {
      const talk = (again, ctx) =>
        ctx.emit(again).then(() => again && ctx.continueWith({ activity: "talk", input: false, delay: "2h" }));
      const task = await begin(world, talk, true);
      await started(world);
      await world.sleep("1s");
      for (const _ of upTo(15)) await world.skip("10m").then(() => world.sleep("70s"));
      await expectTask(task, { state: "completed" });
      expect(await read(task)).toEqual([true, false]);
      await world.skip("2h");
      await world.until(() => streamItems(world).length === 0);
    }));
});

describe("a chunk is marked as restarted", () => {
  it("after a run that threw, and not after one that slept", () =>
    simulate({}, async (world) => {
      const talk = async (_input, ctx) => {
        await ctx.emit(`${ctx.run}a`);
        await ctx.emit(`${ctx.run}b`);
        if (ctx.run === 1) throw new Error("no");
        return ctx.run === 2 ? ctx.sleep("1s") : undefined;
      };
      expect(await read(await begin(world, talk))).toEqual(["1a", "1b", ["2a"], "2b", "3a", "3b"]);
    }));

  it.for(["stop", "kill"])("after its worker was made to %s", (ending) =>
    simulate({}, async (world) => {
      const talk = (_input, ctx) =>
        ctx.emit(ctx.run).then(() => (ctx.run === 1 ? world.sleep("1h", ctx.signal) : undefined));
      const task = await begin(world, talk);
      await world.sleep("1s");
      await task.worker[ending]({ grace: 0 });
      await serve(world, { talk });
      expect(await read(task)).toEqual([1, [2]]);
    }),
  );

  it("and the run that was lost can add nothing, even by a write that was under way", () =>
    simulate({}, async (world) => {
      const talk = async (_input, ctx) => {
        await ctx.emit(`${ctx.run}a`);
        await world.sleep("1s");
        await ctx.emit(`${ctx.run}b`);
        await world.sleep(ctx.run === 1 ? "1m" : 0, ctx.signal);
      };
      world.intercept(({ body }) => (body.includes("1b") && body.includes("ST#") ? { stallMs: 20_000 } : undefined));
      const task = await begin(world, talk, {}, { timeout: "3s" });
      await task.result();
      await world.sleep("1m");
      expect(await read(task)).toEqual(["1a", ["2a"], "2b"]);
    }));
});

describe("emit", () => {
  const megabyte = upTo(5).map(() => "x".repeat(209_000));

  it("does not wait for the network until its buffer is full, and is not timed out for silence then", () =>
    simulate({}, async (world) => {
      let emitted = 0;
      const talk = async (_input, ctx) => {
        for (const chunk of [...megabyte, ...megabyte]) await ctx.emit(chunk).then(() => emitted++);
      };
      const stop = world.intercept((call) => (call.role === "worker" && isOp(call, "emit") ? "fail" : undefined));
      const task = await begin(world, talk, {}, { progressTimeout: "5s" });
      await world.sleep("40s");
      expect(emitted).toBe(5);
      stop();
      expect(await read(task)).toEqual([...megabyte, ...megabyte]);
      expect(world.runs).toHaveLength(1);
    }));

  it("hands a finished task back where its worker stops before the chunks are stored", () =>
    simulate({}, async (world) => {
      const talk = (_input, ctx) => ctx.emit(ctx.run);
      const stop = world.intercept((call) => (isOp(call, "emit") ? "fail" : undefined));
      const task = await begin(world, talk);
      await world.sleep("1s");
      await task.worker.stop({ grace: "1s" });
      stop();
      await serve(world, { talk });
      expect(await read(task)).toEqual([2]);
    }));

  it.for([
    ["is no JSON", () => 1n, "INVALID_REQUEST", "BigInt"],
    ["is too large", () => "x".repeat(300_000), "PAYLOAD_TOO_LARGE", "the limit is 262144"],
  ])("fails its task once for a chunk that %s, even unawaited", ([, make, code, words]) =>
    simulate({}, async (world) => {
      const task = await begin(world, (_input, ctx) => void [1, make(), 3].map((value) => ctx.emit(value)));
      expect(await read(task)).toEqual([1, code]);
      expect((await failure(task.result())).message).toContain(words);
      expect(world.runs).toHaveLength(1);
    }),
  );

  it("fails its task once where the stream is full", () =>
    simulate({}, async (world) => {
      const talk = (_input, ctx) => ctx.emit(ctx.run).then(() => (ctx.run === 1 ? ctx.suspend() : undefined));
      const task = await begin(world, talk);
      await reaches(world, task, "suspended");
      const item = world.table.dump().find(({ pk }) => pk.S === `T#default#${task.id}`);
      const doc = JSON.parse(item.doc.S);
      world.table.load([
        { ...item, doc: { S: JSON.stringify({ ...doc, stream: { ...doc.stream, bytes: 2 ** 26 } }) } },
      ]);
      await task.resume();
      expect(await read(task)).toEqual([1, "PAYLOAD_TOO_LARGE"]);
      expect((await failure(task.result())).message).toContain("64 MiB");
    }));
});
