import { describe, expect, it } from "vitest";
import { expectTask, job, reaches, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { inputsRun, results } from "../dispatch/scene.ts";
import { ONE, ORDERED, occupy, peak, TWO } from "../groups/scene.ts";
import { children, forking, inputsOf, runsOf, serveJobs, submitFork } from "./scene.ts";

const JOIN = { join: { activity: "work", input: "join" } };

describe("a job in a limited group", () => {
  it("keeps its children to the group's limit", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      await (await submitFork(world.client(), children(5, "work"), {}, { group: TWO })).result();
      expect(peak(runsOf(world, "work"))).toBe(2);
    }));

  it("holds no permit while it waits, so nested forks get through a group of one", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const task = await submitFork(client, [forking(children(2, "work", { delay: "2s" }))], JOIN, { group: ONE });
      await started(world, 2);
      await world.sleep("1s");
      expect(await client.groups.describe("g")).toMatchObject({ permits: 0, waiting: 0 });
      expect(await task.result()).toBe("join");
      expect(peak(runsOf(world, "work"))).toBe(1);
    }));

  it("keeps its children to the group's rate, unless they leave the group", () =>
    simulate({}, async (world) => {
      await serveJobs(world);
      const steps = [...children(3), ...children(3, "work", { group: null })];
      await (
        await submitFork(world.client(), steps, {}, { group: { key: "g", rateLimit: { perSecond: 1 } } })
      ).result();
      const starts = runsOf(world, "echo").map(({ startedAt }) => startedAt);
      expect(starts[2] - starts[0]).toBeGreaterThan(1900);
      expect(peak(runsOf(world, "work"))).toBe(3);
    }));
});

describe("a job in an ordered group", () => {
  it.each([
    ["its own", {}, { group: ORDERED }],
    ["its queue's", { queues: [{ name: "q", defaults: { group: ORDERED } }] }, {}],
  ])("that is %s runs its descendants one at a time, before the next job", (_whose, config, more) =>
    simulate({ config }, async (world) => {
      const client = world.client();
      const nested = forking([{ activity: "work", input: "nested", delay: "3s" }]);
      const first = await submitFork(client, [...children(2, "work"), nested], JOIN, more);
      const next = await client.submit(job({ activity: "work", input: "next", ...more }));
      await serveJobs(world);
      await results([first, next]);
      expect(inputsOf(world, "work")).toEqual([0, 1, "nested", "join", "next"]);
      expect(peak(runsOf(world, "work"))).toBe(1);
    }),
  );

  it("keeps its turn while children run outside the group, and gives it up when the last ends", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      await submitFork(client, children(3, "work", { group: null }), {}, { group: ORDERED });
      const next = await client.submit(job({ input: "next", group: ORDERED }));
      await next.result({ timeout: "5s" });
      expect(peak(runsOf(world, "work"))).toBe(3);
      expect(runsOf(world, "echo")[0].startedAt).toBeGreaterThan(runsOf(world, "work")[2].endedAt);
    }));

  it("gives up its turn when it fails", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      await submitFork(client, [{ activity: "flaky" }, ...children(3, "hold")], {}, { group: ORDERED });
      const next = await client.submit(job({ input: "next", group: ORDERED }));
      expect(await next.result({ timeout: "5s" })).toBe("next");
    }));

  it("waits for its turn again when it is retried, so that no other task comes between its children", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveJobs(world);
      const task = await submitFork(client, [...children(1, "flaky"), ...children(2, "work")], {}, { group: ORDERED });
      await reaches(world, task, "failed");
      await world.sleep("2s");
      const holder = await occupy(client, ORDERED);
      await world.until(() => runsOf(world, "hold").length > 0);
      const before = world.runs.length;

      await task.retry();
      const next = await client.submit(job({ input: "next", group: ORDERED }));
      await expectTask(task, { state: "parked", reason: "GROUP_AT_LIMIT" });
      await holder.cancel();
      await next.result({ timeout: "10s" });
      await expectTask(task, { state: "completed" });
      expect(inputsRun(world).slice(before)).toHaveLength(3 + 1);
      expect(runsOf(world, "split")).toHaveLength(1);
    }));
});
