import { describe, expect, it } from "vitest";
import { outlineOf, readJob } from "../../../cli/tasks/job-tree.ts";
import { timelineOf } from "../../../cli/tasks/timeline.ts";
import { DAY, MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import { job, reaches, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { collect, failure, heard } from "./stage.ts";

const LONG = `${"A long preamble. ".repeat(20)}The disk is full.`;
const boom = () => Promise.reject(new RangeError(LONG, { cause: new Error("ENOSPC") }));

const between = (from: string, to: string) => Date.parse(to) - Date.parse(from);
const outcomesOf = async (task) => (await task.describe()).runs.map(({ outcome }) => outcome);
const about = (ms: number, slack = 1500) => expect.toSatisfy((actual) => Math.abs(actual - ms) < slack);

async function timeline(world, task) {
  const whole = await readJob(world.client(), await task.describe(), 1000);
  return timelineOf(whole.tasks, outlineOf(whole, task.id), world.now);
}
const byPhase = ({ totals }) => Object.fromEntries(totals.map(({ phase, ms }) => [phase, ms]));

describe("a task's record", () => {
  it("has every run with its times, its place and its whole error, and the timeline accounts for all its time", () =>
    simulate({}, async (world) => {
      const client = world.client();
      async function mixed(_, ctx) {
        await world.sleep("5s");
        return [boom, () => ctx.sleep("30s"), () => ctx.suspend(), () => "done"][ctx.run - 1]();
      }
      const task = await client.submit(job({ activity: "mixed", delay: "10s", retry: { initialDelay: "4s" } }));
      await world.sleep("30s");
      const worker = await serve(world, { mixed }, { node: "gpu-7" });
      await started(world);
      expect(await outcomesOf(task)).toEqual([undefined]);
      await reaches(world, task, "suspended");
      await world.sleep("1m");
      await task.resume();
      await task.result();

      const { runs, runsDropped, attempts, createdAt, finishedAt } = await task.describe();
      const place = { worker: worker.id, node: "gpu-7" };
      expect(runs).toMatchObject([
        { run: 1, attempt: 1, ...place, outcome: "failed", error: { code: "ACTIVITY_FAILED", message: LONG } },
        { run: 2, attempt: 2, ...place, outcome: "slept" },
        { run: 3, attempt: 2, ...place, outcome: "suspended" },
        { run: 4, attempt: 2, ...place, outcome: "completed", endedAt: finishedAt },
      ]);
      expect(runs[0].error.details.stack).toContain("Caused by: Error: ENOSPC");
      expect(runsDropped).toBe(0);
      expect(attempts).toMatchObject([{ run: 1, error: { message: expect.stringMatching(/^.{199}…$/) } }]);
      const [listed] = await collect(client.tasks.list({ root: task.id }));
      expect(listed.runs[0].error).toEqual({ ...attempts[0].error, retryable: false, details: {} });

      const drawn = await timeline(world, task);
      expect(byPhase(drawn)).toEqual({
        delayed: about(10 * SECOND),
        waiting: about(20 * SECOND),
        running: about(20 * SECOND),
        "backing off": about(4 * SECOND),
        sleeping: about(30 * SECOND),
        suspended: about(MINUTE, 5 * SECOND),
      });
      expect(drawn.totals.reduce((sum, { ms }) => sum + ms, 0)).toBe(between(createdAt, finishedAt));
    }));

  it("has the runs that were handed back, lost and cancelled, and the time until a retry", () =>
    simulate({}, async (world) => {
      const task = await world.client().submit(job({ activity: "hold" }));
      const leaving = await serve(world);
      await started(world, 1);
      await leaving.stop({ grace: 0 });
      const doomed = await serve(world);
      await started(world, 2);
      doomed.kill();
      await serve(world);
      await started(world, 3);
      await task.cancel();
      expect(await outcomesOf(task)).toEqual(["handedBack", "lost", "cancelled"]);
      await world.sleep("1m");
      await task.retry();
      await started(world, 4);
      expect(byPhase(await timeline(world, task)).ended).toEqual(about(MINUTE));
      await task.cancel();
    }));

  it("keeps the last 10 failures and the last 20 other runs, counts the rest, and lets their errors go", () =>
    simulate({}, async (world) => {
      const restless = (_, ctx) => (ctx.run <= 12 ? boom() : ctx.run < 37 ? ctx.sleep("1s") : "done");
      await serve(world, { restless });
      const task = await world
        .client()
        .submit(job({ activity: "restless", retry: { maxAttempts: 20, maxDelay: "1s" } }));
      await task.result();
      const { runs, runsDropped } = await task.describe();
      const range = (from, count) => Array.from({ length: count }, (_, index) => from + index);
      expect(runs.map(({ run }) => run)).toEqual([...range(3, 10), ...range(18, 20)]);
      expect(runsDropped).toBe(7);
      const { rows } = await timeline(world, task);
      expect(rows[0].spans.filter(({ phase }) => phase === "unknown")).toHaveLength(2);

      const items = world.table.dump();
      expect(items.filter(({ pk }) => pk.S.startsWith("P#"))).toHaveLength(10);
      expect(items.find(({ pk }) => pk.S === `T#default#${task.id}`).doc.S).not.toContain("ENOSPC");
    }));

  it("counts the wait for a group as waiting", () =>
    simulate({}, async (world) => {
      const worker = await serve(world, { slow: () => world.sleep("3s") }, { concurrency: 2 });
      const starts = heard(worker, "started");
      const request = job({ activity: "slow", group: { key: "g", concurrency: 1 } });
      await world.client().submit(request);
      const second = await world.client().submit(request);
      await second.result();
      const [{ readyAt, startedAt }] = (await second.describe()).runs;
      expect([between(readyAt, startedAt), starts[1].queueMs]).toEqual([about(3000, 500), about(3000, 500)]);
    }));
});

describe("a handler", () => {
  it("is told its job's first task and its last attempt, and its log names the job", () =>
    simulate({}, async (world) => {
      const lines = [];
      const seen = [];
      const write = (fields, message) => lines.push([fields, message]);
      const logger = { debug: write, info: write, warn: write, error: write };
      function note(next, ctx) {
        seen.push([ctx.root, ctx.maxAttempts]);
        ctx.log.info("Noted.");
        return next ? ctx.continueWith({ activity: "note", ...next }) : null;
      }
      await serve(world, { note }, { logger });
      const input = { retry: { for: "1h" }, input: { retry: { maxAttempts: 7 } } };
      await (await world.client().submit(job({ id: "first", activity: "note", input }))).result();
      expect(seen).toEqual([
        ["first", 3],
        ["first", Number.POSITIVE_INFINITY],
        ["first", 7],
      ]);
      const noted = lines.filter((line) => line.includes("Noted.")).map((line) => line.find((part) => part.taskId));
      expect(noted).toMatchObject([{ root: "first" }, { root: "first" }, { root: "first" }]);
    }));
});

describe("a job whose early links are past their retention", () => {
  it.for([3, 60])("lists the %i links that are still kept, after a gap", (kept) =>
    simulate({}, async (world) => {
      const activities = {
        begin: (_, ctx) => ctx.continueWith({ activity: "draft" }),
        draft: (_, ctx) => ctx.continueWith({ activity: "approve" }),
        approve: (_, ctx) => (ctx.run === 1 ? ctx.suspend() : ctx.continueWith({ activity: "send", input: kept - 1 })),
        send: (left, ctx) => (left > 1 ? ctx.continueWith({ activity: "send", input: left - 1 }) : "sent"),
      };
      const worker = await serve(world, activities);
      const task = await world.client().submit(job({ activity: "begin" }));
      await world.until(async () => (await task.describe({ follow: true })).state === "suspended");
      await worker.stop();
      await world.skip(8 * DAY);
      await serve(world, activities);
      await task.resume();
      await task.result();

      const listed = await collect(world.client().tasks.list({ root: task.id }));
      expect(listed.map(({ activity }) => activity)).toEqual(["begin", "approve", ...Array(kept - 1).fill("send")]);
      const drawn = await timeline(world, task);
      expect(drawn.rows.slice(0, 3)).toMatchObject([
        { activity: "begin" },
        { gap: expect.stringContaining("past their retention") },
        { activity: "approve" },
      ]);
      expect(byPhase(drawn)).toMatchObject({ suspended: about(8 * DAY, MINUTE), unknown: about(0) });
    }),
  );
});

describe("events", () => {
  it("say how many tasks wait, and close an incident that ends by cancels", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const submitted = await client.submitMany([job(), job(), job()]);
      await world.until(() => world.events.length > 0);
      for (const { task } of submitted) await task.cancel();
      await world.until(() => world.events.length > 1);
      expect(world.events).toMatchObject([
        {
          type: "DispatchParked",
          detail: { waiting: 3, summary: expect.stringMatching(/waiting: 3.*npx taskberth why q/) },
        },
        { type: "DispatchCleared", detail: { waiting: 0, reason: world.events[0].detail.reason, page: false } },
      ]);
    }));

  it("name the worker and the node of a task's last run", () =>
    simulate({ config: { queues: [{ name: "q", taskEvents: true }] } }, async (world) => {
      const worker = await serve(world, { boom }, { node: "gpu-7" });
      await failure((await world.client().submit(job({ activity: "boom", retry: { maxAttempts: 1 } }))).result());
      await world.until(() => world.events.length > 0);
      expect(world.events).toMatchObject([{ type: "TaskFailed", detail: { worker: worker.id, node: "gpu-7" } }]);
    }));
});
