import { describe, expect, it } from "vitest";
import { BrokenPromise, Promises } from "../support/promises/index.ts";
import { hasAudience } from "../support/simulation/audience.ts";
import { hasBookings } from "../support/simulation/bookings.ts";
import { isCrowded } from "../support/simulation/crowd.ts";
import { hasJobs } from "../support/simulation/jobs.ts";
import { hasMachines } from "../support/simulation/machines.ts";
import { mutant } from "../support/simulation/mutants.ts";
import { hasQueueLimits } from "../support/simulation/operators.ts";
import { runSeed } from "../support/simulation/run-seed.ts";
import { hasTenants } from "../support/simulation/tenants.ts";
import { simulate } from "../support/world/index.ts";
import * as scenes from "./mutant-scenes.ts";

const MOST_SEEDS = 100;

/** Seeds that have this part and no other, since those are the cheapest. */
const withOnly = (wanted?) => (seed) =>
  [hasTenants, hasJobs, hasMachines].every((hasPart) => hasPart(seed) === (hasPart === wanted));

/** Runs the seeds that `suit` until one of them breaks the promise. `from` spares the search where that takes long. */
async function firstBreach(suits: (seed: number) => boolean, { promise, calm = promise === 5, from = 1, ...mutation }) {
  const handlers = await mutant(mutation);
  // Every fifth seed has no hazards, and only those are held to promptness throughout. An outage is slow, and adds nothing here.
  const hasWeather = (seed) => (calm ? seed % 5 === 0 : seed % 5 !== 0 && seed % 10 !== 3);
  for (let seed = from, tried = 0; tried < MOST_SEEDS; seed++) {
    if (isCrowded(seed) || !hasWeather(seed) || !suits(seed)) continue;
    tried++;
    const error = await runSeed(seed, handlers).catch((thrown) => thrown);
    if (error instanceof BrokenPromise && error.promise === promise) return `Seed ${seed}: ${error.message}`;
  }
  throw new Error("No seed noticed.");
}

/** The scene keeps every promise with the functions as they are, and breaks this one with the mutation. */
async function breachIn(scene, { promise, ...mutation }) {
  const play = (handlers?) =>
    simulate({ handlers, patience: "10m" }, (world) => {
      new Promises(world);
      return scene(world);
    });
  await play();
  const error = await play(await mutant(mutation)).catch((thrown) => thrown);
  expect(error).toMatchObject({ promise });
  return error.message;
}

/** A mutation that few seeds meet has a scene of its own. */
function turnsRed(suits: (seed: number) => boolean, mutations) {
  for (const { without, scene, ...mutation } of mutations) {
    const breach = () => (scene ? breachIn(scene, mutation) : firstBreach(suits, mutation));
    it(`without ${without}`, async ({ annotate }) => void (await annotate(await breach())));
  }
}

describe("the simulation turns red", () => {
  turnsRed(withOnly(), [
    {
      without: "the slot condition",
      promise: 2,
      file: "shared/workers/slots.store.ts",
      find: "size - slots.length",
      put: "1000",
    },
    {
      without: "the token check",
      promise: 3,
      file: "shared/operations/report.ts",
      scene: scenes.repeatedFailure,
      find: 'isHeldBy, isIn } from "../tasks/task.rules.ts";',
      put: 'isIn } from "../tasks/task.rules.ts"; const isHeldBy = (task) => task?.status.state === "running";',
    },
    {
      without: "the parker's look after its write",
      promise: 5,
      file: "shared/matching/queues.ts",
      find: "return [findWorkers, {",
      put: "return [{",
    },
    {
      without: "the report's look after its write",
      promise: 5,
      file: "shared/operations/report.ts",
      find: "...(wantsWork && !isSpared ? lookForWork(",
      put: "...(false ? lookForWork(",
    },
    {
      without: "DISPATCH_DELAYED",
      promise: 4,
      file: "shared/diagnosis/reasons.rules.ts",
      find: 'obstacle ?? "DISPATCH_DELAYED"',
      put: 'obstacle ?? "POLLERS_AT_CAPACITY"',
    },
  ]);

  turnsRed(
    (seed) => hasQueueLimits(seed) && !hasJobs(seed),
    [
      {
        without: "a queue's concurrency",
        promise: 7,
        file: "shared/matching/queue-permits.ts",
        find: "queue).concurrency;",
        put: "queue).concurrency + 1 || undefined;",
      },
      {
        without: "the freeing of a queue's permits",
        promise: 5,
        file: "shared/matching/queue-permits.ts",
        find: "slot.token === token",
        put: "false",
      },
    ],
  );

  turnsRed(
    (seed) => hasAudience(seed) && !hasJobs(seed),
    [
      {
        without: "the news of a job's end",
        promise: 5,
        file: "shared/features/replies/waiters.rules.ts",
        find: "changes || hasJobEnded",
        put: "changes",
      },
      {
        without: "the mark on a restarted stream",
        from: 25,
        promise: 3,
        calm: true,
        file: "shared/features.ts",
        find: "followPermit, noteUnfinishedRun",
        put: "followPermit",
      },
      {
        without: "the look for a repeated batch of chunks",
        from: 69,
        promise: 3,
        file: "shared/features/streams/stream.rules.ts",
        find: "stream.batch >= batch",
        put: "false",
      },
    ],
  );

  turnsRed(withOnly(hasTenants), [
    {
      without: "a group's cap",
      from: 97,
      promise: 7,
      file: "shared/features/groups/group.rules.ts",
      find: "group.permits.size >= capOf(group)",
      put: "group.permits.size > capOf(group)",
    },
    {
      without: "the permit of a handler that outlives its run",
      promise: 7,
      file: "shared/features/groups/permits.rules.ts",
      scene: scenes.deafHandlerInGroup,
      find: "|| handlerHasEnded)",
      put: "|| true)",
    },
    {
      without: "an ordered group's turn",
      from: 41,
      promise: 7,
      file: "shared/features/groups/permits.rules.ts",
      find: "ordered ? jobOf(task) : undefined",
      put: "undefined",
    },
    {
      without: "the look at a unique key's task",
      promise: 7,
      file: "shared/features/claims/claims.ts",
      find: "(isOwn || isAtWork)",
      put: "isOwn",
    },
    {
      without: "the freeing of a permit",
      promise: 5,
      file: "shared/features/groups/entry.ts",
      find: "advancing(group, { freed })",
      put: "advancing(group)",
    },
  ]);

  turnsRed(withOnly(hasJobs), [
    {
      without: "the condition that a child still has its seat",
      promise: 3,
      file: "shared/features/forks/fork.store.ts",
      scene: scenes.repeatedChildReport,
      find: "seatOf(leaver)} = $",
      put: "seatOf(leaver)} >= $",
    },
    {
      without: "the join's wait for the last child",
      promise: 3,
      calm: true,
      file: "shared/features/forks/seats.rules.ts",
      find: "occupantsOf(bank).length === 0",
      put: "occupantsOf(bank).length <= 1",
    },
    {
      without: "a child's report to its fork",
      promise: 5,
      file: "shared/features.ts",
      find: /(?<=followForks,\s+)followChild,/,
      put: "",
    },
    {
      without: "the cancelling of children",
      promise: 6,
      calm: true,
      file: "shared/features/forks/members.rules.ts",
      find: "cancel(moved ?? child, rules) ?? moved",
      put: "moved",
    },
    {
      without: "a nested fork's part in a retry",
      promise: 3,
      file: "shared/features/forks/members.rules.ts",
      scene: scenes.retriedNestedFork,
      find: "resumingFork(revive(moved,",
      put: "((task) => ({ ...task, fork: undefined }))(revive(moved,",
    },
    {
      without: "the keeping of children's results",
      promise: 1,
      calm: true,
      file: "shared/features.ts",
      find: /keepChild,(?=\s+followForks)/,
      put: "",
    },
    {
      without: "the turn that children inherit",
      promise: 5,
      file: "shared/features/forks/fork.rules.ts",
      find: "turns: turnsBelow(parent)",
      put: "turns: undefined",
    },
    {
      without: "the removal of a fork's parts",
      promise: 6,
      calm: true,
      file: "shared/features/forks/strides.ts",
      find: "if (released === 0)",
      put: "if (false)",
    },
  ]);

  turnsRed(withOnly(hasMachines), [
    {
      without: "the look at labels",
      promise: 2,
      calm: true,
      file: "shared/protocol/offers.ts",
      find: "return hasLabels && ",
      put: "return ",
    },
    {
      without: "the condition on units",
      promise: 2,
      calm: true,
      file: "shared/workers/slots.store.ts",
      find: "allotments = ",
      put: "allotments >= ",
    },
    {
      without: "the list of open requirements",
      promise: 5,
      file: "shared/matching/queues.store.ts",
      find: "openList?.ids?.SS?.toSorted() ?? []",
      put: "[]",
    },
    {
      without: "a retry's avoiding of the workers that it failed on",
      promise: 2,
      calm: true,
      file: "shared/matching/admission.rules.ts",
      find: "hasAnother ? avoided : []",
      put: "[]",
    },
    {
      without: "a retry's return to them when it has no other",
      promise: 5,
      file: "shared/matching/admission.rules.ts",
      find: "hasAnother ? avoided : []",
      put: "avoided",
    },
    {
      without: "the setting aside of a quarantined worker",
      promise: 2,
      file: "shared/matching/admission.rules.ts",
      scene: scenes.oneBrokenWorker,
      find: "quarantine !== undefined && !mayBeTrial",
      put: "false",
    },
    {
      without: "the rule that half of the workers stay",
      promise: 2,
      file: "shared/features/quarantine/quarantine.ts",
      scene: scenes.mostlyBrokenWorkers,
      find: "2 * (aside.filter((worker) => serves(worker, address)).length + 1)",
      put: "1",
    },
    {
      without: "free trials",
      promise: 1,
      file: "shared/tasks/attempts.rules.ts",
      scene: scenes.oneBrokenWorker,
      find: "task.status.free &&",
      put: "false &&",
    },
  ]);

  turnsRed(hasBookings, [
    {
      without: "a cleanup's wait for its job's handlers",
      promise: 2,
      file: "shared/features/cleanup/cleanup.ts",
      scene: scenes.cleanupBesideDeafHandler,
      find: "worker?.slots.some(",
      put: "[].some(",
    },
    {
      without: "the refusal of a retry during a cleanup",
      promise: 3,
      file: "shared/features/cleanup/retry.ts",
      scene: scenes.cleanupBesideDeafHandler,
      find: "await closeCleanup(ctx, last)",
      put: "true",
    },
    {
      without: "the storing of a step",
      promise: 3,
      file: "shared/features/steps/steps.ts",
      scene: scenes.oneBooking,
      find: "const earlier = await putStep",
      put: 'const earlier = name === "seat" ? undefined : await putStep',
    },
  ]);
});
