// Groups that hold many permits, or have many writers at once.
import { describe, expect, it } from "vitest";
import { itemBytes } from "../../../infra/local/dynamodb-limits.ts";
import { Promises } from "../../support/promises/index.ts";
import { expectTask, job, started, UNHURRIED } from "../../support/stage.ts";
import { simulate, type World } from "../../support/world/index.ts";
import { results, submitAll } from "../dispatch/scene.ts";
import { ORDERED, occupy, peak, serveAmply, storedAbout, submitWork, upTo } from "./scene.ts";

const capped = (concurrency: number) => ({ key: "busy", concurrency });
const HOLD = { activity: "hold" };
const isGroupWrite = ({ operation, subject }) => operation === "UpdateItem" && subject.startsWith("GR#");

/** Lets the next submit read its group, and holds back its grant for two seconds. */
async function stalledGrant(world: World, group) {
  let isStalled = false;
  const stop = world.intercept((call) => {
    if (!isGroupWrite(call)) return undefined;
    stop();
    isStalled = true;
    return { stallMs: 2000 };
  });
  const submitted = occupy(world.client(), group);
  await world.until(() => isStalled);
  return { submitted };
}

describe("a busy group", () => {
  it("spends under 40 bytes on each of 60 permits, and names their holders", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      const client = world.client();
      const sizes = [];
      world.table.watchers.add((_, item) => item?.pk.S.startsWith("GR#") && sizes.push(itemBytes(item)));
      const ids = [];
      for (const _ of upTo(60)) ids.push((await occupy(client, capped(100))).id);
      expect(sizes.at(-1) - sizes[0]).toBeLessThan(59 * 40);
      expect(await client.groups.describe("busy")).toMatchObject({ permits: 60, holders: ids });
      const listed = [];
      for await (const { id } of client.tasks.list({ group: "busy" })) listed.push(id);
      expect(listed.toSorted()).toEqual(ids.toSorted());
    }));

  it("fits in its item with 1,000 permits whose tasks have the longest ids", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      const client = world.client();
      const id = (index) => String(index).padEnd(256, "\\");
      await submitAll(client, 1001, (index) => ({ id: id(index), group: capped(1000) }));
      const isFull = async () => (await client.groups.describe("busy")).waiting === 1;
      await world.sleep("5s");
      await world.until(isFull);
      expect(await client.groups.describe("busy")).toMatchObject({ permits: 1000 });
    }));

  it("that is ordered costs as little a submit for 120 callers at once as for 12", async () => {
    const writesEach = (callers: number) =>
      simulate({}, async (world) => {
        await serveAmply(world);
        const submit = (index) => world.sleep(index % 12).then(() => occupy(world.client(), ORDERED));
        await Promise.all(upTo(callers).map(submit));
        const writes = world.calls.filter(
          ({ operation, subject }) => operation !== "GetItem" && subject.startsWith("GR#"),
        );
        return writes.length / callers;
      });
    expect(await writesEach(120)).toBeLessThanOrEqual(1.2 * (await writesEach(12)));
  });

  it("works through its line at its cap, and leaves nothing stored", () =>
    simulate({}, async (world) => {
      new Promises(world);
      await serveAmply(world, { vary: (n) => world.sleep(1000 + 37 * n) });
      await results(await submitWork(world.client(), capped(12), upTo(48), { activity: "vary" }));
      expect(peak(world.runs)).toBe(12);
      expect(world.runs).toHaveLength(48);
      await world.sleep("3m");
      expect(storedAbout(world, "busy")).toEqual([]);
    }));

  it("loses no permit where two functions make the same grant in one millisecond", () =>
    simulate({}, async (world) => {
      new Promises(world);
      for (const _ of upTo(8)) await serveAmply(world);
      const began = world.now;
      await results(await submitAll(world.client(), 120, () => ({ group: capped(16) })));
      expect(await world.client().groups.describe("busy")).toMatchObject({ waiting: 0 });
      await world.sleep("1s");
      expect(await world.client().groups.describe("busy")).toMatchObject({ permits: 0 });
      expect(world.now - began).toBeLessThan(5000);
    }));

  it("keeps its rate for submits that come at the same moment, and gives no start time twice", () =>
    simulate({}, async (world) => {
      new Promises(world);
      await serveAmply(world, {}, { concurrency: 64 });
      const group = { key: "busy", rateLimit: { perSecond: 20, burst: 1 } };
      const submit = (input) => world.client().submit(job({ activity: "work", input, group }));
      await results(await Promise.all(upTo(40).map(submit)));
      const starts = world.runs.map(({ startedAt }) => startedAt);
      expect(starts.at(-1) - starts[0]).toBeGreaterThanOrEqual(38 * 50);
    }));

  it("gives exactly its cap to submits that come at the same moment", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      await submitWork(world.client(), capped(14), upTo(7));
      await Promise.all(upTo(16).map(() => occupy(world.client(), capped(14))));
      await world.sleep("1s");
      expect(await world.client().groups.describe("busy")).toMatchObject({ permits: 14, waiting: 9 });
    }));

  it("loses no write to another grant while it has room", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      await occupy(world.client(), capped(20));
      const { submitted } = await stalledGrant(world, capped(20));
      await occupy(world.client(), capped(20));
      await expectTask(await submitted, { reason: "NO_LIVE_POLLERS" });
      expect(world.calls.filter(isGroupWrite).map(({ error }) => error)).toEqual([undefined, undefined]);
    }));

  it.each([
    ["is paused", (client) => client.groups.pause("busy"), "GROUP_PAUSED"],
    ["is overridden", (client) => client.groups.setLimits("busy", { concurrency: 7 }), "GROUP_AT_LIMIT"],
    ["gives out its last permits", (client) => submitWork(client, capped(14), upTo(2), HOLD), "GROUP_AT_LIMIT", 12],
    ["fills up", (client) => submitWork(client, capped(14), upTo(7), HOLD), "GROUP_AT_LIMIT"],
  ])("refuses a grant that was decided before it %s", (_name, change, reason, held = 7) =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world);
      await submitWork(client, capped(14), upTo(held), HOLD);
      const { submitted } = await stalledGrant(world, capped(14));
      await change(client);
      await expectTask(await submitted, { state: "parked", reason });
    }),
  );

  it("keeps its cap when a grant is resent between another's reading and its write", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      const submit = (count) => submitWork(world.client(), capped(3), upTo(count), HOLD);
      await submit(1);
      // The first grant is applied and resent late, the second write waits for longer, and the third goes ahead.
      const writers = [];
      world.intercept((call) => {
        if (!isGroupWrite(call)) return undefined;
        const isFirstTry = !writers.includes(call.actor);
        if (isFirstTry) writers.push(call.actor);
        if (call.actor === writers[0]) return isFirstTry ? "loseReply" : { stallMs: 1000 };
        return call.actor === writers[1] && isFirstTry ? { stallMs: 1500 } : undefined;
      });
      const resent = submit(1);
      await world.sleep(200);
      const stalled = submit(2);
      await world.sleep(200);
      await Promise.all([submit(1), resent, stalled]);
      expect(await world.client().groups.describe("busy")).toMatchObject({ permits: 3, waiting: 2 });
    }));

  it("does not grant a permit again when others are granted before its resend", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      await occupy(world.client(), capped(20));
      let first: object;
      let tries = 0;
      world.intercept((call) => {
        if (!isGroupWrite(call) || call.actor !== (first ?? call.actor)) return undefined;
        first = call.actor;
        return (["loseReply", { stallMs: 1000 }] as const)[tries++];
      });
      const resent = occupy(world.client(), capped(20));
      await world.sleep(200);
      await submitWork(world.client(), capped(20), upTo(6), HOLD);
      await resent;
      expect(await world.client().groups.describe("busy")).toMatchObject({ permits: 8 });
    }));

  it("keeps a permit for a handler that is cancelled and goes on", () =>
    simulate({}, async (world) => {
      const client = world.client();
      await serveAmply(world, { deaf: (n) => world.sleep(n === 0 ? "20s" : "1h") });
      const [first] = await submitWork(client, capped(10), upTo(10), { activity: "deaf" });
      await started(world, 10);
      const next = await submitWork(client, capped(10), ["next"]);
      await first.cancel();
      await results(next);
      const gap = world.runs[10].startedAt - world.runs.find(({ input }) => input === 0).endedAt;
      expect(gap).toBeGreaterThanOrEqual(0);
      expect(gap).toBeLessThan(1000);
    }));

  it("takes back its permits when it is paused", () =>
    simulate({ config: UNHURRIED }, async (world) => {
      const client = world.client();
      await submitWork(client, capped(10), upTo(10));
      await client.groups.pause("busy");
      expect(await client.groups.describe("busy")).toMatchObject({ permits: 0, waiting: 10 });
    }));
});

describe("a submit whose function dies after taking its permits", () => {
  it.each([
    ["the only one", 1],
    ["all ten", 10],
  ])("does not wait behind them when it is sent again, where it took %s", (_name, count) =>
    simulate({}, async (world) => {
      await serveAmply(world);
      const stop = world.intercept(({ operation, subject }) => {
        if (operation !== "PutItem" || !subject.startsWith("GR#")) return undefined;
        stop();
        return "die";
      });
      await world.client().submitMany(upTo(count).map(() => job({ ...HOLD, group: capped(count) })));
      await world.sleep("1s");
      expect(world.calls.filter(({ fault }) => fault === "die")).toHaveLength(1);
      expect(world.runs).toHaveLength(count);
    }),
  );
});
