import { describe, expect, it } from "vitest";
import { job, reaches, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { failure } from "../sdk/stage.ts";
import { children, forking, GATHER, serveJobs, submitFork } from "./scene.ts";

const key = "editor";

const APPROVING = {
  /** As in the manual. */
  publish: (_input, ctx) => ctx.resumeValue ?? ctx.suspend({ key }),
  /** It asks again after any answer but "yes". */
  review: (_input, ctx) => (ctx.resumeValue === "yes" ? ctx.run : ctx.suspend({ key })),
};

async function waiting(world: World, activity: string) {
  await serveJobs(world, APPROVING);
  const task = await world.client().submit(job({ activity }));
  await reaches(world, task, "suspended");
  return task;
}

async function waitsAgain(world: World, task): Promise<void> {
  await started(world, 2);
  await reaches(world, task, "suspended");
}

describe("an approval", () => {
  it("on a used key is heard when it names the suspension, which a bare repeat is told", () =>
    simulate({}, async (world) => {
      const task = await waiting(world, "review");
      const first = (await task.describe()).suspension;
      await task.resume("no", { key });
      await waitsAgain(world, task);
      const { suspension } = await task.describe();
      expect(await task.resume("no", { key })).toEqual({ outcome: "repeated", suspension });
      expect(await task.resume("no", { key, suspension: first })).toEqual({ outcome: "repeated", suspension });
      expect(await task.resume("yes", { key, suspension })).toEqual({ outcome: "woken" });
      expect(await task.result()).toBe(3);
      expect(await task.resume("yes", { key, suspension })).toEqual({ outcome: "repeated" });
    }));

  it("without a value does not use up the key that its handler then asks for again", () =>
    simulate({}, async (world) => {
      const task = await waiting(world, "publish");
      await task.resume(undefined, { key });
      await waitsAgain(world, task);
      expect(await task.resume("approved", { key })).toEqual({ outcome: "woken" });
      expect(await task.result()).toBe("approved");
    }));

  it.each([
    ["a child", children(1, "publish")],
    ["a child of a child", [forking(children(1, "publish"))]],
  ])("that is sent to a job is refused with the id of %s that waits for it", (_name, steps) =>
    simulate({}, async (world) => {
      await serveJobs(world, APPROVING);
      const client = world.client();
      const task = await submitFork(client, steps, GATHER);
      const { taskId } = await world.until(() => world.runs.find(({ activity }) => activity === "publish"));
      await reaches(world, client.task(taskId), "suspended");
      const refusal = await failure(task.resume("approved", { key }));
      expect(refusal).toMatchObject({ code: "INVALID_STATE", details: { childId: taskId } });
      expect(await task.resume("later", { key: "for the join" })).toEqual({ outcome: "kept" });
      await client.task(taskId).resume("approved", { key });
      expect(await task.result()).toMatchObject([{ state: "completed" }]);
    }),
  );

  it("that was kept for a join before a child came to wait for it names that child when it is sent again", () =>
    simulate({}, async (world) => {
      await serveJobs(world, APPROVING);
      const task = await submitFork(world.client(), children(1, "publish", { delay: "5s" }), GATHER);
      expect(await task.resume("approved", { key })).toEqual({ outcome: "kept" });
      const { taskId } = await world.until(() => world.runs.find(({ activity }) => activity === "publish"));
      await reaches(world, world.client().task(taskId), "suspended");
      expect(await failure(task.resume("approved", { key }))).toMatchObject({ details: { childId: taskId } });
    }));
});
