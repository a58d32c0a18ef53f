import { describe, expect, it } from "vitest";
import { job } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";
import { forking, serveJobs, tasksOf } from "./scene.ts";

const config = {
  queues: [
    { name: "q", defaults: { timeout: "3h", priority: 5, retry: { maxAttempts: 9 } } },
    { name: "quick", defaults: { timeout: "1m", priority: 2 } },
  ],
};

/** The ways in which one task starts another. */
const WAYS = {
  "a next step": (step) => ({ activity: "pass", input: step }),
  "a child": (step) => forking([step]),
  "a join": (step) => forking([], { join: step }),
};

describe.each(Object.entries(WAYS))("%s", (_way, starting) => {
  /** Runs a task that starts `step` on the queue `quick`, and gives the options that the step then has. */
  async function optionsOf(world, parentOptions: object, step: object) {
    const client = world.client();
    await serveJobs(world, {}, { node: "n1" });
    await serveJobs(world, {}, { queues: ["quick"], node: "n2" });
    const task = await client.submit(
      job({ ...starting({ activity: "echo", queue: "quick", ...step }), ...parentOptions }),
    );
    await task.result({ timeout: "5s" });
    return (await tasksOf(client, task))[1].options;
  }

  it("takes its parent's own options, and the defaults of its own queue", () =>
    simulate({ config }, async (world) => {
      expect(await optionsOf(world, { priority: 1, retry: { factor: 3 } }, {})).toEqual({
        timeout: 60_000,
        priority: 1,
        retry: { factor: 3 },
      });
    }));

  it("can drop its parent's node, or any other option", () =>
    simulate({ config }, async (world) => {
      const options = await optionsOf(world, { node: "n1", priority: 1 }, { node: null, priority: null });
      expect(options).toEqual({ timeout: 60_000, priority: 2 });
    }));
});
