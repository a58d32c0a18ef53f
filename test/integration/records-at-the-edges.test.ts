import { describe, expect, it } from "vitest";
import { spansOf } from "../../cli/tasks/timeline.ts";
import { job, reaches, serve, started } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";

const fail = (_input, ctx) => Promise.reject(new Error(`secret ${ctx.run}`));

/** The phases of a task that took a second or more, with their whole minutes. */
async function phasesOf(world, task) {
  const spans = spansOf(await task.describe(), world.now).filter(({ from, to }) => to - from >= 1000);
  return spans.map(({ phase, from, to }) => `${phase} ${Math.round((to - from) / 60_000)}`);
}

describe("a timeline", () => {
  it("counts a late timer as waiting", () =>
    simulate({}, async (world) => {
      await serve(world);
      const task = await world.client().submit(job({ delay: "1m" }));
      const restore = world.outage("expiry");
      await world.sleep("5m");
      restore();
      await task.result();
      expect(await phasesOf(world, task)).toEqual(["delayed 1", expect.stringMatching(/^waiting [45]/)]);
    }));

  it("keeps the wait of a retry that is cancelled", () =>
    simulate({}, async (world) => {
      const worker = await serve(world, { fail });
      const task = await world.client().submit(job({ activity: "fail", retry: { initialDelay: "1m" } }));
      await reaches(world, task, "delayed");
      await worker.stop();
      await world.sleep("4m");
      await task.cancel();
      expect(await phasesOf(world, task)).toEqual(["backing off 1", "waiting 3"]);
    }));

  it("keeps the wait of a task that nobody served, through its retry", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ scheduleToStartTimeout: "2m" }));
      await world.sleep("5m");
      await serve(world);
      await task.retry();
      await task.result();
      expect(await phasesOf(world, task)).toEqual(["waiting 2", "ended 3"]);
    }));

  it("keeps each wait of a task that is cancelled again and again", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job());
      await world.sleep("3m");
      await task.cancel();
      await world.sleep("2m");
      await task.retry();
      await world.sleep("1m");
      await task.cancel();
      expect(await phasesOf(world, task)).toEqual(["waiting 3", "ended 2", "waiting 1"]);
    }));
});

it("erases what workers quote of runs that their task has dropped", () =>
  simulate({}, async (world) => {
    const first = await serve(world, { fail });
    const retry = { maxAttempts: 13, initialDelay: "3s", factor: 1 };
    const task = await world.client().submit(job({ activity: "fail", retry }));
    await started(world);
    await world.client().workers.cordon(first.id);
    await serve(world, { fail });
    await reaches(world, task, "failed");
    await task.delete();
    expect(JSON.stringify(world.table.dump())).not.toContain("secret");
  }));

describe("a queue's history", () => {
  it("costs no heartbeat a write or its answer, however far apart they are", () =>
    simulate({ config: { workerLease: "15m" } }, async (world) => {
      await serve(world);
      const isDropping = ({ operation, request, body }) =>
        operation === "UpdateItem" && request.UpdateExpression.startsWith("REMOVE") && body.includes('"~');
      await world.sleep("30m");
      expect(world.calls.filter(isDropping)).toEqual([]);
      world.intercept((call) => (isDropping(call) ? "fail" : undefined));
      await (await world.client().submit(job())).result();
      await world.sleep("15m");
      expect(world.calls.some(isDropping)).toBe(true);
      expect(world.workerLogs.filter(({ level }) => level === "WARN" || level === "ERROR")).toEqual([]);
    }));

  it("has the minute in which one sweep's clock was ahead", () =>
    simulate({ start: "2027-01-04T09:00:10Z" }, async (world) => {
      await serve(world);
      await world.sleep("2m");
      let sweeper;
      const stop = world.intercept(({ role, actor, body }) => {
        if (role === "expiry" && body.includes("X#sweep")) sweeper ??= Object.assign(actor, { skewMs: 120_000 });
      });
      await world.tick("expiry");
      stop();
      sweeper.skewMs = 0;
      await (await world.client().submit(job())).result();
      await world.sleep("6m");
      const minutes = await world.client().queues.history("q", { since: "2027-01-04T09:00:00Z" });
      expect(minutes[2]).toMatchObject({ completed: 1 });
    }));
});

it("counts the start of a run that was cancelled within its minute, by a function that ended in the next", () =>
  simulate({ start: "2027-01-04T09:00:50Z" }, async (world) => {
    await serve(world);
    const task = await world.client().submit(job({ activity: "hold" }));
    await started(world);
    world.intercept(({ role, operation }) =>
      role === "submit" && operation === "SendMessage" ? { stallMs: 12_000 } : undefined,
    );
    await task.cancel();
    await world.sleep("2m");
    const [minute] = await world.client().queues.history("q", { since: "2027-01-04T09:00:00Z" });
    expect(minute).toMatchObject({ started: 1, incomplete: false });
  }));
