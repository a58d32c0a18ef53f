// How soon a group's line moves again after a fault.
import { describe, expect, it } from "vitest";
import { job, started } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { results, submitAll } from "../dispatch/scene.ts";
import { ONE, ORDERED, occupy, serveAmply, submitWork, upTo } from "./scene.ts";

const isGroupWrite = ({ operation, subject }) => /Put|Update/.test(operation) && subject.startsWith("GR#");

/** Strikes the first call that `matches`, and says when. */
function strikeOnce(world: World, matches, fault) {
  const strike = { at: undefined };
  const stop = world.intercept((call) => {
    if (!matches(call)) return undefined;
    stop();
    strike.at = world.now;
    return fault;
  });
  return strike;
}

describe("a line", () => {
  it.each([1, 2, 3])("moves within 30 s of the end of a throttle, however old it is (seed %i)", (seed) =>
    simulate({ seed }, async (world) => {
      const client = world.client();
      const dice = world.dice("throttle");
      await serveAmply(world, { slow: () => world.sleep("2s") });
      await client.queues.pause("q");
      const fields = (n) => ({ activity: "slow", input: n % 8, group: { key: `g${n % 8}`, ordered: true } });
      await submitAll(client, 8 * 14, fields);
      await world.sleep("5m");
      await client.queues.resume("q");

      const end = world.intercept(({ service }) =>
        service === "dynamodb" && dice.chance(0.5) ? "throttle" : undefined,
      );
      await world.sleep("20s");
      end();
      const earlier = world.runs.length;
      await world.sleep("30s");
      expect(new Set(world.runs.slice(earlier).map(({ input }) => input)).size).toBe(8);
    }),
  );

  it("moves at once where a permit was granted, and its task could not be written", () =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const [, next] = await submitWork(world.client(), ORDERED, ["first", "next"]);
      const heal = world.intercept(({ operation, subject }) =>
        operation === "PutItem" && subject.includes(next.id) ? "throttle" : undefined,
      );
      await world.sleep("3s");
      heal();
      expect(await next.result({ timeout: "10s" })).toBe("next");
    }));

  it.each(["0s", "50s", "25m"])("that is %s old moves within 3 minutes of the death of its only granter", (age) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      const holder = await occupy(client, ONE, { queue: "gpu" });
      await submitWork(client, ONE, ["next"]);
      await world.sleep(age);
      const death = strikeOnce(world, isGroupWrite, "die");
      await holder.cancel();
      await started(world);
      expect(world.runs[0].startedAt - death.at).toBeLessThan(180_000);
    }),
  );

  it.each([
    ["its permit", false],
    ["its place in the line", true],
  ])("that is ordered moves about 30 s after a submit is given up that had taken %s", (_name, isBehindAnother) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      if (isBehindAnother) await submitWork(client, ORDERED, ["first"]);
      world.intercept(({ operation, subject }) =>
        operation === "PutItem" && subject.includes("#lost ") && world.now < healsAt ? "throttle" : undefined,
      );
      const healsAt = world.now + 2000;
      await expect(client.submit(job({ id: "lost", group: ORDERED }), { timeout: "500ms" })).rejects.toThrow();
      const [next] = await submitWork(client, ORDERED, ["next"]);
      expect(await next.result({ timeout: "34s" })).toBe("next");
    }),
  );

  it.each([{ rateLimit: { perSecond: 0.5 } }, { rateLimit: { perSecond: 0.5 }, ordered: true }])(
    "with %o keeps its rate while one submit is slow",
    (limits) =>
      simulate({}, async (world) => {
        const group = { key: "g", ...limits };
        await serveAmply(world);
        await world.sleep("2s");
        const tasks = await submitWork(world.client(), group, ["first"]);
        const isSlowWrite = ({ operation, subject }) => operation === "PutItem" && subject.includes("#slow ");
        strikeOnce(world, isSlowWrite, { stallMs: 2500 });
        const slow = submitWork(world.client(), group, ["slow"], { id: "slow" });
        await world.sleep(300);
        tasks.push(...(await submitWork(world.client(), group, upTo(3))), ...(await slow));
        await results(tasks);
        const gaps = world.runs.slice(1).map((run, index) => run.startedAt - world.runs[index].startedAt);
        expect(Math.max(...gaps)).toBeLessThan(3000);
      }),
  );
});
