import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { checkpoint, slide } from "../../shared/features/sequences/progress.rules.ts";

function open(settings) {
  const frontier = { concurrency: 3, maxAhead: 1000, stopped: false, head: 0, started: 0, unfinished: [], ...settings };
  return { ...frontier, ...slide(frontier) };
}

describe("a sequence's frontier", () => {
  it("gives checkpoints 0, 0, 1, 4 for finishing 3, 4, 1, 2 with concurrency 3", () => {
    let frontier = open({ head: 4 });
    const checkpoints = [3, 4, 1, 2].map((index) => {
      frontier = { ...frontier, ...slide(frontier, [index]) };
      return checkpoint(frontier);
    });
    expect(checkpoints).toEqual([0, 0, 1, 4]);
  });

  it("is the same under a head of 100 million as under a head of 100", () => {
    expect({ ...open({ head: 100_000_000 }), head: 100 }).toEqual(open({ head: 100 }));
  });

  it("starts nothing while more are unfinished than a lowered concurrency allows", () => {
    expect(slide({ ...open({ head: 9 }), concurrency: 1 }, [1])).toMatchObject({ unfinished: [2, 3], opened: [] });
  });

  it("agrees with a model that remembers every item", () => {
    const settings = fc.record({
      concurrency: fc.integer({ min: 1, max: 6 }),
      maxAhead: fc.integer({ min: 1, max: 10 }),
      startAfter: fc.constantFrom(-1, 0, 2 ** 52),
    });
    const step = fc.record({
      grow: fc.nat(4),
      stopped: fc.nat(5).map((roll) => roll === 0),
      finish: fc.array(fc.nat()),
    });
    const agrees = ({ concurrency, maxAhead, startAfter }, steps) => {
      let frontier = open({ concurrency, maxAhead, head: startAfter, started: startAfter });
      const begun = [];
      const done = new Set();
      let point = startAfter;
      for (const { grow, stopped, finish } of steps) {
        // Mostly recent items, finished ones among them: a completion may come twice.
        const recent = begun.filter((index) => index > point - 2);
        const finished = recent.length === 0 ? [] : finish.slice(0, 3).map((pick) => recent[pick % recent.length]);
        const head = frontier.head + grow;
        for (const index of finished) done.add(index);
        while (done.has(point + 1)) point++;
        const expected = [];
        for (let next = startAfter + begun.length + 1; !stopped && next <= head; next++) {
          if (begun.length - done.size >= concurrency || next > point + maxAhead) break;
          begun.push(next);
          expected.push(next);
        }

        frontier = { ...frontier, head, stopped, ...slide({ ...frontier, head, stopped }, finished) };
        expect(frontier.opened).toEqual(expected);
        expect(frontier.unfinished).toEqual(begun.filter((index) => !done.has(index)));
        expect(checkpoint(frontier)).toBe(point);
      }
    };
    fc.assert(fc.property(settings, fc.array(step, { minLength: 10, maxLength: 50 }), agrees), {
      seed: 5,
      numRuns: 200,
    });
  });
});
