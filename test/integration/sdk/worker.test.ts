import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure, heard, isOp, never, sent, slotsInUse } from "./stage.ts";

describe("a worker", () => {
  it("takes from the first of its queues that has work", () =>
    simulate({}, async (world) => {
      const queues = ["bulk", "bulk", "urgent", "urgent"];
      await world.client().submitMany(queues.map((queue) => job({ queue, input: queue })));
      await serve(world, {}, { queues: ["urgent", "bulk"] });
      await started(world, 4);
      expect(world.runs.map(({ input }) => input)).toEqual(queues.toReversed());
    }));

  it("tells listeners and its logger what happens, and survives one that throws", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ activity: "it" }));
      await world.sleep("5s");
      const activities = {
        async it(_, ctx) {
          ctx.log.info("Rendering.", { frame: 1 });
          await world.sleep("2s");
        },
      };
      const worker = world.newWorker({ queues: ["q"], activities });
      const events = ["registered", "started", "outcome", "heartbeat"].map((name) => heard(worker, name));
      worker.on("started", () => JSON.parse("{"));
      await worker.start();
      await task.result();
      const about = { taskId: task.id, activity: "it", queueMs: expect.toSatisfy((ms) => ms > 5000 && ms < 7000) };
      expect(events).toMatchObject([
        [{ id: worker.id }],
        [about],
        [{ ...about, type: "completed", runMs: 2000 }],
        [{ id: worker.id, cordoned: false }],
      ]);
      expect(world.workerLogs).toMatchObject([
        { level: "ERROR", message: 'A listener for "started" threw.' },
        { level: "INFO", message: "Rendering.", frame: 1, taskId: task.id },
      ]);
    }));

  it("heartbeats three times a lease when idle, and on its reports when busy", () =>
    simulate({}, async (world) => {
      await serve(world, { again: (_, ctx) => world.sleep("2s").then(() => ctx.sleep(0)) });
      await world.sleep("95s");
      expect(sent(world, "report")).toHaveLength(10);

      await world.client().submit(job({ activity: "again" }));
      await world.sleep("10s");
      const before = sent(world, "report").length;
      await world.sleep("30s");
      const beats = sent(world, "report")
        .slice(before)
        .filter(({ heartbeat }) => heartbeat);
      expect(beats.length).toBeGreaterThanOrEqual(3);
      expect(beats.filter(({ outcomes }) => outcomes.length === 0)).toEqual([]);
    }));

  it("reports outcomes of one moment together, and empties its inbox", () =>
    simulate({}, async (world) => {
      const gate = world.sleep("10s");
      const worker = await serve(world, { it: () => gate }, { concurrency: 20 });
      await world.client().submitMany(Array(20).fill(job({ activity: "it" })));
      await world.sleep("15s");
      expect(sent(world, "report").flatMap(({ outcomes }) => outcomes.length || [])).toEqual([20]);
      expect(world.inboxes.get(worker.id).messages.size).toBe(0);
    }));

  it("gets nothing new while cordoned, even after it was expired", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const worker = await serve(world);
      const { id } = worker;
      await client.workers.cordon(id);
      const task = await client.submit(job());
      await world.sleep("15s");
      worker.freeze();
      await world.sleep("2m");
      worker.thaw();
      await world.sleep("1m");
      expect(worker.id).not.toBe(id);
      expect(await collect(client.workers.list())).toMatchObject([{ id: worker.id, status: "cordoned" }]);
      expect(world.runs).toEqual([]);
      await client.workers.uncordon(worker.id);
      await task.result({ timeout: "2s" });
    }));

  it.each([-3_600_000, 3_600_000])("keeps the control plane's time with a clock %i ms out", (skewMs) =>
    simulate({ config: { queues: [{ name: "q", rateLimit: { perSecond: 4 } }] } }, async (world) => {
      const worker = world.newWorker({ queues: ["q"], activities: { echo: (input) => input } });
      worker.actor.skewMs = skewMs;
      await worker.start();
      await world.client().submitMany(Array(6).fill(job()));
      await world.sleep("5s");
      expect(world.runs).toHaveLength(6);
      expect(world.runs[5].startedAt - world.runs[1].startedAt).toBeGreaterThan(950);

      worker.actor.skewMs += skewMs;
      await world.sleep("30s");
      await (await world.client().submit(job())).result({ timeout: "2s" });
    }),
  );
});

describe("a delivery", () => {
  it("that comes again, during the run or after it, neither runs the task again nor frees its slot", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serve(world, { it: () => world.sleep("3s") });
      world.conditions.deliveries = (_, body) => (body.includes('"assign"') ? [0, 0, 1000, 5000, 60_000] : [0]);
      const task = await client.submit(job({ activity: "it" }));
      await world.sleep("2s");
      expect(await slotsInUse(client)).toBe(1);
      await world.sleep("2m");
      await expectTask(task, { state: "completed" });
      expect(world.runs).toHaveLength(1);
    }));

  it("that is overdue is dropped, and the worker recovers by echoing a probe", () =>
    simulate({}, async (world) => {
      await serve(world);
      world.conditions.deliveries = (_, body) => (body.includes('"run":1') ? [12_000] : [0]);
      await (await world.client().submit(job())).result({ timeout: "1m" });
      expect(world.runs).toMatchObject([{ attempt: 1, run: 2 }]);
      expect(sent(world, "report").some(({ heartbeat }) => heartbeat?.probe)).toBe(true);
    }));

  it("that cannot be read is reported, one of an unknown type is ignored, and neither stays", () =>
    simulate({}, async (world) => {
      const worker = await serve(world);
      const errors = heard(worker, "error");
      const inbox = world.inboxes.get(worker.id);
      for (const body of ["not JSON", { v: 1, type: "greeting" }, { v: 1, type: "assign" }]) inbox.send(body);
      await (await world.client().submit(job())).result();
      await world.sleep("2s");
      expect(errors.map(({ code }) => code)).toEqual(["UNSUPPORTED_FORMAT", "UNSUPPORTED_FORMAT"]);
      expect(inbox.messages.size).toBe(0);
    }));
});

describe("an expired worker", () => {
  it("aborts its handlers, has their outcomes refused, and registers afresh", () =>
    simulate({}, async (world) => {
      const worker = await serve(world, { it: (_, ctx) => world.sleep("1h", ctx.signal).then(() => "stale") });
      const [outcomes, registered] = [heard(worker, "outcome"), heard(worker, "registered")];
      const task = await world.client().submit(job({ activity: "it" }));
      await started(world);
      worker.freeze();
      const other = await serve(world, { it: () => "fresh" });
      await task.result();
      await other.stop();
      worker.thaw();
      await world.until(() => registered.length);
      expect(outcomes).toMatchObject([{ type: "aborted", error: { code: "WORKER_LOST" } }]);
      await expectTask(task, { result: "fresh", attempt: 1, workerLosses: 1 });
      await (await world.client().submit(job())).result({ timeout: "5s" });
    }));

  it("counts a hung handler of its last registration against its cap", () =>
    simulate({}, async (world) => {
      const worker = await serve(world, { it: (_, ctx) => (ctx.run === 1 ? world.sleep("5m") : "second") });
      const task = await world.client().submit(job({ activity: "it" }));
      await started(world);
      worker.freeze();
      await reaches(world, task, "parked");
      worker.thaw();
      expect(await task.result()).toBe("second");
      expect(world.runs[1]).toMatchObject({ run: 2, startedAt: world.runs[0].endedAt });
    }));
});

describe("trouble", () => {
  it.each(["lambda", "dynamodb"])("in %s is reported and waited out, and the result is kept", (part) =>
    simulate({}, async (world) => {
      const worker = await serve(world, { it: () => world.sleep("1m").then(() => "kept") });
      const { id } = worker;
      const errors = heard(worker, "error");
      const task = await world.client().submit(job({ activity: "it" }));
      await started(world);
      const end = world.outage(part);
      await world.sleep("4m");
      end();
      expect(await task.result({ timeout: "15s" })).toBe("kept");
      expect([world.runs.length, worker.id]).toEqual([1, id]);
      expect(errors[0]).toMatchObject({ code: "UNAVAILABLE", retryable: true });

      const beats = world.calls.filter((call) => isOp(call, "report") && call.request.args.heartbeat).slice(1);
      const gaps = beats.slice(1).map((beat, n) => beat.sentAt - beats[n].sentAt);
      expect(Math.max(...gaps.slice(0, -2))).toBeLessThanOrEqual(7500);
      expect(beats.length).toBeLessThan(70);
    }),
  );

  it("with a report that never answers does not hold up heartbeats or other outcomes", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const worker = await serve(world, {}, { concurrency: 2 });
      const { id } = worker;
      const stop = world.intercept((call) => {
        if (!isOp(call, "report") || call.request.args.outcomes.length === 0) return undefined;
        stop();
        return { stallMs: 3_600_000 };
      });
      const stalled = await client.submit(job());
      await world.sleep("1s");
      await (await client.submit(job())).result({ timeout: "1s" });
      await stalled.result({ timeout: "40s" });
      expect([world.runs.length, worker.id]).toEqual([2, id]);
    }));

  it.each([
    ["never answers", { stallMs: 3_600_000 }, /no answer in 25s/],
    ["is throttled", "throttle", /Throttling/],
  ])("with a poll that %s is reported, and polling goes on", (_, fault, message) =>
    simulate({}, async (world) => {
      const errors = heard(await serve(world), "error");
      const stop = world.intercept((call) => (call.role === "worker" && call.service === "sqs" ? fault : undefined));
      await world.sleep("2m");
      stop();
      await (await world.client().submit(job())).result({ timeout: "1m" });
      expect(errors[0].message).toMatch(message);
      expect(errors.length).toBeLessThan(45);
    }),
  );

  it("with an inbox that has gone ends in a working one", () =>
    simulate({}, async (world) => {
      const worker = await serve(world);
      world.sqs.queues.delete(world.inboxes.get(worker.id).name);
      await world.sleep("30s");
      expect(sent(world, "report").some(({ heartbeat }) => heartbeat?.inboxMissing)).toBe(true);
      await (await world.client().submit(job())).result({ timeout: "5s" });
    }));

  it("that hides a registration until it has been expired ends in one under a new id", () =>
    simulate({}, async (world) => {
      const stop = world.intercept((call) => (isOp(call, "register") ? "loseReply" : undefined));
      world.sleep("90s").then(stop);
      const worker = await serve(world);
      expect(worker.id).not.toBe(sent(world, "register")[0].worker);
      await world.sleep("2m");
      expect([...world.inboxes.keys()]).toEqual([worker.id]);
      await (await world.client().submit(job())).result({ timeout: "2s" });
    }));

  it("at the start is waited out", () =>
    simulate({}, async (world) => {
      world.sleep("1m").then(world.outage("lambda"));
      await serve(world);
      await (await world.client().submit(job())).result({ timeout: "2s" });
      expect(world.workerLogs[0]).toMatchObject({ level: "ERROR", code: "UNAVAILABLE" });
    }));
});

describe("stop", () => {
  it("takes no new work, lets handlers checkpoint and finish, and leaves nothing behind", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const checkpoints = async (_, ctx) => {
        await world.sleep("1h", ctx.stopping);
        await ctx.progress("checkpoint");
        await world.sleep("3s");
        return "finished";
      };
      const worker = await serve(world, { checkpoints }, { concurrency: 2 });
      const task = await client.submit(job({ activity: "checkpoints" }));
      await started(world);
      const began = world.now;
      const stopped = worker.stop();
      const late = await client.submit(job());
      await stopped;
      expect(world.now - began).toBeLessThan(4000);
      await expectTask(task, { state: "completed", result: "finished" });
      await expectTask(late, { state: "parked", reason: "NO_LIVE_POLLERS" });
      expect([world.runs.length, world.inboxes.size]).toEqual([1, 0]);
      expect(await collect(client.workers.list())).toEqual([]);

      const calls = () => world.calls.filter((call) => call.actor === worker.actor).length;
      const made = calls();
      await world.sleep("2m");
      expect([calls(), world.workerLogs]).toEqual([made, []]);
      expect((await failure(worker.start())).code).toBe("INVALID_STATE");
    }));

  it("aborts what outlasts the grace and hands it back at once, at no cost, heeded or not", () =>
    simulate({}, async (world) => {
      const worker = await serve(world, { deaf: never }, { concurrency: 2 });
      const outcomes = heard(worker, "outcome");
      const answers = await world.client().submitMany([job({ activity: "hold" }), job({ activity: "deaf" })]);
      await started(world, 2);
      const began = world.now;
      await worker.stop({ grace: "5s" });
      expect(world.now - began).toSatisfy((ms) => ms >= 5000 && ms < 6000);
      expect(outcomes.map(({ error }) => error.code)).toEqual(["WORKER_STOPPING", "WORKER_STOPPING"]);
      for (const { task } of answers) await expectTask(task, { state: "parked", attempt: 1, workerLosses: 0 });
    }));

  it("hands back a task whose handler throws the reason of ctx.stopping", () =>
    simulate({}, async (world) => {
      const it = (_, ctx) => world.sleep("1h", ctx.stopping).then(() => ctx.stopping.throwIfAborted());
      const worker = await serve(world, { it });
      const task = await world.client().submit(job({ activity: "it" }));
      await started(world);
      await worker.stop();
      await expectTask(task, { state: "parked", attempt: 1 });
    }));

  it("hands back a delivery that never arrived", () =>
    simulate({}, async (world) => {
      const worker = await serve(world);
      world.conditions.deliveries = (_, body) => (body.includes('"assign"') ? [] : [0]);
      const task = await world.client().submit(job());
      await expectTask(task, { state: "running" });
      await worker.stop();
      await expectTask(task, { state: "parked", attempt: 1, workerLosses: 0 });
    }));

  it("is cut short by a second call", () =>
    simulate({}, async (world) => {
      const worker = await serve(world);
      await world.client().submit(job({ activity: "hold" }));
      await started(world);
      const began = world.now;
      await Promise.all([worker.stop({ grace: "10m" }), worker.stop({ grace: "1s" })]);
      expect(world.now - began).toBeLessThan(2000);
    }));

  it.each([
    ["10s", "completed", false],
    ["1m", "running", true],
  ])("during an outage of %s keeps trying to report a result for as long as its grace", (outage, state, lost) =>
    simulate({}, async (world) => {
      const worker = await serve(world, { it: () => world.sleep("1s") });
      const task = await world.client().submit(job({ activity: "it" }));
      await started(world);
      world.sleep(outage).then(world.outage("census"));
      await worker.stop();
      await expectTask(task, { state });
      expect(world.workerLogs.some(({ message }) => message.includes("could not report"))).toBe(lost);
    }),
  );

  it.each(["0s", "100ms"])("%s into a start leaves no worker registered", (delay) =>
    simulate({}, async (world) => {
      const worker = world.newWorker({ queues: ["q"], activities: { never } });
      const starting = failure(worker.start());
      await world.sleep(delay);
      await worker.stop();
      expect((await starting).code).toBe("WORKER_STOPPING");
      expect([await collect(world.client().workers.list()), world.inboxes.size]).toEqual([[], 0]);
    }),
  );
});

it("a queue that opts in has TaskCompleted and TaskFailed published", () =>
  simulate({ config: { queues: [{ name: "q", taskEvents: true }, { name: "quiet" }] } }, async (world) => {
    await serve(world, { no: (_, ctx) => ctx.reject("no") }, { queues: ["q", "quiet"] });
    await world.client().submitMany([job(), job({ activity: "no" }), job({ queue: "quiet" })]);
    await world.sleep("10s");
    expect(world.events.map(({ type }) => type).sort()).toEqual(["TaskCompleted", "TaskFailed"]);
  }));
