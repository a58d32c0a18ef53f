// These seeds have a file of their own, so that they run beside the others.
import { describe, expect, it } from "vitest";
import { replayable, runSeed } from "../support/simulation/run-seed.ts";

describe("the simulation", () => {
  it.for([24, 50, 150])(
    "keeps the promises with hundreds of tasks, one-slot workers and slow calls, in seed %i",
    async (seed) => {
      expect((await replayable(seed)).runs).toBeGreaterThan(100);
    },
  );

  it("replays a seed call for call", async () => {
    const [first, second] = [await runSeed(1), await runSeed(1)];
    expect(second.digest()).toBe(first.digest());
  });
});
