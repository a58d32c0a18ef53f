import { describe, expect, it } from "vitest";
import { namespaceDigest } from "../../../shared/protocol/names.ts";
import { createInbox } from "../../../shared/workers/inboxes.ts";
import { expectTask, job, reaches, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure } from "../sdk/stage.ts";
import { announcements, results, submitAll } from "./scene.ts";

const config = { workerLease: "10s" };

describe("a worker that dies", () => {
  it("is removed in about two leases, with its inbox, and its task goes elsewhere with no attempt used", () =>
    simulate({ config }, async (world) => {
      const doomed = await serve(world);
      const client = world.client();
      const task = await client.submit(job({ activity: "hold" }));
      await started(world);
      await serve(world, { hold: (_input, { attempt, run }) => ({ attempt, run }) });
      doomed.kill();
      await world.sleep("23s");
      await expectTask(task, { state: "completed", result: { attempt: 1, run: 2 }, workerLosses: 1 });
      expect(world.inboxes.get(doomed.id)).toBeUndefined();
      expect(await collect(client.workers.list())).toHaveLength(1);
      expect(world.events).toMatchObject([{ type: "WorkerExpired", detail: { worker: doomed.id, tasks: 1 } }]);
    }));

  it("fails a task that reaches maxWorkerLosses, and spares its neighbours", () =>
    simulate({ config }, async (world) => {
      const client = world.client();
      const limits = { maxWorkerLosses: 4 };
      const poison = await client.submit(job({ activity: "poison", ...limits }));
      const neighbours = await submitAll(client, 3, () => limits);
      for (let life = 0; life < 5; life++) {
        const activities = {
          echo: () => world.sleep("1s"),
          poison: () => world.sleep("100ms").then(() => worker.kill()),
        };
        const worker = await serve(world, activities, { concurrency: 4 });
        await world.sleep("25s");
      }
      expect(await failure(poison.result())).toMatchObject({ code: "WORKER_LOST", details: { losses: 4 } });
      await results(neighbours);
      for (const task of neighbours) await expectTask(task, { workerLosses: 2 });
    }));

  it("leaves no inbox, even one that a stalled registration makes afterwards", () =>
    simulate({ config }, async (world) => {
      const worker = await serve(world);
      worker.kill();
      await world.until(() => !world.inboxes.get(worker.id));
      await world.sleep("61s");
      await createInbox(world.platform(), { id: worker.id, inboxDigest: namespaceDigest("default") });
      expect(world.inboxes.get(worker.id)).toBeDefined();
      await world.until(() => !world.inboxes.get(worker.id), { within: "15m" });
    }));
});

describe("an outage of the control plane", () => {
  it.each(["dynamodb", "lambda", "census"])("in %s expires no live worker, but still a dead one", (part) =>
    simulate({ config }, async (world) => {
      const [live, dead] = [await serve(world), await serve(world, {}, { queues: ["other"] })];
      const task = await world.client().submit(job({ activity: "hold" }));
      await started(world);
      const end = world.outage(part);
      dead.kill();
      await world.sleep("10m");
      end();
      await world.until(() => world.events.some(({ type }) => type === "WorkerExpired"));
      await world.sleep("1m");
      expect(world.events.map(({ detail }) => detail.worker)).toEqual([dead.id]);
      await expectTask(task, { state: "running", worker: live.id, run: 1 });
    }),
  );
});

describe("a worker that does not pick up", () => {
  it("loses its reservations, is passed over, and is trusted again once its inbox works", () =>
    simulate({ config }, async (world) => {
      const deaf = await serve(world);
      world.conditions.deliveries = (queue) => (queue.endsWith(deaf.id) ? [] : [0]);
      const client = world.client();
      const first = await client.submit(job());
      await reaches(world, first, "parked");
      await expectTask(first, { reason: "POLLERS_UNREACHABLE", attempt: 1, workerLosses: 0 });
      expect((await client.queues.describe("q")).workers).toMatchObject([{ status: "unreachable", slotsInUse: 0 }]);

      const other = await serve(world);
      await results([first, ...(await submitAll(client, 4))]);
      expect(world.runs.every(({ worker }) => worker === other)).toBe(true);
      expect(announcements(world)).toEqual([
        "DispatchParked POLLERS_UNREACHABLE",
        "DispatchRestored POLLERS_UNREACHABLE",
      ]);

      await other.stop();
      world.conditions.deliveries = () => [0];
      await (await client.submit(job())).result();
      expect(world.runs.at(-1).worker).toBe(deaf);
    }));

  it("neither counts nor keeps a roster entry whose write lands after its worker has gone", () =>
    simulate({}, async (world) => {
      const members = () => world.table.dump().filter(({ pk }) => pk.S.startsWith("K#"));
      const stop = world.intercept(({ operation, subject }) => {
        if (operation !== "PutItem" || !subject.startsWith("K#")) return undefined;
        stop();
        return { lateMs: 5000 };
      });
      await (await serve(world)).stop();
      expect(members()).toEqual([]);
      await world.until(() => members().length === 1);
      await expectTask(await world.client().submit(job()), { reason: "NO_LIVE_POLLERS" });
      await world.until(() => members().length === 0, { within: "70s" });
    }));
});
