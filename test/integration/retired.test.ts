import { describe, expect, it } from "vitest";
import { collect } from "../../cli/output/listing.ts";
import { upTo } from "../../shared/protocol/collections.ts";
import { commandLine } from "../support/cli.ts";
import { deployLocally, until } from "../support/local.ts";
import { job, reaches, serve } from "../support/stage.ts";
import { simulate, type World } from "../support/world/index.ts";

async function listed(world: World): Promise<string[]> {
  await world.sleep("10s");
  return (await collect(world.client().queues.list())).map(({ name }) => name);
}

describe("forgetting a queue", () => {
  it.for([
    ["a submit", (world) => world.client().submit(job({ delay: "1h" }))],
    ["a worker", (world) => serve(world)],
    ["a pause", (world) => world.client().queues.pause("q")],
    ["a retry", (_world, task) => task.retry()],
  ])("lasts until %s, and keeps its ended tasks", ([, use]) =>
    simulate({}, async (world) => {
      const client = world.client();
      const task = await client.submit(job());
      await task.cancel();
      expect(await listed(world)).toEqual(["q"]);
      for (const name of ["q", "q", "never used"]) await client.queues.forget(name);
      expect(await listed(world)).toEqual([]);
      expect(await collect(client.tasks.list())).toMatchObject([{ id: task.id }]);
      await use(world, task);
      expect(await listed(world)).toEqual(["q"]);
    }),
  );

  async function failOne(world: World) {
    await reaches(world, await world.client().submit(job({ id: "t", scheduleToStartTimeout: "1s" })), "failed");
  }

  it.for([
    ["it is paused", (world) => world.client().queues.pause("q")],
    ["it has a rate limit", (world) => world.client().queues.setRateLimit("q", { perSecond: 1 })],
    ["serves it", (world) => serve(world)],
    ['its task "t" is parked', (world) => world.client().submit(job({ id: "t" }))],
    ['its task "t" is delayed', (world) => world.client().submit(job({ id: "t", delay: "1h" }))],
    ['its task "t" is failed', failOne],
    ["it is declared", () => {}, { queues: [{ name: "q" }] }],
  ])("is refused while %s", ([why, use, config]) =>
    simulate({ config }, async (world) => {
      await use(world);
      expect(await listed(world)).toEqual(["q"]);
      const refusal = { code: "INVALID_STATE", message: expect.stringContaining(why) };
      await expect(world.client().queues.forget("q")).rejects.toMatchObject(refusal);
      expect(await listed(world)).toEqual(["q"]);
    }),
  );

  it("is undone where a worker joins just before its write", () =>
    simulate({}, async (world) => {
      await (await serve(world)).stop();
      const stop = world.intercept(({ operation, subject }) => {
        if (operation !== "PutItem" || !subject.startsWith("Q#")) return undefined;
        stop();
        void serve(world);
        return { stallMs: 3000 };
      });
      await expect(world.client().queues.forget("q")).rejects.toThrow("serves it");
      expect(await listed(world)).toEqual(["q"]);
    }));
});

it("lists paused and overridden groups among the waiting ones, in order across pages, only when asked", () =>
  simulate({}, async (world) => {
    const { groups } = world.client();
    const keys = upTo(30).map((index) => `g${String(index).padStart(2, "0")}`);
    for (const [index, key] of keys.entries()) {
      await (index % 3 === 1 ? groups.setLimits(key, { concurrency: 2 }) : groups.pause(key));
      if (index % 3 === 2) await world.client().submit(job({ group: { key, concurrency: 1 } }));
    }
    const keysOf = async (options?) => (await collect(groups.list(options))).map(({ key }) => key);
    await world.sleep("10s");
    expect(await keysOf({ all: true })).toEqual(keys);
    expect(await keysOf()).toEqual(keys.filter((_, index) => index % 3 === 2));
    await groups.resume("g00");
    await groups.setLimits("g01", null);
    expect(await keysOf({ all: true })).toEqual(keys.slice(2));
  }));

it("has commands for a queue's history, for forgetting it, and for groups with nothing waiting", async () => {
  const local = await deployLocally();
  const taskberth = commandLine(local.endpoint);
  const client = local.client();
  const worker = await local.worker({ queues: ["q"], activities: { echo: () => 1 } });
  await (await client.submit(job())).result();
  const refused = await taskberth("queue forget q");
  expect([refused.status, refused.stderr]).toEqual([1, expect.stringContaining("Stop its workers")]);
  await worker.stop();

  await until(async () =>
    (await taskberth("queue history q --since 10m --json")).json.some(({ completed }) => completed),
  );
  expect((await taskberth("queue history q")).stdout).toMatch(/^MINUTE \(UTC\) +BACKLOG +STARTED +COMPLETED +FAILED/);
  expect((await taskberth("queue history q --by-activity")).stdout).toMatch(/ echo +\d +1 +0 +0\n/);
  expect((await taskberth("queue history qq")).stderr).toContain('Did you mean "q"?');
  expect((await taskberth("queue history q --since soon")).stderr).toContain("It must be a time such as");

  expect((await taskberth("queue forget q")).stdout).toContain('"q" is forgotten');
  expect((await taskberth("queue list --json")).json).toEqual([]);

  await client.groups.pause("tenant-7");
  expect((await taskberth("group list --json")).json).toEqual([]);
  expect((await taskberth("group list --all")).stdout).toMatch(/tenant-7 +paused +0 +-/);
});
