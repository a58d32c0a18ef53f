import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { occurrenceTaskId, selectOccurrences } from "../../shared/features/schedules/occurrences.rules.ts";
import { timetableOf } from "../../shared/protocol/cron/timetable.ts";
import { DAY, MINUTE } from "../../shared/protocol/limits.ts";

const START = Date.parse("2027-01-01T00:00Z");
const everyMinute = timetableOf({ cron: "* * * * *", timeZone: "UTC" });
const at = (minute) => START + minute * MINUTE;
const minutes = (from, to) => Array.from({ length: to - from + 1 }, (_, offset) => at(from + offset));

function select(now, { waiting = [], runUnfinished = false, ...policy } = {}) {
  const progress = { reached: START, waiting };
  return selectOccurrences(everyMinute, progress, { overlap: "allow", ...policy }, { now, runUnfinished });
}

describe("selecting occurrences", () => {
  it("takes nothing early, and a late one for as long as its successor is not due", () => {
    expect(select(at(1) - 1).waiting).toEqual([]);
    expect(select(at(1))).toMatchObject({ waiting: [at(1)], skips: [] });
    expect(select(at(2) - 1)).toMatchObject({ waiting: [at(1)], skips: [] });
  });

  it("takes only the latest after a year, and records the gap", () => {
    expect(select(START + 365 * DAY + 5)).toMatchObject({
      waiting: [START + 365 * DAY],
      skips: [{ reason: "MISSED", from: at(1), to: START + 365 * DAY - MINUTE }],
    });
  });

  it("replays what is within the catch-up window, up to 100", () => {
    expect(select(at(10), { catchUpMs: 3 * MINUTE })).toMatchObject({
      waiting: minutes(7, 10),
      skips: [{ reason: "MISSED", from: at(1), to: at(6) }],
    });
    expect(select(at(500), { catchUpMs: DAY }).waiting).toEqual(minutes(401, 500));
    expect(select(at(2) + 5000, { catchUpMs: 1000 }).waiting).toEqual([at(2)]);
  });

  it("drops the oldest once 256 wait", () => {
    expect(select(at(1), { waiting: minutes(-255, 0) })).toMatchObject({
      waiting: minutes(-254, 1),
      dropped: [at(-255)],
      skips: [{ reason: "OVERFLOW", from: at(-255), to: at(-255) }],
    });
  });

  it("never lets two runs overlap under the skip policy", () => {
    const skipped = (from, to) => [{ reason: "OVERLAP", from: at(from), to: at(to) }];
    expect(select(at(1), { overlap: "skip", runUnfinished: true })).toMatchObject({
      waiting: [],
      skips: skipped(1, 1),
    });
    expect(select(at(1), { overlap: "skip", waiting: [at(0)] }).waiting).toEqual([at(0)]);
    expect(select(at(3), { overlap: "skip", catchUpMs: DAY })).toMatchObject({
      waiting: [at(3)],
      skips: skipped(1, 2),
    });
  });

  it("gives every occurrence exactly one fate, however the ticks fall", () => {
    const policy = fc.record({
      overlap: fc.constantFrom("allow", "skip"),
      catchUpMs: fc.option(fc.nat(200 * MINUTE), { nil: undefined }),
    });
    const tick = fc.record({
      // A tick may come from a clock that is behind.
      step: fc.oneof(fc.integer({ min: -2000, max: 2 * MINUTE }), fc.nat(150 * MINUTE)),
      runUnfinished: fc.boolean(),
      canStart: fc.nat(5).map((roll) => roll === 0),
    });
    const accountsForAll = (policy, ticks) => {
      let progress = { reached: START, waiting: [] };
      let [now, latest] = [START, START];
      const fates = [];
      for (const { step, runUnfinished, canStart } of ticks) {
        now += step;
        latest = Math.max(latest, now);
        const { reached, waiting, skips } = selectOccurrences(everyMinute, progress, policy, { now, runUnfinished });
        expect(waiting.length).toBeLessThanOrEqual(policy.overlap === "skip" ? 1 : 256);
        // What overflows need not be adjacent, so its stretch is read against what had been waiting.
        for (const { reason, from, to } of skips) {
          const among =
            reason === "OVERFLOW" ? progress.waiting : minutes((from - START) / MINUTE, (to - START) / MINUTE);
          fates.push(...among.filter((time) => time >= from && time <= to));
        }
        if (canStart) fates.push(...waiting);
        progress = { reached, waiting: canStart ? [] : waiting };
      }
      const all = [...fates, ...progress.waiting].sort((a, b) => a - b);
      expect(all).toEqual(minutes(1, Math.floor((latest - START) / MINUTE)));
    };
    const ticks = fc.array(tick, { minLength: 5, maxLength: 25 });
    fc.assert(fc.property(policy, ticks, accountsForAll), { seed: 5, numRuns: 100 });
  });

  it("names an occurrence's task by its time in UTC", () => {
    expect(occurrenceTaskId("night-ly", Date.parse("2027-03-14T02:30+02:00"))).toBe("sched:night-ly:20270314T003000Z");
  });
});
