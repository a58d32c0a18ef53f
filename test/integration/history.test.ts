import { describe, expect, it } from "vitest";
import { historyView } from "../../cli/output/history.ts";
import { render } from "../../cli/output/text.ts";
import { sumOf, upTo } from "../../shared/protocol/collections.ts";
import { ACTIVITIES_A_MINUTE } from "../../shared/protocol/history.ts";
import { DAY } from "../../shared/protocol/limits.ts";
import { job, reaches, serve, started } from "../support/stage.ts";
import { simulate, type World } from "../support/world/index.ts";

const START = "2027-01-04T09:00:10Z";
const NOTHING = { started: 0, completed: 0, failed: 0, retried: 0 };

const inWorld = (body: (world: World) => Promise<void>, options = {}) => simulate({ start: START, ...options }, body);
const history = (world: World, since = "2027-01-04T09:00:00Z") => world.client().queues.history("q", { since });
const sheets = (world: World) => world.table.dump().filter(({ pk }) => pk.S.startsWith("H#"));
const talliesOf = (world: World) =>
  Object.entries(world.table.dump().find(({ pk }) => pk.S.startsWith("W#"))).filter(([name]) => name.startsWith("~"));

function expectNear(figures, p50: number, p95: number): void {
  expect(Math.abs(figures.p50 / p50 - 1)).toBeLessThan(0.25);
  expect(Math.abs(figures.p95 / p95 - 1)).toBeLessThan(0.25);
}

function fail(): never {
  throw new Error("no");
}

describe("a queue's history", () => {
  it.for([4, 65])(
    "has the same minute while it is open, once it is filed, and after a worker of %i has left",
    (concurrency) =>
      inWorld(async (world) => {
        const client = world.client();
        const sleeps = ["1s", "1s", "8s"].map((input) => job({ activity: "sleep", input }));
        await client.submitMany([...sleeps, job({ activity: "fail", retry: { maxAttempts: 2 } })]);
        await world.sleep("10s");
        const worker = await serve(world, { sleep: (span) => world.sleep(span), fail }, { concurrency });
        await world.sleep("15s");

        const [open] = await history(world);
        const byActivity = {
          fail: { started: 2, completed: 0, failed: 1, retried: 1 },
          sleep: { started: 3, completed: 3, failed: 0, retried: 0 },
        };
        const counts = { started: 5, completed: 3, failed: 1, retried: 1, byActivity };
        expect(open).toMatchObject({ at: "2027-01-04T09:00:00.000Z", ...counts, incomplete: true });
        expectNear(open.waitMs, 10_500, 10_500);
        expectNear(open.runMs, 1100, 8100);

        const closed = { ...open, backlog: expect.any(Number), incomplete: false };
        for (const step of [() => world.sleep("2m"), () => worker.stop(), () => world.sleep("10m")]) {
          await step();
          const [first, second] = await history(world);
          expect(first).toEqual(closed);
          expect(second).toMatchObject({ ...NOTHING, backlog: 0, waitMs: null, runMs: null, incomplete: false });
        }
      }),
  );

  it("counts a long run's start in its own minute, while it still runs, and only once", () =>
    inWorld(async (world) => {
      await serve(world, { echo: () => world.sleep("5m") });
      const task = await world.client().submit(job());
      for (const span of ["5s", "3m"]) {
        await world.sleep(span);
        expect((await history(world))[0]).toMatchObject({ started: 1, completed: 0, runMs: null });
      }
      await task.result();
      const minutes = await history(world);
      expect(minutes.map(({ started, completed }) => `${started}${completed}`).join(" ")).toBe("10 00 00 00 00 01");
      expectNear(minutes[5].runMs, 300_000, 300_000);
    }));

  it.for(["stop", "kill"])("keeps what a worker did that is gone by a %s before any sweep", (end) =>
    inWorld(async (world) => {
      const worker = await serve(world);
      await (await world.client().submit(job())).result();
      await worker[end]();
      await world.sleep("5m");
      expect(world.inboxes.size).toBe(0);
      expect((await history(world))[0]).toMatchObject({ started: 1, completed: 1, incomplete: false });
    }),
  );

  it("shows the backlog of a queue that nobody serves, and the tasks that gave up there", () =>
    inWorld(async (world) => {
      await world.client().submitMany(upTo(7).map(() => job({ scheduleToStartTimeout: "4m" })));
      await world.sleep("2s");
      expect(await history(world)).toMatchObject([{ backlog: 7 }]);
      await world.sleep("7m");
      const minutes = await history(world);
      expect(minutes.slice(1, 4).map(({ backlog }) => backlog)).toEqual([7, 7, 7]);
      expect(minutes[4]).toMatchObject({ failed: 7, byActivity: { echo: { ...NOTHING, failed: 7 } } });
      expect(minutes[6]).toMatchObject({ backlog: 0, ...NOTHING });
    }));

  it("counts a cancelled run as started and a lost one as retried, and says that it has missed the lost one's start", () =>
    inWorld(async (world) => {
      const doomed = await serve(world, {}, { concurrency: 2 });
      const [lost, cancelled] = [
        await world.client().submit(job({ activity: "hold" })),
        await world.client().submit(job({ activity: "hold" })),
      ];
      await started(world, 2);
      await cancelled.cancel();
      doomed.kill();
      await reaches(world, lost, "parked");
      await world.sleep("2m");
      const minutes = await history(world);
      expect(minutes[0]).toMatchObject({ started: 1, incomplete: true });
      expect(sumOf(minutes, ({ retried }) => retried)).toBe(1);
    }));

  it("says which minutes no sweep came for, during the outage and after it", () =>
    inWorld(async (world) => {
      await serve(world);
      await world.sleep("3m");
      const resumeTicks = world.outage("scheduler");
      await world.sleep("1m");
      await (await world.client().submit(job())).result();
      await world.sleep("6m");
      const missed = { backlog: null, completed: 0, incomplete: true };
      expect((await history(world))[4]).toMatchObject(missed);
      resumeTicks();
      await world.sleep("5m");
      const minutes = await history(world);
      expect(minutes[4]).toMatchObject(missed);
      for (const minute of [minutes[0], minutes[13]]) expect(minute).toMatchObject({ backlog: 0, incomplete: false });
      expect(historyView(minutes, {}).join("\n")).toMatch(/\d+ minutes may have gone unrecorded/);
    }));

  it("counts a worker's queues apart, where its heartbeats are minutes apart", () =>
    inWorld(
      async (world) => {
        await serve(world, {}, { queues: ["other", "q"] });
        for (const queue of ["q", "other", "q"]) {
          await world.sleep("5m");
          await (await world.client().submit(job({ queue }))).result();
        }
        await world.sleep("1s");
        expect(talliesOf(world).length).toBeLessThanOrEqual(4);
        await world.sleep("3m");
        const minutes = await history(world);
        expect(minutes.flatMap(({ completed }, index) => (completed > 0 ? [[index, completed]] : []))).toEqual([
          [5, 1],
          [15, 1],
        ]);
        expect(minutes.slice(0, -1).filter(({ incomplete }) => incomplete)).toEqual([]);
      },
      { config: { workerLease: "1h" } },
    ));

  it("names the busiest activities, as text, and has the others in its totals", () =>
    inWorld(async (world) => {
      const names = ["__proto__", "constructor", "a.b#c", ...upTo(57).map((index) => `z${index}`)];
      await world.client().submitMany([...names, ...names.slice(0, 3)].map((activity) => job({ activity })));
      await serve(world, Object.fromEntries(names.map((name) => [name, () => 1])), { concurrency: 64 });
      await world.sleep("3m");
      const [minute] = await history(world);
      expect(minute).toMatchObject({ started: 63, completed: 63, incomplete: false });
      const named = new Map(Object.entries(minute.byActivity));
      expect(named.size).toBe(ACTIVITIES_A_MINUTE);
      for (const name of names.slice(0, 3)) expect(named.get(name)).toEqual({ ...NOTHING, started: 2, completed: 2 });
      expect(historyView([minute], { byActivity: true }).map((line) => render(line))).toContainEqual(
        expect.stringMatching(/^2027-01-04 09:00 +__proto__ +2 +2 +0 +0$/),
      );
    }));

  it("reaches back 7 days in pages, and its items expire after that", () =>
    inWorld(async (world) => {
      const worker = await serve(world);
      await (await world.client().submit(job())).result();
      await world.sleep("3m");
      await worker.stop();
      for (const { ttl } of sheets(world)) expect(ttl.N * 1000).toBe(Date.parse("2027-01-04T09:01:00Z") + 7 * DAY);
      await world.skip("6d");
      expect((await history(world))[0].completed).toBe(1);
      await world.skip("2d");
      const minutes = await history(world, "30d");
      expect(new Set(minutes.map(({ at }) => at)).size).toBe(minutes.length);
      expect(minutes.length - 7 * 24 * 60).toBe(1);
      expect(sumOf(minutes, ({ completed }) => completed)).toBe(0);
      expect(await world.client().queues.history("q")).toHaveLength(61);
    }));

  it("is one write for a busy minute, and leaves nothing to do at rest", () =>
    inWorld(async (world) => {
      await world.sleep("1m");
      await Promise.all(upTo(3).map(() => serve(world, {}, { concurrency: 8 })));
      for (const _ of upTo(30)) await (await world.client().submit(job())).result();
      await world.sleep("10m");
      expect(sheets(world)).toHaveLength(1);
      expect(world.calls.filter(({ body }) => /"(H#|X#gaps)/.test(body))).toHaveLength(1);
      expect(talliesOf(world).flatMap(([, { M }]) => Object.keys(M))).toEqual([]);
    }));

  it("marks a minute in which a worker left before its report could be tallied", () =>
    inWorld(async (world) => {
      const worker = await serve(world, { echo: () => world.sleep("2s") });
      const task = await world.client().submit(job());
      await started(world);
      let writes = 0;
      const isTally = ({ operation, subject }) => operation === "UpdateItem" && subject.startsWith("W#");
      world.intercept((call) => (isTally(call) && ++writes === 1 ? { stallMs: 1000 } : undefined));
      await reaches(world, task, "completed");
      await world.invoke("census", { v: 1, op: "deregister", args: { worker: worker.id } });
      await world.sleep("5m");
      expect((await history(world))[0]).toMatchObject({ completed: 0, incomplete: true });
    }));

  it("marks a minute in which a report was sent again, and counts its run once", () =>
    inWorld(async (world) => {
      await serve(world);
      let reports = 0;
      const isReport = ({ operation, body }) => operation === "Invoke" && body.includes('"completed"');
      world.intercept((call) => (isReport(call) && ++reports === 1 ? "loseReply" : undefined));
      await (await world.client().submit(job())).result();
      await world.sleep("5m");
      expect((await history(world))[0]).toMatchObject({ completed: 1, incomplete: true });
    }));

  it("marks a minute in which calls failed before they could start, without a write for each", () =>
    inWorld(async (world) => {
      const client = world.client();
      for (const _ of upTo(20)) await expect(client.call(job({ timeout: "1s" }))).rejects.toThrow();
      await world.sleep("5m");
      expect((await history(world)).slice(0, 2).map(({ incomplete }) => incomplete)).toEqual([true, false]);
      expect(sheets(world).length).toBeLessThan(5);
    }));

  it("refuses a start that is no time, and has nothing for one that is to come", () =>
    inWorld(async (world) => {
      await expect(history(world, "yesterday")).rejects.toThrow(/since must be a duration ago such as "2h", or/);
      await expect(world.client().queues.history("q", { from: "1h" })).rejects.toThrow(/from is not a known key/);
      expect(await history(world, "2030-01-01T00:00:00Z")).toEqual([]);
    }));
});

it("gives a queue with metrics, and no other, what a service objective needs", () =>
  inWorld(
    async (world) => {
      const failing = job({ activity: "fail", retry: { maxAttempts: 1 } });
      await world.client().submitMany([job(), job({ queue: "plain" }), failing]);
      await world.sleep("5s");
      await serve(world, { echo: () => world.sleep("2s"), fail }, { queues: ["q", "plain"], concurrency: 4 });
      await world.sleep("10s");
      const values = (metric: string, queue?: string) =>
        world.metrics
          .filter(({ name, dimensions }) => name === metric && dimensions.Queue === queue)
          .map(({ value }) => value);
      expect([values("TasksCompleted", "q"), values("TasksFailed", "q")]).toEqual([[1], [1]]);
      expect(values("WaitTime", "q").map((ms) => ms >= 5000 && ms < 7000)).toEqual([true, true]);
      expect(values("RunTime", "q").map((ms) => ms >= 2000)).toEqual([false, true]);
      for (const metric of ["TasksCompleted", "WaitTime", "RunTime"]) {
        expect([...values(metric, "plain"), ...values(metric)]).toEqual([]);
      }
    },
    { config: { queues: [{ name: "q", metrics: true }] } },
  ));
