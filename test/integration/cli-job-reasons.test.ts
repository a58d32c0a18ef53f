import { describe, expect, it } from "vitest";
import { lookAround, reportQueue } from "../../cli/explain/survey.ts";
import { explainFailures } from "../../cli/explain/task.ts";
import { Tracer } from "../../cli/explain/tracer.ts";
import { collect } from "../../cli/output/listing.ts";
import { outlineOf, readJob } from "../../cli/tasks/job-tree.ts";
import { told } from "../support/cli.ts";
import { simulate, type World } from "../support/world/index.ts";

const transcode = { queue: "gpu", activity: "transcode" };
const forking = (...children) => ({ activity: "fork", input: children });

/** A world with a worker on "cpu", and none on "gpu". */
function withWorker(body) {
  return simulate({}, async (world: World) => {
    const client = world.client();
    const activities = {
      quick: () => null,
      slow: (_, ctx) => world.sleep("30m", ctx.signal),
      fail: () => Promise.reject(new Error("No luck.")),
      fork: (children, ctx) => ctx.fork(children),
      next: (step, ctx) => ctx.continueWith(step),
    };
    await world.worker({ queues: ["cpu"], concurrency: 20, activities });
    const submit = (id, fields) => client.submit({ id, queue: "cpu", ...fields });
    async function around() {
      await world.sleep("5s");
      return lookAround(client, {});
    }
    async function why(id) {
      const tracer = new Tracer(client, await around());
      const finding = await tracer.explainTask(await client.task(id).describe({ follow: true }));
      return { ...told(finding), calls: tracer.calls };
    }
    async function whyQueue(name) {
      const seen = await around();
      return reportQueue(await client.queues.describe(name), seen).findings.map(told);
    }
    await body({ world, client, activities, submit, around, why, whyQueue });
  });
}

describe("a parent", () => {
  it("is stuck where nobody offers what its children need, and the cancel that is offered is the job's", () =>
    withWorker(async ({ submit, why }) => {
      await submit("video", forking(...Array(5).fill({ activity: "quick" }), transcode, transcode, transcode));
      expect(await why("video")).toMatchObject({
        level: "stuck",
        reason: "WAITS_FOR_CHILDREN",
        rootReason: "NO_LIVE_POLLERS",
        text: expect.stringContaining(
          'waits for 3 of 8 children. They are parked on "gpu", where no worker offers "transcode".',
        ),
        commands: ["npx taskberth work activities.mjs --queue gpu", "npx taskberth tasks cancel video"],
      });
    }));

  it("is fine while its children run, and says that it read only the first of them", () =>
    withWorker(async ({ submit, why }) => {
      await submit("video", forking(...Array(12).fill({ activity: "slow" })));
      expect(await why("video")).toMatchObject({
        level: "fine",
        text: expect.stringContaining("waits for 12 of 12 children. Of the first 10, 10 are running."),
      });
    }));

  it("is followed through a continuation, a nested fork and a group", () =>
    withWorker(async ({ client, submit, why }) => {
      const group = { key: "tenant", concurrency: 1 };
      await client.submit({ id: "holder", ...transcode, group });
      const inner = { activity: "next", input: forking({ activity: "quick", group }) };
      await submit("video", { activity: "next", input: forking({ activity: "slow" }, inner) });
      expect(await why("video")).toMatchObject({
        level: "stuck",
        rootReason: "NO_LIVE_POLLERS",
        text: expect.stringMatching(
          /1 waits for children of its own and 1 is running\..*It waits in the group "tenant"\..*"holder" holds the permit\. It is parked on "gpu"/,
        ),
      });
    }));

  it("is followed for a bounded number of calls, however deep its forks go", () =>
    withWorker(async ({ world, submit, why }) => {
      const later = { activity: "quick", delay: "1h" };
      let job: object = transcode;
      for (let depth = 0; depth < 21; depth++) job = forking(job, later, later);
      await submit("video", job);
      await world.sleep("20s");
      const { calls, commands } = await why("video");
      expect(calls).toBeLessThan(66);
      expect(commands).toEqual([expect.stringContaining("npx taskberth why --task cont:")]);
    }));

  it("that failed is told the error of the descendant which failed first", () =>
    withWorker(async ({ submit, why }) => {
      await submit("video", forking(forking({ activity: "fail", retry: { maxAttempts: 1 } })));
      expect(await why("video")).toMatchObject({
        reason: "CHILD_FAILED",
        rootReason: "ACTIVITY_FAILED",
        text: expect.stringMatching(/\("fail" on "cpu"\) failed .* No luck\.$/),
        commands: [expect.stringContaining("tasks describe cont:"), "npx taskberth tasks retry video"],
      });
    }));

  it("is told of a deadlock between two ordered groups", () =>
    withWorker(async ({ submit, why }) => {
      const ordered = (key) => ({ group: { key, ordered: true } });
      const into = (key) => ({
        activity: "next",
        input: { ...forking({ activity: "quick", ...ordered(key) }), delay: "2s" },
      });
      await submit("a", { ...into("second"), ...ordered("first") });
      await submit("b", { ...into("first"), ...ordered("second") });
      expect(await why("a")).toMatchObject({
        level: "stuck",
        rootReason: "DEADLOCK",
        commands: ["npx taskberth tasks cancel a"],
      });
    }));

  it("has the children that it waits for in its tree, even beyond what is read", () =>
    withWorker(async ({ world, client, submit }) => {
      const task = await submit(
        "video",
        forking(...Array(8).fill({ activity: "quick" }), { activity: "next", input: transcode }),
      );
      await world.sleep("5s");
      const job = await readJob(client, await task.describe(), 3);
      expect(job.isWhole).toBe(false);
      expect(outlineOf(job, "video")).toMatchObject([
        {
          children: [
            { task: { childIndex: 0 } },
            { task: { childIndex: 1 } },
            { task: { childIndex: 8, activity: "next" }, followsAnother: false },
            { task: { activity: "transcode", state: "parked" }, followsAnother: true },
            { folded: "6 others, not created or not read" },
          ],
        },
      ]);
    }));
});

describe("a task with a requirement", () => {
  const slow = { queue: "gpu", activity: "slow" };

  it("is told its own gap, and not that of the address beside it", () =>
    withWorker(async ({ world, activities, submit, why, whyQueue }) => {
      for (const _ of [1, 2]) await world.worker({ queues: ["gpu"], activities, labels: { vram: 16 }, concurrency: 1 });
      for (const id of ["a", "b", "plain"]) await submit(id, slow);
      await submit("large", { ...slow, requires: { vram: { min: 24 } } });
      await submit("pinned", { ...slow, requires: { build: "1.10" }, needs: { gpu: 2 } });
      expect(await why("large")).toMatchObject({
        level: "stuck",
        text: expect.stringContaining('It needs vram of at least 24; the 2 workers of "gpu" have 16.'),
        commands: ["npx taskberth work activities.mjs --queue gpu --label vram=24", "npx taskberth tasks cancel large"],
      });
      expect(await why("plain")).toMatchObject({ level: "slow", reason: "POLLERS_AT_CAPACITY" });
      expect((await whyQueue("gpu")).flatMap(({ commands }) => commands)).toEqual(
        expect.arrayContaining([
          "npx taskberth tasks cancel --queue gpu --activity slow --require 'vram>=24' --state parked",
          "npx taskberth tasks cancel --queue gpu --activity slow --require build=1.10 --need gpu=2 --state parked",
        ]),
      );
    }));

  it("is told of the worker that is earmarked, for it or against it", () =>
    withWorker(async ({ world, activities, submit, why }) => {
      await world.worker({ queues: ["gpu"], activities, resources: { gpu: 4 }, concurrency: 4 });
      for (const [id, gpu] of Object.entries({ running: 1, large: 4, small: 1 })) {
        await submit(id, { ...slow, needs: { gpu } });
        await world.sleep("10s");
      }
      expect((await why("large")).text).toMatch(/has a slot, but not 4 of gpu free\. The worker "\w+" is earmarked: /);
      expect((await why("small")).text).toMatch(/is earmarked for a "slow" task that needs 4 of gpu/);
    }));
});

describe("a broken machine", () => {
  const broken = { render: () => Promise.reject(new Error("device lost")) };
  const render = { queue: "gpu", activity: "render" };

  it("makes a retry wait for another worker", () =>
    withWorker(async ({ world, activities, submit, why }) => {
      await world.worker({ queues: ["gpu"], activities: { render: activities.slow }, concurrency: 1 });
      await submit("first", render);
      await world.worker({ queues: ["gpu"], activities: broken });
      await submit("second", render);
      expect((await why("second")).text).toMatch(/The task has failed on "\w+", so its retry waits for another worker/);
    }));

  it("is named with its summary, and is blamed in place of the handler", () =>
    withWorker(async ({ world, client, submit, around, whyQueue }) => {
      await world.worker({ queues: ["gpu"], node: "gpu-7", activities: broken });
      await submit("lost", { ...render, retry: { maxAttempts: 1 } });
      await world.sleep("2s");
      await world.worker({ queues: ["gpu"], activities: { render: () => world.sleep("100ms") }, concurrency: 2 });
      await client.submitMany(Array(12).fill(render));
      await world.sleep("10s");
      expect(await whyQueue("gpu")).toMatchObject([
        {
          reason: "WORKER_QUARANTINED",
          text: expect.stringMatching(/gpu-7 failed \d+ of \d+ with "device lost"/),
          commands: [expect.stringContaining("npx taskberth workers restore ")],
        },
      ]);
      const [failure] = explainFailures(await collect(client.tasks.list({ state: "failed" })), false, await around());
      expect(failure.facts.join(" ")).toMatch(/It ran only on "\w+", now quarantined\. gpu-7 failed/);
      expect(JSON.stringify(failure)).not.toContain("handler");
    }));
});
