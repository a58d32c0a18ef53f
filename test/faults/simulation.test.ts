import { describe, expect, it } from "vitest";
import { isCrowded } from "../support/simulation/crowd.ts";
import { replayable } from "../support/simulation/run-seed.ts";
import { HAZARDS, OUTAGES } from "../support/simulation/weather.ts";

const seeds = (count) => Array.from({ length: count }, (_, index) => index + 1).filter((seed) => !isCrowded(seed));

describe("the simulation", () => {
  it("keeps the eight promises under every hazard", async () => {
    const struck = new Set();
    for (const seed of [...seeds(10), 13, 23, 33, 43, 53]) {
      const { strikes } = await replayable(seed);
      for (const hazard of Object.keys(strikes)) struck.add(hazard);
    }
    const outages = OUTAGES.map((part) => `outage of ${part}`);
    expect(struck).toEqual(new Set([...HAZARDS.filter((hazard) => hazard !== "outage"), ...outages]));
  });
});
