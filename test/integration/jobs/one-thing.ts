import { describe, expect, it } from "vitest";
import { job, reaches } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { children, forking, runsOf, serveJobs, submitFork } from "./scene.ts";

const WAIT = { activity: "wait" };
const wait = (_input, ctx) => ctx.resumeValue ?? ctx.suspend();

/** Gives a handle on the latest task that has run `wait`, once `count` such runs have been made. */
async function waiter(world, count: number) {
  const run = await world.until(() => runsOf(world, "wait")[count - 1]);
  return world.client().task(run.taskId);
}

describe("a job is one thing", () => {
  it("to a schedule that skips while a run is unfinished", () =>
    simulate({}, async (world) => {
      const { schedules } = world.client();
      await serveJobs(world, { wait });
      const skips = async () => (await schedules.describe("s")).recentSkips.length;
      await schedules.put(job({ name: "s", cron: "* * * * *", overlap: "skip", ...forking([WAIT], { join: WAIT }) }));
      for (const runs of [1, 3]) {
        const step = await waiter(world, runs);
        await world.sleep("1m");
        expect(await skips()).toBeGreaterThan(0);
        expect(runsOf(world, "split")).toHaveLength(1);
        await step.resume("go");
      }
      await world.until(() => runsOf(world, "split").length === 2, { within: "1m" });
    }));

  it("to a sequence, whose checkpoint passes an item only when its join has completed", () =>
    simulate({}, async (world) => {
      const { sequences } = world.client();
      await serveJobs(world, { wait });
      const checkpoint = async () => (await sequences.describe("s")).checkpoint;
      await sequences.create({ name: "s", queue: "q", activity: "split" });
      await sequences.append("s", [forking([...children(1), WAIT], { join: WAIT }).input]);
      for (const runs of [1, 3]) {
        const step = await waiter(world, runs);
        await world.sleep("1s");
        expect(await checkpoint()).toBe(0);
        await step.resume("go");
      }
      await world.until(async () => (await checkpoint()) === 1, { within: "2s" });
    }));

  it("to a sequence, which a failed child blocks until the item is retried, whatever the retention", () =>
    simulate({ config: { retention: "1s", failedRetention: "1s" } }, async (world) => {
      const { sequences } = world.client();
      const worker = await serveJobs(world);
      await sequences.create({ name: "s", queue: "q", activity: "split" });
      await sequences.append("s", [forking([...children(1), { activity: "flaky" }]).input]);
      await world.until(async () => (await sequences.describe("s")).blockedAt === 1);
      await worker.stop();
      await world.skip("10m");
      await serveJobs(world);
      await sequences.retry("s", 1);
      await world.until(async () => (await sequences.describe("s")).checkpoint === 1, { within: "10s" });
      expect(world.runs.map(({ activity }) => activity).sort()).toEqual(["echo", "flaky", "flaky", "split"]);
    }));

  it("to a unique key, which is taken until the join has ended", () =>
    simulate({}, async (world) => {
      await serveJobs(world, { wait });
      const submit = () => submitFork(world.client(), [WAIT], { join: WAIT }, { unique: { key: "k" } });
      const first = await submit();
      for (const runs of [1, 3]) {
        const step = await waiter(world, runs);
        expect(await submit()).toMatchObject({ id: first.id, created: false });
        await step.resume("go");
      }
      await first.result();
      expect(await submit()).toMatchObject({ created: true });
    }));

  it.each([
    ["with", { join: { activity: "work" } }],
    ["without", {}],
  ])("to a debounce key, whose next task waits for the whole of a job %s a join", (_join, options) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const debounce = { key: "k", window: "1s" };
      const first = await submitFork(client, children(3, "work"), { concurrency: 1, ...options }, { debounce });
      await reaches(world, first, "suspended");
      const next = await submitFork(client, [], {}, { debounce });
      await next.result({ timeout: "10s" });
      expect(next.id).not.toBe(first.id);
      expect(runsOf(world, "split")[1].startedAt).toBeGreaterThan(runsOf(world, "work").at(-1).endedAt);
    }),
  );
});
