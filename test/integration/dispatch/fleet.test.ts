import { DeleteQueueCommand } from "@aws-sdk/client-sqs";
import { describe, expect, it } from "vitest";
import { expectTask, job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect } from "../sdk/stage.ts";
import { results, submitAll } from "./scene.ts";

const fleet = (world, count, options = (_index) => ({})) =>
  Promise.all(Array.from({ length: count }, (_, index) => serve(world, {}, options(index))));
const hold = () => ({ activity: "hold" });

describe("a pool too large to be read whole", () => {
  it("has all its slots filled by a burst, and by tasks that come one at a time", () =>
    simulate({}, async (world) => {
      await fleet(world, 60);
      const client = world.client();
      const began = world.now;
      await submitAll(client, 50, hold);
      for (let count = 0; count < 10; count++) await client.submit(job(hold()));
      await started(world, 60);
      expect(world.now - began).toBeLessThan(2500);
      expect(new Set(world.runs.map(({ worker }) => worker)).size).toBe(60);
    }));

  it("gives the reason of its one usable worker, and counts the others by their roll call", () =>
    simulate({}, async (world) => {
      const workers = await fleet(world, 40);
      const client = world.client();
      await submitAll(client, 40, hold);
      await world.sleep("5s");
      const task = await client.submit(job());
      const census = { workersInPool: 40, workersServingActivity: 40, compatibleWorkers: 40 };
      await expectTask(task, { reason: "POLLERS_AT_CAPACITY", census });
      await expectTask(await client.submit(job({ node: "gone" })), {
        reason: "POLLERS_INCOMPATIBLE",
        census: { ...census, compatibleWorkers: 0 },
      });

      for (const { id } of workers.slice(1)) await client.workers.cordon(id);
      await expectTask(task, { reason: "POLLERS_AT_CAPACITY" });
      await client.workers.cordon(workers[0].id);
      await expectTask(task, { reason: "NO_LIVE_POLLERS", census: { workersInPool: 0, compatibleWorkers: 0 } });
      expect(world.events.some(({ detail }) => detail.reason === "NO_LIVE_POLLERS")).toBe(true);
    }));

  it("does not take a worker for full because its pass keeps failing", () =>
    simulate({}, async (world) => {
      await fleet(world, 40);
      const client = world.client();
      const [first] = await submitAll(client, 40, hold);
      await world.sleep("5s");
      const task = await client.submit(job());
      await world.sleep("25s");
      world.intercept((call) =>
        call.operation === "UpdateItem" && call.subject.startsWith("G#") ? "fail" : undefined,
      );
      await first.cancel();
      await world.sleep("2s");
      await expectTask(task, { reason: "DISPATCH_DELAYED" });
    }));

  it("is searched in as few calls when each worker also has a queue of its own", async () => {
    const callsFor = (count) =>
      simulate({}, async (world) => {
        await fleet(world, count, (index) => ({ queues: ["q", `own-${index}`] }));
        const client = world.client();
        await submitAll(client, count, hold);
        await world.sleep("35s");
        const before = world.calls.length;
        await client.submit(job());
        return world.calls.slice(before).filter(({ role }) => role === "submit").length;
      });
    expect(await callsFor(30)).toBeLessThanOrEqual(1.2 * (await callsFor(10)));
  });

  it("goes on matching and expiring workers beside one whose item cannot be read", () =>
    simulate({ config: { workerLease: "10s" } }, async (world) => {
      const [unreadable, doomed] = await fleet(world, 10);
      await world.sleep("25s");
      for (const worker of [unreadable, doomed]) worker.kill();
      const item = world.table.dump().find(({ pk }) => pk.S === `W#${unreadable.id}`);
      world.table.load([{ ...item, v: { N: "3" } }]);
      await world.until(() => world.events.some(({ detail }) => detail.worker === doomed.id), { within: "25s" });
      expect(await results(await submitAll(world.client(), 20))).toHaveLength(20);
    }));

  it("finds the one kind of worker that offers an activity, among many idle ones that do not", () =>
    simulate({}, async (world) => {
      await Promise.all(Array.from({ length: 12 }, (_, index) => serve(world, { [`own${index}`]: () => index })));
      const tasks = await submitAll(world.client(), 12, (index) => ({ activity: `own${index}` }));
      expect(await results(tasks)).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
    }));

  it("loses a worker that dies long after it registered in about two leases, and no other", () =>
    simulate({ config: { workerLease: "10s" } }, async (world) => {
      const [doomed] = await fleet(world, 10);
      await world.sleep("47s");
      doomed.kill();
      await world.sleep("22s");
      expect(world.events).toMatchObject([{ type: "WorkerExpired", detail: { worker: doomed.id } }]);
      expect(await collect(world.client().workers.list())).toHaveLength(9);
    }));
});

describe("a worker with banks", () => {
  it("is filled exactly, also by tasks with the longest ids, and gives them all back when it dies", () =>
    simulate({ config: { workerLease: "10s" } }, async (world) => {
      const worker = await serve(world, {}, { concurrency: 70 });
      const client = world.client();
      await submitAll(client, 72, (index) => ({ ...hold(), id: String(index).padEnd(256, "\\") }));
      await started(world, 70);
      await world.sleep("15s");
      expect(world.runs).toHaveLength(70);
      expect(await client.queues.describe("q")).toMatchObject({ running: 70, backlog: { size: 2 } });

      worker.kill();
      await world.sleep("25s");
      expect(await client.queues.describe("q")).toMatchObject({ running: 0, backlog: { size: 72 }, workers: [] });
    }));

  it("is given nothing while it is cordoned", () =>
    simulate({}, async (world) => {
      const worker = await serve(world, {}, { concurrency: 70 });
      const client = world.client();
      await client.workers.cordon(worker.id);
      await expectTask(await client.submit(job()), { state: "parked", reason: "NO_LIVE_POLLERS" });
    }));
});

it("passes over a worker whose inbox has been deleted, without a fault, until SQS gives the name out again", () =>
  simulate({}, async (world) => {
    const worker = await serve(world);
    const QueueUrl = world.platform().resources.queueUrls.timers.replace(/[^/]+$/, world.inboxes.get(worker.id).name);
    await world.platform().sqs.send(new DeleteQueueCommand({ QueueUrl }));
    await world.until(() => world.calls.some(({ error }) => error === "QueueDeletedRecently"));
    await world.sleep("1s");
    const task = await world.client().submit(job());
    await expectTask(task, { reason: "POLLERS_UNREACHABLE" });
    expect(await task.result()).toEqual({ n: 1 });
    expect(world.logs.filter(({ level }) => level === "ERROR")).toEqual([]);
  }));

it("puts the events of tasks that end together on the bus ten to a call", () =>
  simulate({ config: { queues: [{ name: "q", taskEvents: true }] } }, async (world) => {
    await serve(world, { echo: () => world.sleep("1s") }, { concurrency: 30 });
    await results(await submitAll(world.client(), 30));
    await world.until(() => world.events.length === 30);
    expect(world.calls.filter(({ operation }) => operation === "PutEvents")).toHaveLength(3);
  }));
