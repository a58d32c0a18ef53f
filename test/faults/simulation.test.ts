import { describe, expect, it } from "vitest";
import { BrokenPromise } from "../support/promises/index.ts";
import { isCrowded } from "../support/simulation/crowd.ts";
import { mutant } from "../support/simulation/mutants.ts";
import { runSeed } from "../support/simulation/run-seed.ts";
import { hasTenants } from "../support/simulation/tenants.ts";
import { HAZARDS, OUTAGES } from "../support/simulation/weather.ts";

const seeds = (count) => Array.from({ length: count }, (_, index) => index + 1).filter((seed) => !isCrowded(seed));

const replayable = (seed) =>
  runSeed(seed).catch((cause) => {
    throw new Error(`${cause.message} Replay it with: TRACE=1 npm run simulate -- --seed ${seed}`, { cause });
  });

describe("the simulation", { timeout: 600_000 }, () => {
  it("keeps the seven promises under every hazard", async () => {
    const struck = new Set();
    for (const seed of [...seeds(10), 13, 23, 33, 43]) {
      const { strikes } = await replayable(seed);
      for (const hazard of Object.keys(strikes)) struck.add(hazard);
    }
    const outages = OUTAGES.map((part) => `outage of ${part}`);
    expect(struck).toEqual(new Set([...HAZARDS.filter((hazard) => hazard !== "outage"), ...outages]));
  });

  it.for([24, 50])("keeps them with hundreds of tasks, one-slot workers and slow calls, in seed %i", async (seed) => {
    expect((await replayable(seed)).runs).toBeGreaterThan(100);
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
      file: "shared/services/operations/report.ts",
      find: "runsUnder(task, entry.token)",
      put: '(task?.status.state === "running")',
    },
    {
      without: "the parker's look after its write",
      promise: 5,
      file: "shared/services/writes/queues.ts",
      find: "return [findWorkers, {",
      put: "return [{",
    },
    {
      without: "the report's look after its write",
      promise: 5,
      file: "shared/services/operations/report.ts",
      find: "...(wantsWork ? lookForWork(",
      put: "...(false ? lookForWork(",
    },
    {
      without: "DISPATCH_DELAYED",
      promise: 4,
      file: "shared/rules/census.ts",
      find: 'obstacle ?? "DISPATCH_DELAYED"',
      put: 'obstacle ?? "POLLERS_AT_CAPACITY"',
    },
    {
      without: "a group's cap",
      promise: 7,
      file: "shared/rules/groups.ts",
      find: "countHeld(group) >= capOf(group)",
      put: "countHeld(group) > capOf(group)",
    },
    {
      without: "the permit of a handler that outlives its run",
      promise: 7,
      file: "shared/rules/groups.ts",
      find: "|| handlerHasEnded)",
      put: "|| true)",
    },
    {
      without: "an ordered group's turn",
      promise: 7,
      file: "shared/rules/groups.ts",
      find: "ordered ? jobOf(task) : undefined",
      put: "undefined",
    },
    {
      without: "the look at a unique key's task",
      promise: 7,
      file: "shared/services/features/claims/claims.ts",
      find: "(isOwn || isAtWork)",
      put: "isOwn",
    },
    {
      without: "the freeing of a permit",
      promise: 5,
      file: "shared/services/placement/group-entry.ts",
      find: "freed: [before]",
      put: "freed: []",
    },
  ])("turns red without $without", async ({ promise, ...mutation }, { annotate }) => {
    const handlers = await mutant(mutation);
    // Every fifth seed has no hazards, and only those are held to promptness throughout. An outage is slow, and adds nothing here.
    const suits = (seed) => (promise === 5 ? seed % 5 === 0 : seed % 5 !== 0 && seed % 10 !== 3);
    const needsTenants = /group|claims/.test(mutation.file);
    for (const seed of seeds(400).filter((seed) => suits(seed) && hasTenants(seed) === needsTenants)) {
      const error = await runSeed(seed, handlers).catch((thrown) => thrown);
      if (error instanceof BrokenPromise && error.promise === promise)
        return void (await annotate(`Seed ${seed}: ${error.message}`));
    }
    throw new Error("No seed noticed.");
  });
});
