import { describe, expect, it } from "vitest";
import { expectTask, job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { failure, isOp, never, sent } from "./stage.ts";

describe("result", () => {
  it("gives up with WAIT_TIMEOUT, or at a signal, and leaves the task alone", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job());
      const error = await failure(task.result({ timeout: "5s" }));
      expect(error).toMatchObject({ code: "WAIT_TIMEOUT", details: { id: task.id, state: "parked" } });

      const controller = new AbortController();
      const waiting = task.result({ signal: controller.signal });
      controller.abort("enough");
      await expect(waiting).rejects.toBe("enough");

      await serve(world);
      expect(await task.result()).toEqual({ n: 1 });
      expect(await task.result({ timeout: 0 })).toEqual({ n: 1 });
    }));

  it("fails for an unknown id without troubling the others", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world);
      const task = await client.submit(job());
      const [error, ...results] = await Promise.all([
        failure(client.task("no").result()),
        task.result(),
        task.result(),
      ]);
      expect(error.code).toBe("NOT_FOUND");
      expect(results).toEqual([{ n: 1 }, { n: 1 }]);
    }));

  it("waits through an outage, and names it if time runs out first", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job());
      const waiting = task.result();
      const end = world.outage("lambda");
      const error = await failure(task.result({ timeout: "2m" }));
      expect(error).toMatchObject({ code: "WAIT_TIMEOUT", cause: { code: "UNAVAILABLE" } });
      end();
      await serve(world);
      expect(await waiting).toEqual({ n: 1 });
    }));

  it("polls for many waiters in one loop, and not at all once they are served", () =>
    simulate({}, async (world) => {
      await serve(world, {}, { concurrency: 8 });
      const answers = await world.client().submitMany(Array.from({ length: 250 }, (_, input) => job({ input })));
      const results = await Promise.all(answers.map(({ task }) => task.result()));
      expect(results).toEqual(answers.map((_, n) => n));
      await world.sleep("10s");
      const reads = world.calls.filter((call) => isOp(call, "results"));
      expect(reads.slice(1).every((read, n) => read.sentAt >= reads[n].answeredAt)).toBe(true);
      expect(reads.at(-1).sentAt).toBeLessThan(world.now - 10_000);
    }));

  it("ends with INVALID_STATE when the client is closed", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const task = await client.submit(job());
      const waiting = failure(task.result());
      await client.close();
      expect((await waiting).code).toBe("INVALID_STATE");
      expect((await failure(client.submit(job()))).message).toBe("The client is closed.");
    }));
});

describe("call and query", () => {
  it("give the answer, and do not retry a throw", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world, { bad: () => Promise.reject(new Error("no")) });
      expect(await client.call(job())).toEqual({ n: 1 });
      expect(await client.query(job())).toEqual({ n: 1 });
      expect((await failure(client.call(job({ activity: "bad" })))).code).toBe("ACTIVITY_FAILED");
      expect(world.runs).toHaveLength(3);
    }));

  it("say why nobody answered: a call at its deadline, and a query just before", () =>
    simulate({}, async (world) => {
      const timed = async (request) => {
        const began = world.now;
        return { error: await failure(request), ms: world.now - began };
      };
      const call = await timed(world.client().call(job()));
      expect(call.error.details.reason).toBe("NO_LIVE_POLLERS");
      expect(call.ms - 30_000).toSatisfy((late) => late >= 0 && late < 500);

      const query = await timed(world.client().query(job({ timeout: "5s" })));
      expect(query.error).toMatchObject({ code: "NO_RECENT_POLLER", details: { census: { workersInPool: 0 } } });
      expect(query.ms).toSatisfy((ms) => ms > 4500 && ms < 5000);
    }));

  it("abort the handler at the deadline", () =>
    simulate({}, async (world) => {
      let signal: AbortSignal;
      await serve(world, {
        slow(_, ctx) {
          signal = ctx.signal;
          return never();
        },
      });
      expect((await failure(world.client().call(job({ activity: "slow", timeout: "2s" })))).code).toBe("TIMED_OUT");
      await world.until(() => signal.aborted, { within: "1s" });
      expect(signal.reason.code).toBe("TIMED_OUT");
    }));

  it("never start after the deadline, however late the delivery", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world);
      world.conditions.deliveries = (_, body) => (body.includes("call:") ? [1500] : [0]);
      await failure(client.call(job({ timeout: "1s" })));
      const next = await client.submit(job());
      await next.result();
      expect(world.runs.map(({ taskId }) => taskId)).toEqual([next.id]);
    }));

  it("ask only for the time that is left when the request has to be repeated", () =>
    simulate({}, async (world) => {
      await serve(world);
      world.intercept((call) => (isOp(call, "request") && sent(world, "request").length < 3 ? "throttle" : undefined));
      await world.client().call(job({ timeout: "10s" }));
      const [first, , last] = world.calls.filter((call) => isOp(call, "request"));
      expect(last.request.args).toEqual({ ...first.request.args, timeout: 10_000 - (last.sentAt - first.sentAt) });
    }));

  it("time out by themselves when the control plane goes away", () =>
    simulate({}, async (world) => {
      await serve(world);
      const calling = failure(world.client().call(job({ activity: "hold", timeout: "5s" })));
      await started(world);
      await world.sleep("1s");
      world.outage("lambda");
      expect(await calling).toMatchObject({ code: "TIMED_OUT", cause: { code: "UNAVAILABLE" } });
    }));
});

describe("an operator", () => {
  it("pauses a queue, limits its rate, and lifts both", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world, {}, { concurrency: 5 });
      await client.queues.pause("q");
      await client.queues.setRateLimit("q", { perSecond: 2 });
      const tasks = (await client.submitMany(Array(5).fill(job()))).map(({ task }) => task);
      await expectTask(tasks[0], { state: "parked", reason: "QUEUE_PAUSED" });
      await client.queues.resume("q");
      await Promise.all(tasks.map((task) => task.result()));
      expect(world.runs[4].startedAt - world.runs[0].startedAt).toBeGreaterThan(1900);
      await client.queues.setRateLimit("q", null);
      expect(await client.queues.describe("q")).toMatchObject({ paused: false, rateLimit: null });
    }));

  it("pings the function of each role", () =>
    simulate({}, async (world) => {
      for (const role of ["producer", "worker", "operator"]) await world.client().ping(role);
      const pinged = world.calls.filter((call) => isOp(call, "ping")).map((call) => call.functionName);
      expect(pinged).toEqual(["taskberth-submit", "taskberth-census", "taskberth-admin"]);
    }));
});
