import { describe, expect, it } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { job, serve, started } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";

// The world starts on Monday 4 January 2027 at 09:00:00 UTC.
const minutely = (more = {}) => job({ name: "tick", cron: "* * * * *", ...more });
const idAt = (clock) => `sched:tick:20270104T${clock.replace(":", "")}00Z`;
const isoAt = (clock) => `2027-01-04T${clock}:00.000Z`;
const ran = (world) => world.runs.map(({ taskId }) => taskId);
const skips = (world) => world.events.filter(({ type }) => type === "ScheduleSkipped").map(({ detail }) => detail);
const writesTask = (call) => call.operation === "PutItem" && call.request.Item.pk.S.includes("#sched:");

/** Changes the stored document of the schedule `name`, as no operation can. */
function rewrite(world, name, change) {
  const item = world.table.dump().find(({ pk }) => pk.S === `C#default#${name}`);
  world.table.load([{ ...item, doc: { S: JSON.stringify({ ...JSON.parse(item.doc.S), ...change }) } }]);
}

describe("a schedule", () => {
  it.each([
    ["redefined", (schedules) => schedules.put(minutely({ cron: "0 0 * * *" }))],
    ["paused", (schedules) => schedules.pause("tick")],
  ])("that is %s while a wake-up is late still starts that occurrence", (_name, change) =>
    simulate(
      { conditions: { ticks: () => [], deliveries: (queue) => (queue.endsWith("timers") ? [] : [0]) } },
      async (world) => {
        const client = world.client();
        await client.schedules.put(minutely());
        await world.sleep("70s");
        await change(client.schedules);
        expect((await client.task(idAt("09:01")).describe()).state).toBe("parked");
      },
    ),
  );

  it("starts each occurrence within two seconds, with its input, options and time", () =>
    simulate({}, async (world) => {
      const client = world.client();
      const worker = () => serve(world, { echo: (input, ctx) => [input.length, ctx.scheduledTime] });
      const timing = { cron: "1,18 11 * * *", timeZone: "Europe/Riga" };
      const { next } = await client.schedules.put(minutely({ ...timing, input: "x".repeat(5000), priority: 1 }));
      expect(next.slice(0, 3)).toEqual([isoAt("09:01"), isoAt("09:18"), "2027-01-05T09:01:00.000Z"]);

      const first = await worker();
      await world.sleep("65s");
      await first.stop();
      await world.skip("14m");
      await worker();
      await world.sleep("3m");
      expect(ran(world)).toEqual([idAt("09:01"), idAt("09:18")]);
      for (const [at, { startedAt }] of world.runs.entries()) {
        expect(startedAt - Date.parse(next[at])).toBeGreaterThanOrEqual(0);
        expect(startedAt - Date.parse(next[at])).toBeLessThan(2 * SECOND);
      }
      expect(await client.task(idAt("09:18")).describe()).toMatchObject({
        result: [5000, isoAt("09:18")],
        options: { priority: 1 },
        schedule: "tick",
      });
      const { recentRuns } = await client.schedules.describe("tick");
      expect(recentRuns.map(({ taskId }) => taskId)).toEqual(ran(world));
    }));

  it("makes one task from duplicate and concurrent wake-ups, which do not multiply", () =>
    simulate({}, async (world) => {
      await serve(world);
      world.conditions.deliveries = (queue) => (queue.includes("timers") ? [0, 0, 5, 700] : [0]);
      await world.client().schedules.put(minutely());
      await world.sleep("5m10s");
      expect(ran(world)).toEqual(["09:01", "09:02", "09:03", "09:04", "09:05"].map(idAt));
      expect([...world.queues.timers.messages].filter(({ body }) => body.includes("C#")).length).toBeLessThanOrEqual(4);
    }));

  it("fires late, by the sweep, when its timer message is lost", () =>
    simulate({}, async (world) => {
      await serve(world);
      world.conditions.deliveries = () => [];
      await world.client().schedules.put(minutely({ cron: "1 * * * *" }));
      world.conditions.deliveries = () => [0];
      await started(world);
      expect(ran(world)).toEqual([idAt("09:01")]);
      expect(world.runs[0].startedAt).toBeGreaterThan(Date.parse(isoAt("09:01")) + 10 * SECOND);
      expect(skips(world)).toEqual([]);
    }));

  it("finds and runs an occurrence whose task exists but whose delivery was lost", () =>
    simulate({}, async (world) => {
      await serve(world);
      await world.client().schedules.put(minutely({ cron: "1 * * * *" }));
      await world.sleep("59s");
      world.conditions.deliveries = () => [];
      await world.sleep("5s");
      world.conditions.deliveries = () => [0];
      expect(await world.client().task(idAt("09:01")).describe()).toMatchObject({ state: "running" });
      expect(world.runs).toEqual([]);
      expect(await world.client().task(idAt("09:01")).result()).toEqual({ n: 1 });
    }));

  it("starts only the latest after a year's outage, and records the gap", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.schedules.put(minutely());
      await world.skip("365d10s");
      await world.sleep("30s");
      const gap = { reason: "MISSED", from: isoAt("09:01"), to: "2028-01-04T08:59:00.000Z" };
      expect(await client.schedules.describe("tick")).toMatchObject({
        recentRuns: [{ taskId: "sched:tick:20280104T090000Z" }],
        recentSkips: [gap],
      });
      expect(skips(world)).toMatchObject([{ ...gap, schedule: "tick" }]);
    }));

  it("replays, in order, what is within its catch-up window", () =>
    simulate({}, async (world) => {
      await world.client().schedules.put(minutely({ catchUp: "3m" }));
      await world.skip("10m10s");
      await serve(world);
      await world.sleep("30s");
      expect(ran(world)).toEqual(["09:08", "09:09", "09:10"].map(idAt));
      expect(skips(world)).toMatchObject([{ reason: "MISSED", from: isoAt("09:01"), to: isoAt("09:07") }]);
    }));

  it("redrives an occurrence every 30 seconds until its task exists, and says why it waits", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.schedules.put(minutely({ cron: "1 * * * *" }));
      const mend = world.intercept((call) => (writesTask(call) ? "fail" : undefined));
      await world.sleep("2m45s");
      const tries = world.logs.filter(({ message }) => message.includes("Could not start the schedule"));
      expect(tries.map(({ at }) => Math.floor((at - Date.parse(isoAt("09:01"))) / (30 * SECOND)))).toEqual([
        0, 1, 2, 3,
      ]);
      const waiting = { waiting: [isoAt("09:01")], error: { code: "UNAVAILABLE" } };
      expect(await client.schedules.describe("tick")).toMatchObject(waiting);

      mend();
      await serve(world);
      await world.sleep("30s");
      expect(ran(world)).toEqual([idAt("09:01")]);
      expect(await client.schedules.describe("tick")).not.toHaveProperty("error");
    }));

  it("keeps 256 occurrences through a drain, and names each that it drops", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.schedules.put(minutely({ catchUp: "2h" }));
      await client.drain();
      await expect(client.schedules.trigger("tick")).rejects.toMatchObject({ code: "NOT_ACCEPTING" });
      for (const _ of [1, 2, 3]) {
        await world.skip("86m");
        await world.sleep("5s");
      }
      const { waiting, error, recentSkips } = await client.schedules.describe("tick");
      expect([waiting.length, waiting[0], error.code]).toEqual([256, isoAt("09:03"), "NOT_ACCEPTING"]);
      expect(recentSkips).toEqual([{ reason: "OVERFLOW", from: isoAt("09:01"), to: isoAt("09:02") }]);
      const errors = world.logs.filter(({ level }) => level === "ERROR").map(({ message }) => message);
      expect(errors).toEqual(["09:01", "09:02"].map((clock) => expect.stringContaining(idAt(clock))));

      await client.undrain();
      await world.sleep("35s");
      expect((await client.queues.describe("q")).backlog.size).toBe(256);
    }));

  it("counts an occurrence whose id exists with another input as started, with a warning", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await client.schedules.put(minutely({ cron: "1 * * * *", input: "old" }));
      // The task is made, but its maker dies before it can record the run.
      const mend = world.intercept((call) => (writesTask(call) ? "die" : undefined));
      await world.sleep("65s");
      mend();
      await client.schedules.put(minutely({ cron: "1 * * * *", input: "new" }));
      await serve(world);
      await world.sleep("2m");
      expect(world.runs.map(({ input }) => input)).toEqual(["old"]);
      expect(await client.schedules.describe("tick")).toMatchObject({ waiting: [], recentRuns: [{ manual: false }] });
      const warning = { level: "WARN", taskId: idAt("09:01"), message: expect.stringContaining("different input") };
      expect(world.logs).toContainEqual(expect.objectContaining(warning));
    }));

  it.each([
    ["skip", ["09:01", "09:04"], ["09:02", "09:03"]],
    ["allow", ["09:01", "09:02", "09:03", "09:04"], []],
  ])("with overlap %s, follows a run through continueWith", (overlap, fired, skipped) =>
    simulate({}, async (world) => {
      const echo = (_, ctx) => ctx.continueWith({ activity: "slow" });
      await serve(world, { echo, slow: () => world.sleep("150s") }, { concurrency: 9 });
      await world.client().schedules.put(minutely({ overlap }));
      await world.sleep("4m10s");
      expect(ran(world).filter((id) => id.startsWith("sched:"))).toEqual(fired.map(idAt));
      expect(skips(world).map(({ reason, from }) => [reason, from])).toEqual(
        skipped.map((at) => ["OVERLAP", isoAt(at)]),
      );
    }),
  );

  it("fires neither while disabled nor while paused, and makes up for neither", () =>
    simulate({}, async (world) => {
      const { schedules } = world.client();
      await serve(world);
      expect(await schedules.put(minutely({ enabled: false, catchUp: "1h" }))).toMatchObject({ next: [] });
      await world.sleep("2m10s");
      await schedules.put(minutely({ catchUp: "1h" }));
      await world.sleep("1m");
      await schedules.pause("tick");
      expect(await schedules.put(minutely({ catchUp: "1h" }))).toMatchObject({ paused: true, next: [] });
      await world.sleep("2m");
      await schedules.resume("tick");
      await world.sleep("1m");
      expect([ran(world), skips(world)]).toEqual([[idAt("09:03"), idAt("09:06")], []]);
    }));

  it("can be triggered while paused, and deleted, leaving nothing of itself", () =>
    simulate({}, async (world) => {
      const { schedules } = world.client();
      await schedules.put(minutely({ input: "x".repeat(5000) }));
      await schedules.put(minutely({ input: "y".repeat(5000) }));
      await schedules.put(minutely());
      await schedules.pause("tick");
      const run = await schedules.trigger("tick");
      expect((await schedules.describe("tick")).recentRuns).toMatchObject([{ taskId: run.id, manual: true }]);
      await schedules.put(minutely({ input: "z".repeat(5000) }));
      await schedules.delete("tick");
      await schedules.delete("tick");

      await serve(world);
      expect(await run.result()).toEqual({ n: 1 });
      expect(world.table.dump().filter(({ pk }) => /^[CP]#/.test(pk.S))).toEqual([]);
      for (const method of ["describe", "pause", "trigger"]) {
        await expect(schedules[method]("tick")).rejects.toMatchObject({ code: "NOT_FOUND" });
      }
    }));

  it("is refused for a bad expression, an unknown field or an undeclared queue, with nothing stored", () =>
    simulate({ config: { queues: [{ name: "q" }] } }, async (world) => {
      const { schedules } = world.client();
      await expect(schedules.put(minutely({ cron: "0 0 30 2 *" }))).rejects.toThrow("can never fire");
      await expect(schedules.put(minutely({ timezone: "UTC" }))).rejects.toThrow('the nearest is "timeZone"');
      await expect(schedules.put(minutely({ queue: "qq" }))).rejects.toThrow('The nearest declared queue is "q"');
      expect(await collect(schedules.list())).toEqual([]);
    }));
});

describe("declared schedules", () => {
  const declared = (name, more) => minutely({ name, cron: "@daily", ...more });

  it("are added, changed and removed by a deploy, which leaves the others and a pause alone", () =>
    simulate({ config: { schedules: [declared("changed"), declared("removed")] } }, async (world) => {
      const { schedules } = world.client();
      await world.tick("cron");
      await schedules.put(declared("own"));
      await schedules.pause("changed");
      await expect(schedules.put(declared("changed"))).rejects.toThrow("declared in the configuration");
      await expect(schedules.delete("changed")).rejects.toMatchObject({ code: "INVALID_STATE" });

      world.redeploy({ schedules: [declared("changed", { cron: "@hourly" }), declared("added")] });
      await world.sleep("1m");
      expect(await collect(schedules.list())).toMatchObject([
        { name: "added", declared: true, paused: false },
        { name: "changed", cron: "@hourly", paused: true },
        { name: "own", declared: false },
      ]);

      const before = world.calls.length;
      await world.tick("cron");
      expect(world.calls.slice(before).filter(({ role }) => role === "cron")).toMatchObject([{ operation: "GetItem" }]);
    }));

  it("return to the old configuration when a half-applied deploy is rolled back", () =>
    simulate({ config: { schedules: [declared("a")] } }, async (world) => {
      await world.tick("cron");
      world.redeploy({ schedules: [declared("a", { input: "new" }), declared("b")] });
      const mend = world.intercept(({ request }) => (request.Item?.pk.S === "C#default#b" ? "fail" : undefined));
      await world.tick("cron");
      expect(await world.client().schedules.describe("a")).toMatchObject({ input: "new" });
      mend();
      world.redeploy({ schedules: [declared("a")] });
      await world.sleep("1m");
      expect(await collect(world.client().schedules.list())).toMatchObject([{ name: "a", input: { n: 1 } }]);
    }));

  it("all fire, a thousand in one minute, although two are broken", () => {
    const schedules = Array.from({ length: 1002 }, (_, n) => declared(`s${n}`, { cron: "1 9 * * *" }));
    return simulate({ config: { schedules } }, async (world) => {
      await world.sleep("50s");
      rewrite(world, "s0", { timeZone: "Atlantis/Capital" });
      const listed = await collect(world.client().schedules.list());
      expect(new Set(listed.map(({ name }) => name)).size).toBe(1002);
      rewrite(world, "s1", { waiting: "damaged" });

      await world.sleep("20s");
      const tasks = world.table.dump().filter(({ pk }) => pk.S.includes("#sched:"));
      expect(tasks).toHaveLength(1000);
      const latest = Math.max(...tasks.map(({ doc }) => JSON.parse(doc.S).createdAt));
      expect(latest - Date.parse(isoAt("09:01"))).toBeLessThan(5 * SECOND);
      expect((await world.client().schedules.describe("s0")).error.message).toContain("Atlantis/Capital");
    });
  });
});
