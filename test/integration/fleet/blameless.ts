import { describe, expect, it } from "vitest";
import { started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { results, submitAll } from "../dispatch/scene.ts";
import { broken, everQuarantined, failuresAmong, healthy, several, submitWork, work } from "./scene.ts";

const POISON = 13;
const ONCE = { retry: { maxAttempts: 1 } };
const allergic = (world: World, more = {}) => broken(world, more, (input) => input === POISON);

describe("nobody is quarantined", () => {
  it("for inputs that fail everywhere, which fail after their attempts", () =>
    simulate({}, async (world) => {
      await several(3, () => allergic(world));
      const tasks = await submitAll(world.client(), 24, (index) => work(index >= 2 && index < 14 ? POISON : 1000));
      expect(await failuresAmong(tasks)).toBe(12);
      expect(world.runs).toHaveLength(12 * 3 + 12);
      expect(everQuarantined(world)).toEqual([]);
    }));

  it("for bad inputs that only one worker may have", () =>
    simulate({}, async (world) => {
      await several(2, () => allergic(world));
      await allergic(world, { labels: { gpu: "l4" } });
      const good = await submitWork(world, 20, 200);
      const bad = await submitWork(world, 21, POISON, { ...ONCE, requires: { gpu: "l4" } });
      expect(await failuresAmong([...good, ...bad])).toBe(21);
      expect(everQuarantined(world)).toEqual([]);
    }));

  it("for bad inputs that it alone was free for, while the others finish older tasks", () =>
    simulate({}, async (world) => {
      await several(2, () => allergic(world));
      await submitWork(world, 2, 60_000);
      const finishing = await allergic(world, { concurrency: 5 });
      await submitWork(world, 5, 1000);
      await started(world, 7);
      await world.client().workers.cordon(finishing.id);
      await allergic(world);
      expect(await failuresAmong(await submitWork(world, 21, POISON, ONCE))).toBe(21);
      expect(everQuarantined(world)).toEqual([]);
    }));

  it.each([700, 2500, 60_000])("for an outage of %i ms that all workers share", (ms) =>
    simulate({}, async (world) => {
      let isDown = (): boolean => false;
      await several(3, () => broken(world, {}, () => isDown()));
      const tasks = await submitWork(world, 20, 200);
      await started(world, 4);
      const until = world.now + ms;
      isDown = () => world.now < until;
      const failures = await failuresAmong(tasks);
      expect(everQuarantined(world)).toEqual([]);
      if (ms === 60_000) expect(world.runs).toHaveLength(20 + 2 * failures);
    }),
  );

  it("for an outage that only it was free to meet, once it is at work again", () =>
    simulate({}, async (world) => {
      await several(2, () => healthy(world));
      await submitWork(world, 2, 3000);
      await broken(world, {}, () => world.runs.length <= 8);
      const short = await submitWork(world, 6, 100);
      const long = await submitWork(world, 1, 15_000);
      expect(await failuresAmong([...short, ...long])).toBe(0);
      expect(everQuarantined(world)).toEqual([]);
    }));

  it("where a worker is alone", () =>
    simulate({}, async (world) => {
      await broken(world);
      expect(await failuresAmong(await submitWork(world, 6))).toBe(6);
      expect(await failuresAmong(await submitWork(world, 15, 300, ONCE))).toBe(15);
      expect(world.runs).toHaveLength(6 * 3 + 15);
      expect(everQuarantined(world)).toEqual([]);
    }));

  it("and no call is added, while nothing fails", async () => {
    const callsWith = (quarantine: boolean) =>
      simulate({ config: { queues: [{ name: "q", quarantine }] } }, async (world) => {
        await several(2, () => healthy(world));
        await results(await submitWork(world, 6));
        expect(JSON.stringify(world.calls.map(({ request }) => request))).not.toMatch(/conduct|VD#|failedOn/);
        return world.calls.map(({ operation, subject }) => `${operation} ${subject}`);
      });
    expect(await callsWith(true)).toEqual(await callsWith(false));
  });
});
