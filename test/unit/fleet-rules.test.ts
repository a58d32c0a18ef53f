import fc from "fast-check";
import { describe, expect, it } from "vitest";
import {
  evidenceOfNeighbours,
  evidenceOfRetries,
  newQuarantine,
  quarantinesIn,
  recover,
  streakAt,
  takeTrial,
  withFailure,
  withStreak,
  withWitness,
} from "../../shared/features/quarantine/conduct.rules.ts";
import { withAttemptsBack } from "../../shared/features/quarantine/verdicts.rules.ts";
import { allotUnits, scarcest } from "../../shared/features/requirements/units.rules.ts";
import { type Capacity, deal, earmarkFor, obstacleTo } from "../../shared/matching/admission.rules.ts";
import { upTo } from "../../shared/protocol/collections.ts";
import { describeGap, meets } from "../../shared/protocol/offers.ts";
import { requirementId } from "../../shared/tasks/address.rules.ts";

const WORK = { queue: "q", activity: "work" };
const UNRESTRAINED = { paused: false, halted: false, starts: 100 };
const need = (gpu: number, more = {}) => ({
  namespace: "n",
  ...WORK,
  lane: "plain",
  priority: 3,
  needs: { gpu },
  ...more,
});

function capacity(id: string, free: number, more = {}): Capacity {
  const offer = { queues: ["first", "q", "last"], activities: ["work"], concurrency: 8, resources: { gpu: 4 } };
  const worker = { id, namespace: "n", registeredAt: 0, ...offer };
  return { worker, live: true, reachable: true, room: 4, hasSuspect: false, freeUnits: { gpu: free }, ...more };
}

describe("requirements", () => {
  it.each([
    [24, { min: 24, max: 24 }, true],
    ["24", { min: 9 }, true],
    ["large", { min: 0 }, false],
    ["large", { max: 0 }, false],
    [24, ["16", "24"], true],
    ["V2", "v2", false],
  ])("a label of %j meets %j: %s", (vram, condition, expected) => {
    expect(meets({ labels: { vram } }, { requires: { vram: condition } })).toBe(expected);
  });

  it("have one id however their keys are ordered", () => {
    const idOf = (requires) => requirementId(need(1, { requires }));
    expect(idOf({ a: 1, b: { min: 1, max: 2 } })).toBe(idOf({ b: { max: 2, min: 1 }, a: 1 }));
    expect(idOf({ a: 1 })).not.toBe(idOf({ a: 2 }));
  });

  it("have a gap where each part is met, but by different workers", () => {
    const offers = [{ labels: { gpu: "l4" } }, { resources: { gpu: 2 } }];
    const gap = describeGap({ requires: { gpu: "l4" }, needs: { gpu: 2 } }, offers, { text: "the two", count: 2 });
    expect(gap).toBe('needs gpu "l4" and 2 of gpu; none of the two has all of that');
  });
});

describe("units", () => {
  it("are given once each, and in full, to whatever tasks admission deals a worker", () => {
    const property = fc.property(fc.subarray(upTo(4)), fc.array(fc.integer({ min: 1, max: 4 })), (held, sizes) => {
      let pool = [capacity("a", 4 - held.length)];
      const admitted = [];
      for (const size of sizes) {
        const dealt = deal(need(size), UNRESTRAINED, pool);
        if (dealt) admitted.push(need(size));
        pool = dealt?.pool ?? pool;
      }
      const given = allotUnits({ resources: { gpu: 4 }, slots: [{ units: { gpu: held } }] }, admitted);
      expect(given.map(({ gpu }) => gpu.length)).toEqual(admitted.map(({ needs }) => needs.gpu));
      const all = [...held, ...given.flatMap(({ gpu }) => gpu)];
      expect(new Set(all).size).toBe(all.length);
    });
    fc.assert(property, { seed: 1 });
  });

  it("are looked for by the resource that runs out first", () => {
    expect(scarcest({ resources: { cpu: 64, gpu: 4 } }, { cpu: 8, gpu: 1 })).toBe("gpu");
    expect(scarcest({ resources: { cpu: 64, gpu: 4 } }, { cpu: 32, gpu: 1 })).toBe("cpu");
  });
});

describe("an earmark", () => {
  const kept = earmarkFor(need(4), UNRESTRAINED, [capacity("a", 1), capacity("b", 3), capacity("c", 0)]);

  it("goes to the worker with the most units free", () => {
    expect(kept.worker.id).toBe("b");
  });

  it.each([
    [{}, false],
    [{ priority: 4 }, false],
    [{ queue: "last", priority: 1 }, false],
    [{ priority: 2 }, true],
    [{ queue: "first", priority: 5 }, true],
    [{ needs: undefined }, true],
  ])("lets a small task with %j pass: %s", (more, passes) => {
    expect(obstacleTo(need(1, more), UNRESTRAINED, kept.pool[1])).toBe(passes ? undefined : "POLLERS_AT_CAPACITY");
  });

  it("is raised on its own worker, and takes no second one", () => {
    expect(earmarkFor(need(4), UNRESTRAINED, kept.pool, true)).toBeUndefined();
    const raised = earmarkFor(need(4, { priority: 1 }), UNRESTRAINED, kept.pool, true);
    expect(raised).toMatchObject({ worker: { id: "b" }, earmark: { priority: 1 } });
  });
});

describe("conduct", () => {
  /** A streak of runs that began at 100, 101 and so on. */
  const failing = (count: number) =>
    upTo(count).reduce(
      (before, n) => withFailure(before, WORK, { startedAt: 100 + n, message: "no", final: false }, 0),
      [],
    );

  function evidence(failures: number, redone: number, ofWitness) {
    const note = (conduct) => withWitness(conduct, WORK, { id: "w", conduct: ofWitness }, { failedAt: 100, now: 900 });
    return evidenceOfRetries(streakAt(upTo(redone).reduce(note, failing(failures)), WORK));
  }

  it.each([
    [5, 3, "never failed", [], true],
    [4, 4, "never failed", [], false],
    [9, 2, "never failed", [], false],
    [9, 9, "failed earlier", recover(failing(1), WORK, 50), false],
    [10, 3, "failed earlier", recover(failing(1), WORK, 50), true],
    [20, 20, "was failing too", recover(failing(1), WORK, 500), false],
    [20, 20, "is failing", failing(1), false],
  ])("%i failures, %i of them redone by a worker that %s", (failures, redone, _which, ofWitness, isEnough) => {
    expect(evidence(failures, redone, ofWitness) !== undefined).toBe(isEnough);
  });

  it("counts no peer that has been busy with older runs throughout a streak", () => {
    const beside = (runsSince) =>
      evidenceOfNeighbours(WORK, streakAt(failing(20), WORK), [{ conduct: [], runsSince }], 5);
    expect(beside([99])).toBeUndefined();
    expect(beside([99, 110])).toBe("another worker failed none, and 5 like them were completed");
  });

  it("has one trial after 30 seconds, and then at waits that double up to 10 minutes", () => {
    const streak = streakAt(failing(5), WORK);
    let conduct = withStreak([], WORK, { ...streak, quarantine: newQuarantine("w", streak, "", 0) }, 0);
    const seconds = [];
    for (const _ of upTo(7)) {
      const [{ trialAt }] = quarantinesIn(conduct);
      expect(takeTrial(conduct, WORK, trialAt - 1)).toBeUndefined();
      conduct = takeTrial(conduct, WORK, trialAt);
      seconds.push(trialAt / 1000);
    }
    expect(seconds).toEqual([30, 90, 210, 450, 930, 1530, 2130]);
  });
});

it("a verdict gives back, once, only the attempts that its worker used up during its streak", () => {
  const failedOn = [
    { worker: "bad", at: 50, charged: true },
    { worker: "bad", at: 150, charged: true },
    { worker: "good", at: 160, charged: true },
  ];
  const verdicts = [{ worker: "bad", from: 100, at: 200 }];
  const once = withAttemptsBack({ attempt: 4, failedOn }, verdicts);
  expect(once.attempt).toBe(3);
  expect(withAttemptsBack(once, verdicts)).toBe(once);
});
