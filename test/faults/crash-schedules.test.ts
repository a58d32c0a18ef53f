import { describe, expect } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { crashPoints } from "../support/crash-points.ts";
import { job, serve, started } from "../support/stage.ts";

// The world starts at 09:00:00.
const schedule = (more = {}) => job({ name: "s", cron: "1 9 * * *", ...more });

describe("at every crash point", () => {
  crashPoints("an occurrence makes one task", {
    async arrange(world) {
      await world.client().schedules.put(schedule());
      await world.sleep("55s");
      await serve(world);
      await world.sleep(Date.parse("2027-01-04T09:01:00Z") - world.now);
    },
    act: (world) => started(world),
    async check(world) {
      const { schedules } = world.client();
      await world.until(async () => (await schedules.describe("s")).waiting.length === 0);
      expect(await schedules.describe("s")).toMatchObject({ recentRuns: [{ taskId: "sched:s:20270104T090100Z" }] });
      expect(world.runs).toHaveLength(1);
    },
  });

  crashPoints("a gap is announced once, and the occurrence after it waits for a drain to end", {
    async arrange(world) {
      await world.client().schedules.put(schedule({ cron: "1-3 9 * * *" }));
      await world.client().drain();
      await world.sleep("31s");
    },
    async act(world) {
      await world.skip("150s");
      await world.sleep("500ms");
    },
    async check(world) {
      const skips = () => world.events.filter(({ type }) => type === "ScheduleSkipped");
      await world.until(() => skips().length > 0);
      expect(new Set(skips().map(({ detail }) => detail.eventId)).size).toBe(1);
      expect(await world.client().schedules.describe("s")).toMatchObject({
        waiting: ["2027-01-04T09:03:00.000Z"],
        recentSkips: [{ reason: "MISSED" }],
      });
    },
  });

  crashPoints("a schedule that is put and triggered runs once, with its input", {
    arrange: (world) => serve(world),
    async act(world) {
      const { schedules } = world.client();
      await schedules.put(schedule({ cron: "@yearly", input: "x".repeat(500) }));
      return schedules.trigger("s");
    },
    async check(world, { id }) {
      expect(world.runs).toMatchObject([{ taskId: id, input: "x".repeat(500) }]);
      expect(await world.client().schedules.describe("s")).toMatchObject({ recentRuns: [{ taskId: id }] });
    },
  });

  crashPoints("a deploy adds, changes and removes its schedules", {
    config: {
      schedules: [schedule({ name: "changed" }), schedule({ name: "removed" })].map((s) => ({ ...s, enabled: false })),
    },
    arrange: (world) => world.tick("cron"),
    async act(world) {
      world.redeploy({ schedules: ["added", "changed"].map((name) => schedule({ name, cron: "@yearly" })) });
      await world.tick("cron").catch(() => {});
    },
    async check(world) {
      await world.tick("cron");
      await world.sleep("1s");
      const names = ["added", "changed"].map((name) => ({ name, cron: "@yearly", enabled: true }));
      expect(await collect(world.client().schedules.list())).toMatchObject(names);
    },
  });
});
