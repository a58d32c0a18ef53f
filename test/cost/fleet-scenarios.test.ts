import { expect, it } from "vitest";
import { oneExpiry, rareListing, steadyFleet } from "../bench/fleet-scenarios.ts";
import { dollars } from "../bench/prices.ts";
import { accepted } from "../bench/workload.ts";
import { simulate } from "../support/world/index.ts";

it("the steady fleet is 80% busy, and is metered after its warm-up with its polls and heartbeats", async () => {
  const { tasks, busy, ledger } = await steadyFleet({ workers: 5, slots: 4, tasks: 90 });
  expect(tasks).toBe(94);
  expect(Math.abs(busy - 0.8)).toBeLessThan(0.1);
  expect(ledger.get("submit Lambda submit").invocations).toBe(tasks);
  expect(ledger.has("census Lambda register")).toBe(false);
  expect(ledger.get("census Lambda report").invocations).toBeGreaterThan(tasks);
  expect(ledger.get("worker ReceiveMessage inbox").requests).toBeGreaterThan(tasks);
  for (const part of ["who", "action", "subject"] as const) {
    expect(dollars(ledger.by(part).total)).toBeCloseTo(dollars(ledger.total), 12);
  }
});

it("an expiry and a listing are metered without what goes on beside them", async () => {
  const expiry = (await oneExpiry({ workers: 10 })).ledger;
  expect(expiry.of("expiry").total.writeUnits).toBeGreaterThan(0);
  expect(expiry.of("census").total.requests).toBe(0);
  expect([...(await rareListing({ queues: 2 })).ledger.by("who").keys()]).toEqual(["admin"]);
});

it("the benchmark stops where submitMany refuses a task", () =>
  simulate({ config: { queues: [{ name: "known" }] } }, async (world) => {
    const answers = await world.client().submitMany(["known", "unknown"].map((queue) => ({ queue, activity: "a" })));
    expect(() => accepted(answers)).toThrow(/refused 1 of 2 tasks: .*unknown/);
  }));
