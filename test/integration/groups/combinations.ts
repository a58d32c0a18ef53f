import { describe, expect, it } from "vitest";
import { expectTask, job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { inputsRun, results, submitAll } from "../dispatch/scene.ts";
import { ONE, occupy, peak, serveAmply, submitWork, TWO, upTo } from "./scene.ts";

describe("a group", () => {
  it("leaves a task its priority in its queue", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const tasks = [
        await client.submit(job({ input: "low", priority: 5, group: TWO })),
        await client.submit(job({ input: "plain" })),
        await client.submit(job({ input: "high", priority: 1, group: TWO })),
      ];
      await serve(world);
      await results(tasks);
      expect(inputsRun(world)).toEqual(["high", "plain", "low"]);
    }));

  it("leaves a tenant its fair share beside another's backlog", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const large = await submitWork(client, undefined, Array(10).fill("large"), { fairnessKey: "large" });
      const small = await submitWork(client, TWO, Array(3).fill("small"), { fairnessKey: "small" });
      await serveAmply(world, {}, { concurrency: 1 });
      await results([...large, ...small]);
      expect(inputsRun(world).lastIndexOf("small")).toBeLessThan(8);
    }));

  it("holds across a queue's partitions", () =>
    simulate({ config: { queues: [{ name: "q", partitions: 8 }] } }, async (world) => {
      const tasks = await submitWork(world.client(), { key: "g", concurrency: 3 }, upTo(9));
      await serveAmply(world, {}, { concurrency: 2 });
      await serveAmply(world, {}, { concurrency: 2 });
      await results(tasks);
      expect(peak(world.runs)).toBe(3);
    }));

  it("starts nothing on a paused queue, and holds when the queue is resumed", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await client.queues.pause("q");
      const tasks = await submitWork(client, TWO, upTo(5));
      await world.sleep("10s");
      expect(world.runs).toEqual([]);
      await expectTask(tasks[0], { reason: "QUEUE_PAUSED" });
      await client.queues.resume("q");
      await results(tasks);
      expect(peak(world.runs)).toBe(2);
    }));

  it("takes none of its queue's rate for the tasks that it holds back", () =>
    simulate({ config: { queues: [{ name: "q", rateLimit: { perSecond: 1 } }] } }, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await submitWork(client, ONE, upTo(10), { activity: "hold" });
      await results(await submitAll(client, 3));
      expect(world.runs).toHaveLength(4);
      expect(world.runs[3].startedAt - world.runs[0].startedAt).toBeLessThan(3500);
    }));

  it("can come from a queue's defaults, which a task's own replaces whole", () =>
    simulate({ config: { queues: [{ name: "q", defaults: { group: ONE } }] } }, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await results(await submitWork(client, undefined, upTo(3)));
      expect(peak(world.runs)).toBe(1);
      await results(await submitWork(client, { key: "own", rateLimit: { perSecond: 50 } }, upTo(3)));
      expect(peak(world.runs)).toBe(3);
    }));

  it("that is its queue's default holds a call too", () =>
    simulate({ config: { queues: [{ name: "q", defaults: { group: ONE } }] } }, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await submitWork(client, undefined, ["first"]);
      await client.call(job({ activity: "work" }));
      expect(peak(world.runs)).toBe(1);
    }));

  it("is joined by a delayed task only when that is due", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const [delayed] = await submitWork(client, ONE, ["delayed"], { delay: "30s" });
      const holder = await occupy(client, ONE);
      await world.sleep("10s");
      expect(await client.groups.describe("g")).toMatchObject({ running: 1, waiting: 0 });
      await world.sleep("25s");
      await expectTask(delayed, { state: "parked", reason: "GROUP_AT_LIMIT" });
      await holder.cancel();
      expect(await delayed.result({ timeout: "3s" })).toBe("delayed");
    }));

  it("holds the runs of a schedule", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { slow: () => world.sleep("90s") });
      await client.schedules.put({ name: "s", cron: "* * * * *", queue: "q", activity: "slow", group: ONE });
      await started(world, 2);
      expect(peak(world.runs)).toBe(1);
    }));

  it("holds the items of a sequence", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await client.sequences.create({ name: "s", queue: "q", activity: "work", concurrency: 5, group: TWO });
      await client.sequences.append("s", upTo(8));
      await world.until(async () => (await client.sequences.describe("s")).checkpoint === 8, { within: "10s" });
      expect(peak(world.runs)).toBe(2);
    }));

  it("holds the tasks of intake messages", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      for (const input of upTo(6)) world.queues.intake.send(job({ activity: "work", input, group: TWO }));
      await started(world, 6);
      expect(peak(world.runs)).toBe(2);
    }));

  it("can be entered and changed by a continuation", () =>
    simulate({}, async (world) => {
      await serveAmply(world, { step: (input, ctx) => ctx.continueWith({ activity: "work", input, group: ONE }) });
      const group = (n) => (n % 2 ? { key: "before", concurrency: 5 } : undefined);
      await results(await submitAll(world.client(), 4, (n) => ({ activity: "step", group: group(n) })));
      expect(peak(world.runs.filter(({ activity }) => activity === "work"))).toBe(1);
    }));

  it("lets accepted tasks go on during a drain", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const tasks = await submitWork(client, ONE, upTo(3));
      await client.drain();
      expect(await results(tasks)).toEqual(upTo(3));
    }));
});
