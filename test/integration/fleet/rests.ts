import { describe, expect, it } from "vitest";
import { expectTask, job, serve } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { ecsService, REFUSALS } from "./ecs.ts";

const SLOW_BEATS = { config: { workerLease: "2m" } };

/** Tasks take two to three minutes and overlap, so that a worker is never idle by chance. */
const profile = (world: World) => ({
  queues: ["q"],
  concurrency: 3,
  activities: { echo: (index, ctx) => world.sleep(120_000 + ((index * 37_000) % 60_000), ctx.signal) },
});

const backlog = (world: World) =>
  world.client().submitMany(Array.from({ length: 400 }, (_, input) => job({ input, timeout: "1h" })));

async function statuses(world: World): Promise<string[]> {
  const { workers } = await world.client().queues.describe("q");
  return workers.map(({ status }) => status);
}

/** Runs the service until it has the size that it wants, and gives the most workers that rested at once. */
async function settle(world: World, service): Promise<number> {
  let mostResting = 0;
  for (let minutes = 0; service.tasks.size > service.desiredCount; minutes++) {
    expect(minutes, "minutes until the service settles").toBeLessThan(40);
    await service.run();
    const all = await statuses(world);
    expect(all).toContain("active");
    mostResting = Math.max(mostResting, all.filter((status) => status === "resting").length);
  }
  expect(world.runs.filter(({ run }) => run > 1)).toEqual([]);
  return mostResting;
}

describe("the workers of an ECS service whose queue never runs dry", () => {
  it("never rest while ECS wants them all", () =>
    simulate(SLOW_BEATS, async (world) => {
      const service = ecsService(world, profile(world));
      await service.launch(3);
      await backlog(world);
      for (let minutes = 0; minutes < 12; minutes++) {
        await service.run();
        expect(await statuses(world)).toEqual(["active", "active", "active"]);
      }
    }));

  it("let the service shrink, a third of them at a time, and then all work again", () =>
    simulate(SLOW_BEATS, async (world) => {
      const service = ecsService(world, profile(world));
      await service.launch(6);
      await backlog(world);
      await service.run();
      service.desiredCount = 2;
      expect(await settle(world, service)).toBe(2);

      for (let minutes = 0; minutes < 10; minutes++) await service.run();
      const { workers } = await world.client().queues.describe("q");
      expect(workers).toMatchObject(Array(2).fill({ status: "active", slotsInUse: 3 }));
    }));

  it.each(Object.keys(REFUSALS))("let a deploy through, where ECS refuses %s", (refused) =>
    simulate(SLOW_BEATS, async (world) => {
      const service = ecsService(world, profile(world), REFUSALS[refused]);
      await service.launch(3);
      await backlog(world);
      await service.run();
      await service.launch(3);
      await settle(world, service);
      expect([...service.tasks].filter(({ isOld }) => isOld)).toEqual([]);
    }),
  );

  it("are not taken for missing while they rest", () =>
    simulate({ config: { queues: [{ name: "q", availabilityTimeout: "30s" }] } }, async (world) => {
      const census = async (op, args) => (await world.invoke("census", { v: 1, op, args })).result;
      const offer = { queues: ["q"], activities: ["echo"], concurrency: 1, fleet: "service" };
      const [older, newer] = ["olderWorker1", "newerWorker1"];
      const beatFor = async (seconds: number, surplus?: true) => {
        for (let passed = 0; passed < seconds; passed += 10) {
          await census("report", { worker: older, heartbeat: { holding: [], asOf: world.now } });
          await census("report", { worker: newer, heartbeat: { holding: [], asOf: world.now, surplus } });
          await world.sleep("10s");
        }
      };
      for (const worker of [older, newer]) {
        await census("register", { worker, node: worker, ...offer });
        await world.sleep("1s");
      }
      while (!(await statuses(world)).includes("resting")) await beatFor(10, true);
      const task = await world.client().submit(job({ node: older }));
      await beatFor(70);
      expect(await statuses(world)).toContain("resting");
      await expectTask(task, { state: "parked" });
    }));

  it("keep their last one at work, and leave other workers alone", () =>
    simulate(SLOW_BEATS, async (world) => {
      await serve(world, profile(world).activities);
      const service = ecsService(world, profile(world));
      await service.launch(1);
      await backlog(world);
      await service.run();
      service.desiredCount = 0;
      for (let minutes = 0; minutes < 13; minutes++) {
        await service.run();
        expect(await statuses(world)).toEqual(["active", "active"]);
      }
      expect([...service.tasks]).toMatchObject([{ refusedAt: expect.any(Number) }]);
    }));
});
