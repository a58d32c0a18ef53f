import { describe, expect, it } from "vitest";
import { upTo } from "../../shared/protocol/collections.ts";
import { job, serve, started } from "../support/stage.ts";
import { Refusal } from "../support/world/call.ts";
import { simulate, type World } from "../support/world/index.ts";
import { failure, isOp } from "./sdk/stage.ts";

/** With AWS's typical latencies, news takes less than this from a handler's end to its caller. */
const AT_ONCE_MS = 80;

const activitiesIn = (world: World) => ({
  work: (ms) => world.sleep(ms).then(() => ms),
  fail: (ms, ctx) => world.sleep(ms).then(() => (ctx.run === 1 ? ctx.reject("first run") : "second run")),
  large: (size) => world.sleep("5s").then(() => "x".repeat(size)),
  chain: (ms, ctx) => world.sleep(ms).then(() => ctx.continueWith({ activity: "fork", input: ms })),
  fork: (ms, ctx) => ctx.fork([{ activity: "work", input: ms }], { join: { activity: "work", input: ms } }),
  talk: async (ms, ctx) => {
    for (const step of upTo(3)) await world.sleep(ms).then(() => ctx.progress(step));
    await world.sleep(ms);
  },
});

function staged(body, options = {}) {
  return simulate(options, async (world) => {
    await serve(world, activitiesIn(world), { concurrency: 30 });
    const client = world.client({ role: "producer" });
    const submit = (activity, input) => client.submit(job({ activity, input }));
    await body({ world, client, submit });
  });
}

/** How long after the last handler's end something was settled. */
async function lateness(world: World, waiting: Promise<unknown>): Promise<number> {
  await waiting;
  return world.now - Math.max(...world.runs.map(({ endedAt = 0 }) => endedAt));
}

const readsSince = (world: World, time: number) =>
  world.calls.filter(
    (call) => call.sentAt >= time && ["results", "subscribe", "describe"].some((op) => isOp(call, op)),
  );

const isReplyQueue = (name: string) => name.includes("_reply_");

function refuseReplyQueues(world: World, refusal: Refusal): void {
  const serveSqs = world.sqs.serve.bind(world.sqs);
  world.sqs.serve = (call, answer) => {
    if (call.role === "producer") throw refusal;
    serveSqs(call, answer);
  };
}

describe("a result is pushed", () => {
  it.for(["result", "call", "query"])("for %s, which then polls about every 15 s", (method) =>
    staged(async ({ world, client, submit }) => {
      const began = world.now;
      const request = job({ activity: "work", input: 50_000, timeout: "2m" });
      const waiting = method === "result" ? (await submit("work", 50_000)).result() : client[method](request);
      expect(await lateness(world, waiting)).toBeLessThan(AT_ONCE_MS);
      expect(await waiting).toBe(50_000);
      expect(readsSince(world, began + 2000)).toHaveLength(3);
    }),
  );

  it("to several waiters, in one process and in others", () =>
    staged(async ({ world, submit }) => {
      const task = await submit("work", 10_000);
      const others = upTo(3).map(() => world.client().task(task.id));
      const waits = [task, task, task, ...others].map((one, index) =>
        world.sleep(index * 900).then(() => one.result()),
      );
      expect(await lateness(world, Promise.all(waits))).toBeLessThan(AT_ONCE_MS);
    }));

  it("to each waiter as an object of its own", () =>
    staged(async ({ submit }) => {
      const task = await submit("echo", { list: [1] });
      const [first, second] = await Promise.all([task.result(), task.result()]);
      first.list.push(2);
      expect(second).toEqual({ list: [1] });
    }));

  it("to the first waiter while others come faster than the task can be read", () =>
    staged(async ({ world, submit }) => {
      const task = await submit("work", 10);
      await task.result();
      const waits = upTo(400).map((index) => world.sleep(index * 5).then(() => task.result()));
      const began = world.now;
      await waits[0];
      expect(world.now - began).toBeLessThan(AT_ONCE_MS);
      expect(new Set(await Promise.all(waits))).toEqual(new Set([10]));
    }));

  it("at the end of a job that continues and forks", () =>
    staged(async ({ world, submit }) => {
      const waiting = (await submit("chain", 4000)).result();
      expect(await lateness(world, waiting)).toBeLessThan(AT_ONCE_MS);
      expect([await waiting, world.runs.length]).toEqual([4000, 4]);
    }));

  it("when the task fails or is cancelled", () =>
    staged(async ({ world, submit }) => {
      const failing = failure((await submit("fail", 5000)).result());
      expect(await lateness(world, failing)).toBeLessThan(AT_ONCE_MS);
      expect((await failing).code).toBe("REJECTED");

      const task = await submit("hold");
      const cancelled = failure(task.result({ timeout: "5s" })).then((error) => [error.code, world.now]);
      await world.sleep("1s");
      await world.client().task(task.id).cancel();
      const cancelledAt = world.now;
      expect(await cancelled).toEqual(["CANCELLED", expect.toSatisfy((at) => at <= cancelledAt + AT_ONCE_MS)]);
    }));

  it.for([5000, 200_000])("when it is %i bytes long", (size) =>
    staged(async ({ world, submit }) => {
      const waiting = (await submit("large", size)).result();
      expect(await lateness(world, waiting)).toBeLessThan(2 * AT_ONCE_MS);
      expect(await waiting).toHaveLength(size);
    }),
  );

  it("after a wait that ended by a read has abandoned its poll", () =>
    staged(async ({ world, submit }) => {
      await failure((await submit("hold")).result({ timeout: "3s" }));
      expect(await lateness(world, (await submit("work", 2000)).result())).toBeLessThan(AT_ONCE_MS);
    }));

  it("through a wait that outlasts several leases of its queue", () =>
    staged(
      async ({ world, submit }) => {
        const waiting = (await submit("work", 32 * 60_000)).result();
        expect(await lateness(world, waiting)).toBeLessThan(AT_ONCE_MS);
        expect(
          world.calls.filter((call) => isOp(call, "listen")).map(({ request }) => request.args.listener),
        ).toSatisfy((ids) => new Set(ids).size === 1);
      },
      { config: { workerLease: "10m" } },
    ));

  it("on a new queue when the old one has gone", () =>
    staged(async ({ world, submit }) => {
      const waiting = (await submit("work", 60_000)).result();
      await world.sleep("5s");
      world.sqs.delete(world.replyQueues[0].name);
      expect(await lateness(world, waiting)).toBeLessThan(AT_ONCE_MS);
    }));
});

describe("news that goes astray costs only time", () => {
  it("when it is lost, however short the retention", () =>
    staged(
      async ({ world, submit }) => {
        const waiting = (await submit("work", 5000)).result();
        await world.sleep("3s");
        world.conditions.deliveries = (queue) => (isReplyQueue(queue) ? [] : [0]);
        expect(await lateness(world, waiting)).toSatisfy((ms) => ms > 1000 && ms < 15_000);
        expect(await waiting).toBe(5000);
      },
      { config: { retention: "1s" } },
    ));

  it("when a failure's news comes again after the task was retried", () =>
    staged(async ({ world, submit }) => {
      world.conditions.deliveries = (queue) => (isReplyQueue(queue) ? [0, 2000] : [0]);
      const task = await submit("fail", 5000);
      await failure(task.result());
      await task.retry();
      expect(await task.result()).toBe("second run");
    }));

  it("when it is late, and a second wait began after a retry", () =>
    staged(async ({ world, submit }) => {
      const task = await submit("fail", 5000);
      const first = task.result().catch(({ code }) => code);
      await world.sleep("3s");
      world.conditions.deliveries = (queue) => (isReplyQueue(queue) ? [2000] : [0]);
      await world.sleep("2500ms");
      await task.retry();
      expect(await task.result()).toBe("second run");
      expect(["REJECTED", "second run"]).toContain(await first);
    }));

  it("when its client is frozen, and for longer than its queue lasts", () =>
    staged(async ({ world, submit }) => {
      const waiting = (await submit("work", 5000)).result();
      await world.sleep("3s");
      const { actor } = world.calls.find(({ role }) => role === "producer");
      actor.freeze();
      await world.sleep("10s");
      await world.skip("30m");
      await world.tick("expiry");
      expect(world.replyQueues).toEqual([]);
      actor.thaw();
      expect(await waiting).toBe(5000);
      await world.sleep("2m");
      expect(await lateness(world, (await submit("work", 5000)).result())).toBeLessThan(AT_ONCE_MS);
    }));

  it("when more clients wait for one task than it can record", () =>
    staged(async ({ world, submit }) => {
      const { id } = await submit("work", 5000);
      const waits = upTo(20).map(() => world.client().task(id).result());
      expect(await lateness(world, Promise.all(waits))).toBeLessThan(15_000);
    }));
});

describe("a client", () => {
  it.for([
    ["whose policy allows no SQS", new Refusal("AccessDenied", "Denied.", 403)],
    ["that cannot reach SQS", new Refusal("InternalError", "Down.", 500)],
  ])("%s polls once a second", ([, refusal]) =>
    staged(async ({ world, submit }) => {
      refuseReplyQueues(world, refusal);
      const waits = await Promise.all(
        [3000, 20_000, 40_000].map(async (ms) => {
          const task = await submit("work", ms);
          await task.result();
          return world.now - world.runs.find(({ taskId }) => taskId === task.id).endedAt;
        }),
      );
      expect(Math.max(...waits)).toBeLessThan(1100);
    }),
  );

  it("makes no queue for a task that has ended, and no call once it waits for nothing", () =>
    staged(async ({ world, submit }) => {
      const ended = await submit("work", 0);
      await world.sleep("1s");
      await ended.result();
      expect(world.replyQueues).toEqual([]);

      await (await submit("work", 5000)).result();
      await world.sleep("1s");
      const quietFrom = world.now;
      await world.sleep("1m");
      expect(world.calls.filter(({ role, sentAt }) => role === "producer" && sentAt >= quietFrom)).toEqual([]);
    }));

  it("that dies leaves no queue behind, and its tasks end as usual", () =>
    staged(
      async ({ world, submit }) => {
        const task = await submit("hold");
        void task.result();
        await world.until(() => world.replyQueues.length === 1 && world.calls.some((call) => isOp(call, "subscribe")));
        await world.sleep("1s");
        world.calls.find(({ role }) => role === "producer").actor.kill();
        await world.until(() => world.replyQueues.length === 0, { within: "27m" });
        expect(await world.client().task(task.id).cancel()).toEqual({ state: "cancelled" });
        expect(world.logs.filter(({ level }) => level === "ERROR")).toEqual([]);
      },
      { config: { workerLease: "10m" } },
    ));

  it("still gets its answer while the table takes no writes from waiters", () =>
    staged(async ({ world, submit }) => {
      const task = await submit("work", 20_000);
      world.intercept(({ role, operation }) => (role === "submit" && operation === "PutItem" ? "throttle" : undefined));
      expect(await task.result()).toBe(20_000);
    }));
});

it("watch is told of each change at once, and reads little in between", () =>
  staged(async ({ world, submit }) => {
    const task = await submit("talk", 10_000);
    const began = world.now;
    const seen = [];
    for await (const { state, progress } of task.watch())
      seen.push([state, progress, (world.now - began) % 10_000 < 300]);
    expect(seen).toEqual([
      ["running", undefined, true],
      ...upTo(3).map((step) => ["running", step, true]),
      ["completed", 2, true],
    ]);
    expect(readsSince(world, began + 2000).length).toBeLessThan(10);
  }));

describe("a call", () => {
  it("counts towards its group's cap beside tasks, and gives its handler its tags", () =>
    simulate({}, async (world) => {
      await serve(world, { ...activitiesIn(world), tags: (_input, ctx) => ctx.tags }, { concurrency: 5 });
      const client = world.client();
      const group = { key: "tenant", concurrency: 1 };
      await client.submit(job({ activity: "work", input: 5000, group }));
      await started(world);
      const tags = { tenant: "a" };
      expect(await client.call(job({ activity: "tags", group, tags }))).toEqual(tags);
      expect(world.runs[1].startedAt).toBeGreaterThan(world.runs[0].endedAt);
    }));

  it("says that its group was full when its time runs out, and a query takes no group", () =>
    simulate({}, async (world) => {
      await serve(world, {}, { concurrency: 5 });
      const client = world.client();
      const group = { key: "tenant", concurrency: 1 };
      await client.submit(job({ activity: "hold", group }));
      const late = await failure(client.call(job({ group, timeout: "5s" })));
      expect(late).toMatchObject({ code: "WORKER_UNAVAILABLE", details: { reason: "GROUP_AT_LIMIT" } });
      expect(await failure(client.query(job({ group })))).toMatchObject({
        code: "INVALID_REQUEST",
        details: { field: "group" },
      });
    }));
});
