import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { estimateSize, SAMPLE_EVERY, strideOf } from "../../shared/matching/backlog.rules.ts";
import { placeKey } from "../../shared/matching/backlog.store.ts";
import { plan } from "../../shared/matching/plan.rules.ts";
import { FULL_BUCKET, HORIZON_MS, returnStarts, takeStarts, wakeUpFor } from "../../shared/matching/rate.rules.ts";
import { joinKey, splitKey } from "../../shared/table/keys.ts";

const SEEDED = { seed: 2027, numRuns: 150 };

const worker = (id, activities, room) => ({ id, activities, room, slots: [] });
const situation = (workers, time = {}) => ({
  pool: workers.map((one) => ({ worker: one, live: true, reachable: true, room: one.room, hasSuspect: false })),
  restraints: { paused: false, halted: false, starts: Number.POSITIVE_INFINITY, permits: Number.POSITIVE_INFINITY },
  time,
});
const row = (index, more = {}) => ({
  index,
  place: { lane: "plain", priority: 3, stamp: 0, arrival: { time: 1000 + index, batch: "b", index: 0 }, ...more },
});
/** Rows in the order that the table would give them. */
const front = (activity, rows) => ({
  address: { activity },
  pointers: rows.toSorted((a, b) => (placeKey(a.place) < placeKey(b.place) ? -1 : 1)),
  more: false,
});

describe("a plan", () => {
  const activity = fc.constantFrom("a", "b", "c");
  const tasks = fc.array(fc.record({ activity, priority: fc.integer({ min: 0, max: 5 }) }), { maxLength: 40 });
  const offers = fc.array(fc.record({ activities: fc.uniqueArray(activity), room: fc.nat(6) }), { maxLength: 4 });
  const frontsOf = (all) =>
    ["a", "b", "c"].map((name) =>
      front(
        name,
        all.flatMap((task, index) => (task.activity === name ? [row(index, { priority: task.priority })] : [])),
      ),
    );

  it("gives one worker the best tasks that it serves, by priority and then age", () => {
    fc.assert(
      fc.property(tasks, fc.uniqueArray(activity), fc.nat(50), (all, activities, room) => {
        const expected = [...all.entries()]
          .filter(([, task]) => activities.includes(task.activity))
          .sort(([, a], [, b]) => a.priority - b.priority)
          .slice(0, room);
        const { picks } = plan(frontsOf(all), situation([worker("w", activities, room)]));
        expect(picks.map((pick) => pick.pointer.index)).toEqual(expected.map(([index]) => index));
      }),
      SEEDED,
    );
  });

  it("overbooks nobody, and leaves no task beside a compatible free slot", () => {
    fc.assert(
      fc.property(tasks, offers, (all, offered) => {
        const workers = offered.map(({ activities, room }, id) => worker(id, activities, room));
        const { picks } = plan(frontsOf(all), situation(workers));
        const left = all.filter((_, index) => !picks.some((pick) => pick.pointer.index === index));
        expect(left.length + picks.length).toBe(all.length);
        for (const taker of workers) {
          const given = picks.filter((pick) => pick.worker === taker).map((pick) => all[pick.pointer.index]);
          expect(given.every((task) => taker.activities.includes(task.activity))).toBe(true);
          if (left.some((task) => taker.activities.includes(task.activity))) expect(given).toHaveLength(taker.room);
          else expect(given.length).toBeLessThanOrEqual(taker.room);
        }
      }),
      SEEDED,
    );
  });

  it("stops where a lane goes on unread, since what follows may be best", () => {
    const urgent = { ...front("a", [row(5, { priority: 1 })]), more: true };
    const { picks } = plan([urgent, front("b", [row(1)])], situation([worker("w", ["a", "b"], 5)]));
    expect(picks.map((pick) => pick.pointer.index)).toEqual([5]);
  });

  it("shares by weight, tasks without a key as one key of weight 1, however the passes are cut", () => {
    const weights = fc.array(fc.integer({ min: 1, max: 5 }), { minLength: 1, maxLength: 4 });
    fc.assert(
      fc.property(weights, fc.integer({ min: 1, max: 9 }), (keys, room) => {
        const backlog = (count, make) => Array.from({ length: count }, (_, n) => make(n));
        const keyed = keys.flatMap((fairnessWeight, key) =>
          backlog(70, (n) => ({
            ...row(n, { lane: "keyed", stamp: (n + 1) * strideOf({ options: { fairnessWeight } }) }),
            key,
          })),
        );
        const fronts = [
          front("a", keyed),
          front(
            "a",
            backlog(70, (n) => ({ ...row(n), key: "none" })),
          ),
        ];
        const served = [];
        for (let time = {}; served.length < 60; ) {
          const { picks } = plan(fronts, situation([worker("w", ["a"], room)], time));
          for (const lane of fronts)
            lane.pointers = lane.pointers.filter((left) => !picks.some((pick) => pick.pointer === left));
          served.push(...picks.map((pick) => pick.pointer.key));
          time = picks.at(-1).time;
        }
        const whole = keys.reduce((a, b) => a + b, 1);
        for (const [key, weight] of [...keys.entries(), ["none", 1]]) {
          const count = served.filter((servedKey) => servedKey === key).length;
          expect(Math.abs(count - (served.length * weight) / whole)).toBeLessThanOrEqual(2);
        }
      }),
      { ...SEEDED, numRuns: 60 },
    );
  });
});

describe("a stride", () => {
  it("keeps any two weights in proportion", () => {
    const weight = fc.double({ min: 0.001, max: 1000, noNaN: true });
    const stride = (fairnessWeight) => strideOf({ options: { fairnessWeight } });
    fc.assert(
      fc.property(weight, weight, (a, b) => Math.abs((stride(a) * a) / (stride(b) * b) - 1) <= 0.011),
      { ...SEEDED, examples: [[700, 600]] },
    );
  });
});

describe("the token bucket", () => {
  const limits = fc.record({
    perSecond: fc.constantFrom(0.05, 0.5, 1, 7.5, 50),
    burst: fc.integer({ min: 1, max: 6 }),
  });

  it("never holds more than rate × T + burst starts in a window, with skewed clocks and returned starts", () => {
    const step = fc.record({ wait: fc.nat(3000), skew: fc.nat(2000), wanted: fc.nat(12), unused: fc.nat(2) });
    fc.assert(
      fc.property(limits, fc.array(step, { maxLength: 20 }), (limit, steps) => {
        let [bucket, now] = [FULL_BUCKET, 1e6];
        const used = [];
        for (const { wait, skew, wanted, unused } of steps) {
          now += wait;
          const taken = takeStarts(bucket, limit, wanted, now + skew);
          expect(taken.starts.every((start) => start >= now + skew)).toBe(true);
          bucket = returnStarts(taken.bucket, taken.starts.slice(0, unused));
          used.push(...taken.starts.slice(unused));
        }
        used.sort((a, b) => a - b);
        const excesses = used.flatMap((from, i) =>
          used.slice(i).map((to, n) => n + 1 - ((to - from) / 1000) * limit.perSecond),
        );
        expect(Math.max(0, ...excesses)).toBeLessThanOrEqual(limit.burst + 1e-6);
      }),
      SEEDED,
    );
  });

  it("gives a deep backlog the whole rate, woken in whole seconds and a little late", () => {
    fc.assert(
      fc.property(limits, fc.nat(150), (limit, lateness) => {
        let [bucket, now, count] = [FULL_BUCKET, 1e6, 0];
        while (now < 1e6 + 100_000) {
          const taken = takeStarts(bucket, limit, 1000, now);
          expect(Math.max(...taken.starts)).toBeLessThanOrEqual(now + HORIZON_MS);
          bucket = taken.bucket;
          count += taken.starts.length;
          now = wakeUpFor(bucket, limit, now, Number.POSITIVE_INFINITY) + lateness;
        }
        expect(count).toBeGreaterThanOrEqual(0.99 * 100 * limit.perSecond);
      }),
      { ...SEEDED, numRuns: 40 },
    );
  });
});

describe("a backlog's estimated size", () => {
  it.each([
    [5, 64, 5 * SAMPLE_EVERY],
    [6250, 400, 6250 * SAMPLE_EVERY],
  ])("from %i evenly spread samples, %i asked for, is %i", (samples, asked, size) => {
    const ranks = Array.from({ length: Math.min(samples, asked) }, (_, index) => (index + 1) / samples);
    expect(estimateSize(ranks, asked) / size).toBeCloseTo(1, 2);
  });
});

describe("a key", () => {
  it("gives back the parts that it was joined from, so no two lists share one", () => {
    const part = fc.string({ unit: fc.constantFrom("#", "\\", "h", "a"), maxLength: 5 });
    fc.assert(
      fc.property(fc.array(part, { minLength: 1, maxLength: 4 }), (parts) => {
        expect(splitKey(joinKey(...parts))).toEqual(parts);
      }),
      { ...SEEDED, numRuns: 500 },
    );
  });
});
