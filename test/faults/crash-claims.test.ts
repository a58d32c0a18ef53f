import { describe, expect } from "vitest";
import { keyedCrashPoints } from "../support/crash-points.ts";
import { job, serve, started, UNHURRIED } from "../support/stage.ts";

// Every run is also held to one unfinished job for a key, and to leaving no claim behind.
const unique = (world, input) => world.client().submit(job({ input, unique: { key: "k" } }));
const debounced = (world, input) => world.client().submit(job({ input, debounce: { key: "k", window: "1s" } }));
const inputsRun = (world) => world.runs.map(({ input }) => input);

/** Starts a debounced task on a worker with room for another. Gives the function that ends its run. */
async function runUntilTold(world) {
  const finisher = new AbortController();
  await serve(world, { echo: () => world.sleep("30m", finisher.signal) }, { concurrency: 2 });
  await debounced(world, "a");
  await started(world);
  return () => finisher.abort();
}

describe("at every crash point", () => {
  keyedCrashPoints("two unique submits at once get one task, whose end frees the key", {
    config: UNHURRIED,
    act: (world) => Promise.all([unique(world, "a"), unique(world, "b")]),
    async check(world, [one, other]) {
      expect(other.id).toBe(one.id);
      await serve(world);
      await one.result();
      expect(await (await unique(world, "c")).result()).toBe("c");
      expect(world.runs).toHaveLength(2);
    },
  });

  keyedCrashPoints("a unique submit takes over the key of a task that has ended", {
    async arrange(world) {
      await serve(world);
      await (await unique(world, "a")).result();
    },
    act: (world) => unique(world, "b"),
    check: (world) => expect(inputsRun(world)).toEqual(["a", "b"]),
  });

  keyedCrashPoints("a debounced burst runs with its last input", {
    arrange: (world) => serve(world),
    async act(world) {
      const tasks = [await debounced(world, "a"), await debounced(world, "b")];
      await started(world);
      return tasks;
    },
    // A crash can hold the second submit up for longer than the window.
    check: (world, [first, last]) => expect(inputsRun(world)).toEqual(first.id === last.id ? ["b"] : ["a", "b"]),
  });

  keyedCrashPoints("debounced submits during a run make one more, which starts after it", {
    arrange: runUntilTold,
    async act(world, finish) {
      await debounced(world, "b");
      await debounced(world, "c");
      await world.sleep("1500ms");
      finish();
      await started(world, 2);
    },
    check(world) {
      expect(inputsRun(world)).toEqual(["a", "c"]);
      expect(world.runs[1].startedAt).toBeGreaterThanOrEqual(world.runs[0].endedAt);
    },
  });

  keyedCrashPoints("a debounced submit that races the end of a run is not left waiting for it", {
    arrange: runUntilTold,
    async act(world, finish) {
      // The run ends after the submit has seen it at work, and before the submit has written anything.
      const stop = world.intercept(({ operation, subject }) => {
        if (operation !== "PutItem" || !subject.startsWith("U#")) return undefined;
        stop();
        finish();
        return { stallMs: 500 };
      });
      await debounced(world, "b");
      finish();
    },
    check: (world) => expect(inputsRun(world)).toEqual(["a", "b"]),
  });
});
