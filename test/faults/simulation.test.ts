import { describe, expect, it } from "vitest";
import { BrokenPromise } from "../support/promises/index.ts";
import { mutant } from "../support/simulation/mutants.ts";
import { runSeed } from "../support/simulation/run-seed.ts";
import { HAZARDS, OUTAGES } from "../support/simulation/weather.ts";

const seeds = (count) => Array.from({ length: count }, (_, index) => index + 1);

describe("the simulation", { timeout: 600_000 }, () => {
  it("keeps the six promises under every hazard", async () => {
    const struck = new Set();
    for (const seed of [...seeds(10), 13, 23, 33, 43]) {
      const { strikes } = await runSeed(seed).catch((cause) => {
        throw new Error(`${cause.message} Replay it with: TRACE=1 npm run simulate -- --seed ${seed}`, { cause });
      });
      for (const hazard of Object.keys(strikes)) struck.add(hazard);
    }
    const outages = OUTAGES.map((part) => `outage of ${part}`);
    expect(struck).toEqual(new Set([...HAZARDS.filter((hazard) => hazard !== "outage"), ...outages]));
  });

  it("replays a seed call for call", async () => {
    const [first, second] = [await runSeed(1), await runSeed(1)];
    expect(second.digest()).toBe(first.digest());
  });

  it.for([
    {
      without: "the slot condition",
      promise: 2,
      file: "shared/store/slots.ts",
      find: "size(slots) <= :mostInUse",
      put: "(size(slots) <= :mostInUse OR size(slots) > :mostInUse)",
    },
    {
      without: "the token check",
      promise: 3,
      file: "shared/services/workers/report.ts",
      find: "runsUnder(task, entry.token)",
      put: '(task?.status.state === "running")',
    },
    {
      without: "the parker's look after its write",
      promise: 5,
      file: "shared/services/queues/park.ts",
      find: "seekWorkers(ctx, view)",
      put: "",
    },
    {
      without: "the report's look after its write",
      promise: 5,
      file: "shared/services/workers/report.ts",
      find: /seekWork\(ctx, .*\)/,
      put: "",
    },
  ])("turns red without $without", async ({ promise, ...mutation }, { annotate }) => {
    const handlers = await mutant(mutation);
    // Every fifth seed has no hazards, and only those are held to promptness. An outage is slow, and adds nothing here.
    for (const seed of seeds(200).filter((seed) =>
      promise === 5 ? seed % 5 === 0 : seed % 5 !== 0 && seed % 10 !== 3,
    )) {
      const error = await runSeed(seed, handlers).catch((thrown) => thrown);
      if (error instanceof BrokenPromise && error.promise === promise)
        return void (await annotate(`Seed ${seed}: ${error.message}`));
    }
    throw new Error("No seed noticed.");
  });
});
