import { describe, expect } from "vitest";
import { crashPoints } from "../support/crash-points.ts";
import { job, reaches, serve, started } from "../support/stage.ts";

const large = (letter) => letter.repeat(5000);
const payloads = (world) => world.table.dump().filter(({ pk }) => pk.S.startsWith("P#"));

/** Lets every payload be audited, long after the tasks that have ended are gone. */
async function audit(world) {
  await world.skip("10d");
  await world.until(() => payloads(world).every(({ dt }) => Number(dt.N) > world.now));
}

// The harness itself sees to it that no stray payload outlasts its audit.
describe("at every crash point", () => {
  crashPoints("a chain keeps its input, and a resume that races its continueWith, through an audit", {
    async arrange(world) {
      const first = (_input, ctx) =>
        world.sleep("100ms").then(() => ctx.continueWith({ activity: "last", input: large("i"), delay: "20d" }));
      const worker = await serve(world, { first });
      const task = await world.client().submit(job({ activity: "first" }));
      await started(world);
      return { worker, task };
    },
    async act(world, { task }) {
      await task.resume(large("r"));
      await world.sleep("200ms");
    },
    async check(world, _acted, { worker, task }) {
      await reaches(world, task, "completed");
      await worker.stop();
      await audit(world);
      expect(payloads(world)).toHaveLength(2);
      await world.skip("10d");
      await serve(world, { last: (input, ctx) => (ctx.resumeValue ? input[0] + ctx.resumeValue[0] : ctx.suspend()) });
      expect(await task.result()).toBe("ir");
    },
  });

  crashPoints("a schedule keeps its new input through an audit, and not its old one", {
    async arrange(world) {
      const { schedules } = world.client();
      const put = (input) => schedules.put({ name: "s", cron: "0 0 1 7 *", ...job({ input }) });
      await put(large("a"));
      return { schedules, put };
    },
    act: (_world, { put }) => put(large("b")),
    async check(world, _acted, { schedules }) {
      await audit(world);
      expect(payloads(world)).toHaveLength(1);
      expect((await schedules.describe("s")).input).toBe(large("b"));
    },
  });
});
