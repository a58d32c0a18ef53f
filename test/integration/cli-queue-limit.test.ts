import { describe, expect, it } from "vitest";
import { lookAround } from "../../cli/explain/survey.ts";
import { Tracer } from "../../cli/explain/tracer.ts";
import { told } from "../support/cli.ts";
import { simulate, type World } from "../support/world/index.ts";

/** A world in which "vendor" runs one task at a time, though its worker has slots to spare. */
function withLimit(body) {
  return simulate({ config: { queues: [{ name: "vendor", concurrency: 1 }] } }, async (world: World) => {
    const client = world.client();
    const activities = {
      slow: (_, ctx) => world.sleep("30m", ctx.signal),
      deaf: () => world.sleep("30m"),
    };
    const startWorker = () => world.worker({ queues: ["vendor"], concurrency: 10, activities });
    const worker = await startWorker();
    async function submit(id, activity = "slow", fields = {}) {
      const task = await client.submit({ id, queue: "vendor", activity, ...fields });
      await world.sleep("1s");
      return task;
    }
    async function why(id) {
      const tracer = new Tracer(client, await lookAround(client, {}));
      return told(await tracer.explainTask(await client.task(id).describe()));
    }
    await body({ world, worker, startWorker, submit, why });
  });
}

describe("a task on a queue at its own limit", () => {
  const held = { level: "held", reason: "QUEUE_AT_LIMIT" };

  it("is held, and is not told to add a worker", () =>
    withLimit(async ({ submit, why }) => {
      for (const id of ["a", "b"]) await submit(id);
      expect(await why("b")).toMatchObject({
        ...held,
        text: expect.stringContaining("run 1 task at once, so more workers will not help. Its tasks hold 1 slot."),
        commands: [
          "npx taskberth tasks --queue vendor --state running",
          "npx taskberth workers --queue vendor",
          undefined,
        ],
      });
    }));

  it("is told that a cancelled handler still counts, and of no fault", () =>
    withLimit(async ({ world, submit, why }) => {
      const deaf = await submit("a", "deaf");
      await submit("b");
      await deaf.cancel();
      await world.sleep("10s");
      const finding = await why("b");
      expect(finding).toMatchObject({ ...held, text: expect.stringMatching(/hold 1 slot\..* cancelled or timed out/) });
      expect(finding.text).not.toContain("fault");
    }));

  it("is told of the dead worker that keeps the permit", () =>
    withLimit(async ({ world, worker, startWorker, submit, why }) => {
      for (const id of ["a", "b"]) await submit(id);
      worker.kill();
      await startWorker();
      await world.sleep("35s");
      expect(await why("b")).toMatchObject({
        ...held,
        text: expect.stringContaining(`"${worker.id}" stopped sending heartbeats.`),
      });
    }));

  it("is the root of the wait behind it in its group, whose limit it is no use to raise", () =>
    withLimit(async ({ submit, why }) => {
      await submit("a");
      for (const id of ["b", "c"]) await submit(id, "slow", { group: { key: "user", concurrency: 1 } });
      const finding = await why("c");
      expect(finding).toMatchObject({ level: "held", reason: "GROUP_AT_LIMIT", rootReason: "QUEUE_AT_LIMIT" });
      expect(finding.commands.join()).not.toContain("group limit");
    }));
});
