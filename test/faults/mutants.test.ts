import { describe, it } from "vitest";
import { BrokenPromise } from "../support/promises/index.ts";
import { isCrowded } from "../support/simulation/crowd.ts";
import { hasJobs } from "../support/simulation/jobs.ts";
import { hasMachines } from "../support/simulation/machines.ts";
import { mutant } from "../support/simulation/mutants.ts";
import { runSeed } from "../support/simulation/run-seed.ts";
import { hasTenants } from "../support/simulation/tenants.ts";

const MOST_SEEDS = 100;

/** Seeds that have this part and no other, since those are the cheapest. */
const withOnly = (wanted?) => (seed) =>
  [hasTenants, hasJobs, hasMachines].every((hasPart) => hasPart(seed) === (hasPart === wanted));

/** Declares a test for each mutation, which runs the seeds that `suit` until one of them breaks the given promise. */
function turnsRed(suits: (seed: number) => boolean, mutations) {
  it.for(mutations)("without $without", async ({ promise, calm = promise === 5, ...mutation }, { annotate }) => {
    const handlers = await mutant(mutation);
    // Every fifth seed has no hazards, and only those are held to promptness throughout. An outage is slow, and adds nothing here.
    const hasWeather = (seed) => (calm ? seed % 5 === 0 : seed % 5 !== 0 && seed % 10 !== 3);
    for (let seed = 1, tried = 0; tried < MOST_SEEDS; seed++) {
      if (isCrowded(seed) || !hasWeather(seed) || !suits(seed)) continue;
      tried++;
      const error = await runSeed(seed, handlers).catch((thrown) => thrown);
      if (error instanceof BrokenPromise && error.promise === promise)
        return void (await annotate(`Seed ${seed}: ${error.message}`));
    }
    throw new Error("No seed noticed.");
  });
}

describe("the simulation turns red", { timeout: 600_000 }, () => {
  turnsRed(withOnly(), [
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
  ]);

  turnsRed(withOnly(hasTenants), [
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
  ]);

  turnsRed(withOnly(hasJobs), [
    {
      without: "the condition that a child still has its seat",
      promise: 2,
      file: "shared/store/forks.ts",
      find: "] = :position",
      put: "] >= :position",
    },
    {
      without: "the join's wait for the last child",
      promise: 3,
      calm: true,
      file: "shared/rules/fork-windows.ts",
      find: "occupantsOf(window).length === 0",
      put: "occupantsOf(window).length <= 1",
    },
    {
      without: "a child's report to its fork",
      promise: 5,
      file: "shared/services/operations/report.ts",
      find: "await runOwedBySlots(ctx, reported)",
      put: "[]",
    },
    {
      without: "the cancelling of children",
      promise: 6,
      calm: true,
      file: "shared/rules/forks.ts",
      find: "cancel(moved ?? child, rules) ?? moved",
      put: "moved",
    },
    {
      without: "a nested fork's part in a retry",
      promise: 3,
      calm: true,
      file: "shared/rules/forks.ts",
      find: "inNextRound(revive(moved,",
      put: "(revive(moved,",
    },
    {
      without: "the keeping of children's results",
      promise: 1,
      calm: true,
      file: "shared/rules/follow-ups.ts",
      find: "keepChild, followChain",
      put: "followChain",
    },
    {
      without: "the turn that children inherit",
      promise: 5,
      file: "shared/rules/fork-state.ts",
      find: "turns: turnsBelow(parent)",
      put: "turns: undefined",
    },
    {
      without: "the removal of a fork's parts",
      promise: 6,
      calm: true,
      file: "shared/services/features/forks/settle.ts",
      find: "if (released === 0)",
      put: "if (false)",
    },
  ]);

  turnsRed(withOnly(hasMachines), [
    {
      without: "the look at labels",
      promise: 2,
      calm: true,
      file: "shared/rules/requirements.ts",
      find: "return hasLabels && ",
      put: "return ",
    },
    {
      without: "the condition on units",
      promise: 2,
      calm: true,
      file: "shared/store/slots.ts",
      find: '["allotments = :allotments"]',
      put: '["allotments >= :allotments"]',
    },
    {
      without: "the list of open requirements",
      promise: 5,
      file: "shared/store/queues.ts",
      find: "openList?.ids?.SS?.toSorted() ?? []",
      put: "[]",
    },
    {
      without: "a retry's avoiding of the workers that it failed on",
      promise: 2,
      calm: true,
      file: "shared/rules/admission.ts",
      find: "hasAnother ? avoided : []",
      put: "[]",
    },
    {
      without: "a retry's return to them when it has no other",
      promise: 5,
      file: "shared/rules/admission.ts",
      find: "hasAnother ? avoided : []",
      put: "avoided",
    },
    {
      without: "the setting aside of a quarantined worker",
      promise: 2,
      calm: true,
      file: "shared/rules/admission.ts",
      find: "quarantine !== undefined && !mayBeTrial",
      put: "false",
    },
    {
      without: "the rule that half of the workers stay",
      promise: 2,
      calm: true,
      file: "shared/services/features/quarantine/quarantine.ts",
      find: "2 * (aside.filter((worker) => serves(worker, address)).length + 1)",
      put: "1",
    },
    {
      without: "free trials",
      promise: 1,
      calm: true,
      file: "shared/rules/attempts.ts",
      find: "task.status.free &&",
      put: "false &&",
    },
  ]);
});
