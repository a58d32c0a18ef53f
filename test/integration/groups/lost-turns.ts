import { expect, it } from "vitest";
import { job, serve, started } from "../../support/stage.ts";
import { simulate } from "../../support/world/index.ts";

/** Resolves when a call is met that is then stalled. */
function stallOnce(world, matches, stallMs) {
  return new Promise<void>((resolve) => {
    const stop = world.intercept((call) => {
      if (!matches(call)) return undefined;
      stop();
      resolve();
      return { stallMs };
    });
  });
}

it("lets a job's children past a retry that joined the line as its own turn was passing", () =>
  simulate({}, async (world) => {
    const activities = {
      deaf: () => world.sleep("2s"),
      split: (_input, ctx) => world.sleep("6s").then(() => ctx.fork([{ activity: "echo" }, { activity: "echo" }])),
    };
    await serve(world, activities, { concurrency: 2 });
    const submit = (activity) => world.client().submit(job({ activity, group: { key: "g", ordered: true } }));
    const [first, second] = [await submit("deaf"), await submit("split")];
    await started(world);
    await first.cancel();
    // The retry reads the group while the turn is still its own, and joins the line once that has passed on.
    await stallOnce(world, ({ role, subject }) => role === "census" && subject.startsWith("GR#"), 1000);
    stallOnce(world, ({ role, body }) => role === "submit" && body.includes("lastArrival"), 3000);
    await first.retry();
    await Promise.all([first, second].map((task) => task.result({ timeout: "1m" })));
    expect(world.runs.map(({ activity }) => activity)).toEqual(["deaf", "split", "echo", "echo", "deaf"]);
  }));
