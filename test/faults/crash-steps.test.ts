import { describe, expect } from "vitest";
import { forking, serveJobs } from "../integration/jobs/scene.ts";
import { crashPoints } from "../support/crash-points.ts";
import { job, serve, started } from "../support/stage.ts";

const writesTask = ({ operation, subject }) => operation === "PutItem" && subject.startsWith("T#");
const isAboutSteps = (call) => /"SP#|"op":"steps?"/.test(call.body) || writesTask(call);
const isAboutTasks = ({ subject }) => /^(T|P|U)#/.test(subject);

const cleanup = { activity: "release", input: "c".repeat(1000) };
const activities = { release: () => {} };
const runsOf = (world, activity) => world.runs.filter((run) => run.activity === activity);
const cleanedUp = (world, task) =>
  world.until(async () => (await task.describe({ follow: true })).cleanup.hasEnded, { within: "15m" });

// The harness itself sees to it that each bad end has one cleanup, and that no step is left.
describe("at every crash point", () => {
  crashPoints("a step runs once, and a wait takes its answer", {
    focus: isAboutSteps,
    async arrange(world) {
      const worked = [];
      const flow = async (_input, ctx) => [
        await ctx.step("draft", () => worked.push("draft")),
        await ctx.step.waitFor("editor", { timeout: "1h" }),
      ];
      await serve(world, { flow });
      return worked;
    },
    async act(world) {
      const task = await world.client().submit(job({ activity: "flow" }));
      await world.sleep("1s");
      await task.resume("yes", { key: "editor" });
      return task.result();
    },
    check(_world, result, worked) {
      expect(result).toEqual([1, { timedOut: false, value: "yes" }]);
      expect(worked).toEqual(["draft"]);
    },
  });

  crashPoints("a job that fails is cleaned up once, and then gives up its key", {
    focus: writesTask,
    arrange: (world) => serveJobs(world, activities),
    async act(world) {
      const failing = job({ activity: "pass", input: { activity: "reject" }, cleanup, unique: { key: "k" } });
      const task = await world.client().submit(failing);
      await world.until(() => runsOf(world, "release").length > 0, { within: "15m" });
      return task;
    },
    async check(world) {
      expect(runsOf(world, "release")).toMatchObject([{ input: cleanup.input }]);
      expect(await world.client().submit(job({ unique: { key: "k" } }))).toMatchObject({ created: true });
    },
  });

  crashPoints("the cleanup of a cancelled job waits for a child's handler", {
    focus: ({ body }) => /cleanup|cleansUp/.test(body),
    async arrange(world) {
      await serveJobs(world, { ...activities, deaf: () => world.sleep("2s") });
      const task = await world.client().submit(job({ ...forking([{ activity: "deaf" }]), cleanup }));
      await started(world, 2);
      return task;
    },
    async act(world, task) {
      await task.cancel();
      await world.until(() => runsOf(world, "release").length > 0, { within: "15m" });
    },
    check: (world) => expect(runsOf(world, "release")).toHaveLength(1),
  });

  crashPoints("a retry after a cleanup begins the job again, and takes its key", {
    focus: (call) => isAboutTasks(call) && call.role === "submit",
    async arrange(world) {
      const begin = (_input, ctx) => ctx.continueWith({ activity: ctx.run === 1 ? "reject" : "echo", input: "again" });
      await serveJobs(world, { ...activities, begin });
      const headers = { trace: "h".repeat(1000) };
      const task = await world.client().submit(job({ activity: "begin", cleanup, headers, unique: { key: "k" } }));
      await cleanedUp(world, task);
      await world.sleep("1s");
      return task;
    },
    act: (_world, task) => task.retry().then(() => task.result()),
    check(world, result) {
      expect(result).toBe("again");
      expect(world.runs.map(({ activity }) => activity)).toEqual(["begin", "reject", "release", "begin", "echo"]);
    },
  });
});
