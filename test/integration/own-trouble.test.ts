import { describe, expect, it } from "vitest";
import { upTo } from "../../shared/protocol/collections.ts";
import {
  finishBehindHeartbeat,
  finishDuringOutage,
  IMPATIENT,
  limitWrites,
  runWhileThrottled,
  startFleet,
  submitWork,
  waitWhileCensusIsDown,
} from "../support/own-trouble.ts";
import { Promises } from "../support/promises/index.ts";
import { expectTask, job, serve, started } from "../support/stage.ts";
import { Refusal } from "../support/world/call.ts";
import { simulate, type World } from "../support/world/index.ts";
import { isWrite } from "../support/world/units.ts";

const expiredIn = (world: World) =>
  world.events.filter(({ type }) => type === "WorkerExpired").map(({ detail }) => detail.worker);

async function expectCompletedOnce(world: World, tasks): Promise<void> {
  await Promise.all(tasks.map((task) => task.result()));
  expect(world.runs.map(({ taskId }) => taskId).sort()).toEqual(tasks.map(({ id }) => id).sort());
}

describe("an outage", () => {
  it.for([1, 3])("does not time out handlers that returned in time, with %i attempts", (maxAttempts) =>
    simulate({}, async (world) => {
      new Promises(world);
      await expectCompletedOnce(world, await finishDuringOutage(world, { maxAttempts }));
    }),
  );

  it("does not time out a run that ended while a heartbeat which lists it was on its way", () =>
    simulate({}, async (world) => {
      await expectCompletedOnce(world, await finishBehindHeartbeat(world));
    }));

  it.for(["progress", "extend"])("does not count a handler that awaits ctx.%s as silent", (method) =>
    simulate({}, async (world) => {
      new Promises(world);
      const speak = async (_input, ctx) => {
        for (const _ of upTo(4)) await world.sleep("5s").then(() => ctx[method]("10m"));
      };
      await serve(world, { speak });
      const task = await world.client().submit(job({ activity: "speak", progressTimeout: "10s" }));
      await world.sleep("7s");
      const end = world.outage("lambda");
      await world.sleep("2m");
      end();
      await expectCompletedOnce(world, [task]);
    }),
  );

  it("still times out a handler that falls silent once its report has got through", () =>
    simulate({}, async (world) => {
      const speakOnce = (_input, ctx) => ctx.progress(1).then(() => world.sleep("30m", ctx.signal));
      await serve(world, { speakOnce });
      const stop = world.intercept(({ body }) => (body.includes('"op":"progress"') ? "fail" : undefined));
      const options = { progressTimeout: "10s", retry: { maxAttempts: 1 } };
      const task = await world.client().submit(job({ activity: "speakOnce", ...options }));
      await world.sleep("1m");
      await expectTask(task, { state: "running" });
      stop();
      await expect(task.result({ timeout: "20s" })).rejects.toMatchObject({ code: "TIMED_OUT" });
    }));

  it("of the census function alone fails no backlog for its availabilityTimeout", () =>
    simulate({ config: IMPATIENT }, async (world) => {
      new Promises(world);
      await expectCompletedOnce(world, await waitWhileCensusIsDown(world));
    }));

  it("of SQS fails no backlog either, though no delivery reaches its worker", () =>
    simulate({ config: IMPATIENT }, async (world) => {
      await startFleet(world, 1);
      const end = world.outage("sqs");
      const tasks = await submitWork(world, 2, 10);
      await world.sleep("4m");
      end();
      await expectCompletedOnce(world, tasks);
    }));

  it("only puts off the refusal of a backlog whose worker has really gone", () =>
    simulate({ config: IMPATIENT }, async (world) => {
      const [worker] = await startFleet(world, 1);
      const tasks = await submitWork(world, 2, 60_000);
      worker.kill();
      const end = world.outage("census");
      await world.sleep("3m");
      end();
      for (const task of tasks) {
        await expect(task.result({ timeout: "5m" })).rejects.toMatchObject({ code: "WORKER_UNAVAILABLE" });
      }
    }));
});

describe("a table that throttles", () => {
  it("expires no healthy worker and aborts no run, and a dead worker is expired afterwards", () =>
    simulate({}, async (world) => {
      new Promises(world);
      const isIdle = (worker) => !world.runs.some((run) => run.worker === worker);
      const killed = world.sleep("1m").then(() => world.workers.find(isIdle));
      void killed.then((worker) => worker.kill());
      const { tasks } = await runWhileThrottled(world);
      await expectCompletedOnce(world, tasks);
      await world.until(() => expiredIn(world).length > 0, { within: "2m" });
      expect(expiredIn(world)).toEqual([(await killed).id]);
    }));

  it("refuses new work without a call to the table, says when to come back, and takes it again afterwards", () =>
    simulate({}, async (world) => {
      await startFleet(world, 1);
      const submit = async () =>
        (await world.invoke("submit", { v: 1, op: "submit", args: { tasks: [job()] } })).result;
      let throttles = 1;
      world.intercept((call) => (call.role === "submit" && isWrite(call) && throttles-- > 0 ? "throttle" : undefined));
      expect(await submit()).toMatchObject({ ok: true, value: [{ ok: true }] });
      const before = world.calls.length;
      const { error } = await submit();
      expect(error).toMatchObject({
        code: "UNAVAILABLE",
        retryable: true,
        message: expect.stringContaining("throttling"),
      });
      expect(world.calls.slice(before).filter(({ role }) => role === "submit")).toEqual([]);
      await world.sleep(error.details.retryAfterMs);
      expect(await submit()).toMatchObject({ ok: true, value: [{ ok: true }] });
    }));

  it("is forgotten after a quiet minute, so that a whole batch is taken at once", () =>
    simulate({}, async (world) => {
      const submit = async (count) =>
        (await world.invoke("submit", { v: 1, op: "submit", args: { tasks: upTo(count).map(() => job()) } })).result;
      let throttles = 1;
      world.intercept((call) => (call.role === "submit" && isWrite(call) && throttles-- > 0 ? "throttle" : undefined));
      await submit(1);
      await world.sleep("62s");
      expect((await submit(5)).value).toMatchObject(Array(5).fill({ ok: true }));
    }));

  it("goes on taking other queues' tasks when one queue's key is hot", () =>
    simulate({}, async (world) => {
      const submit = async (queue) =>
        (await world.invoke("submit", { v: 1, op: "submit", args: { tasks: [job({ queue })] } })).result;
      let throttles = 1;
      world.intercept((call) => (call.body.includes("Q#default#hot") && throttles-- > 0 ? "throttle" : undefined));
      await submit("hot");
      expect(await submit("hot")).toMatchObject({ ok: false, error: { code: "UNAVAILABLE" } });
      expect(await submit("cool")).toMatchObject({ ok: true, value: [{ ok: true }] });
    }));

  it("slows a large submit down, and stores all of it", () =>
    simulate({}, async (world) => {
      limitWrites(world, 100);
      const submitted = await world.client().submitMany(upTo(300).map(() => job()));
      expect(submitted.filter(({ ok }) => ok)).toHaveLength(300);
      expect(world.capacity.throttled.size).toBeGreaterThan(0);
    }));

  it("announces no expiry of a registration that it kept from being finished", () =>
    simulate({}, async (world) => {
      const stop = world.intercept((call) =>
        call.role === "census" && call.operation === "UpdateItem" ? "throttle" : undefined,
      );
      const starting = serve(world);
      await world.sleep("30s");
      stop();
      const worker = await starting;
      expect(world.inboxes.size).toBeGreaterThan(1);
      await world.until(() => world.inboxes.size === 1);
      expect([...world.inboxes.keys(), ...expiredIn(world)]).toEqual([worker.id]);
    }));
});

it("an inbox that SQS refuses to send to keeps no dead worker from being expired", () =>
  simulate({}, async (world) => {
    const [unreachable, dead] = [await serve(world), await serve(world, {}, { queues: ["other"] })];
    const serveSqs = world.sqs.serve.bind(world.sqs);
    world.sqs.serve = (call, answer) => {
      if (call.operation === "SendMessage" && call.subject.endsWith(unreachable.id))
        throw new Refusal("AccessDenied", "Denied.", 403);
      serveSqs(call, answer);
    };
    await world.client().submit(job());
    dead.kill();
    await world.until(() => expiredIn(world).includes(dead.id), { within: "70s" });
  }));

it("a task that cannot be read fails only its own result", () =>
  simulate({}, async (world) => {
    const client = world.client();
    const tasks = await Promise.all(["a", "b", "c"].map((id) => client.submit(job({ id, delay: "5s" }))));
    const item = world.table.dump().find(({ pk }) => pk.S === "T#default#b");
    world.table.load([{ ...item, doc: { S: "{}" } }]);
    await serve(world);
    const results = await Promise.allSettled(tasks.map((task) => task.result()));
    expect(results.map(({ value, reason }) => value ?? reason.code)).toEqual([
      { n: 1 },
      "UNSUPPORTED_FORMAT",
      { n: 1 },
    ]);
  }));

it("a cordon holds for a silent worker that is expired and comes back", () =>
  simulate({}, async (world) => {
    const worker = await serve(world);
    const { id } = worker;
    const client = world.client();
    worker.freeze();
    await client.workers.cordon(id);
    await world.until(() => expiredIn(world).includes(id));
    worker.thaw();
    await world.until(() => worker.id !== id);
    const task = await client.submit(job());
    await world.sleep("1m");
    await expectTask(task, { state: "parked" });
    await client.workers.uncordon(worker.id);
    await started(world);
  }));

describe("one worker's bad report", () => {
  it("is answered where it gives an outcome twice", () =>
    simulate({}, async (world) => {
      await serve(world);
      const task = await world.client().submit(job({ activity: "hold" }));
      await started(world);
      const { token } = JSON.parse(world.table.items().find(({ pk }) => pk.startsWith("T#")).doc).status;
      const entry = { token, taskId: task.id, outcome: { type: "completed", result: 1 } };
      const args = { worker: world.runs[0].worker.id, outcomes: [entry, entry] };
      const { result } = await world.invoke("census", { v: 1, op: "report", args });
      expect(result).toMatchObject({ ok: true, value: { refused: [], again: [] } });
      expect(await task.result()).toBe(1);
    }));

  it("excuses no dead worker where DynamoDB refuses it as invalid", () =>
    simulate({}, async (world) => {
      const [faulty, dead] = [await serve(world), await serve(world)];
      const serveTable = world.capacity.serve.bind(world.capacity);
      world.capacity.serve = (call) => {
        const isRenewal = call.role === "census" && call.operation === "UpdateItem" && call.subject.includes(faulty.id);
        if (isRenewal) throw new Refusal("ValidationException", "The expression is not valid.");
        return serveTable(call);
      };
      dead.kill();
      await world.until(() => expiredIn(world).includes(dead.id), { within: "3m" });
    }));
});
