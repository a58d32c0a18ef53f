// Counts the seeds in which a healthy worker is quarantined, where every run fails by chance alike.
// npx tsx test/faults/false-quarantines.ts [--seeds 100] [--tasks 100] [--rate 0.2]
import { parseArgs } from "node:util";
import { job, serve } from "../support/stage.ts";
import { simulate } from "../support/world/index.ts";

const { values } = parseArgs({
  options: {
    seeds: { type: "string", default: "100" },
    tasks: { type: "string", default: "100" },
    rate: { type: "string", default: "0.2" },
  },
});
const [seeds, tasks, rate] = [values.seeds, values.tasks, values.rate].map(Number);
if (![seeds, tasks].every((count) => Number.isInteger(count) && count > 0) || !(rate >= 0 && rate <= 1)) {
  console.error("--seeds and --tasks take whole numbers from 1, and --rate a share from 0 to 1.");
  process.exit(2);
}
/** At most one seed in a hundred may have a quarantine. */
const ALLOWED = Math.floor(seeds / 100);

/** Two to eight workers work through a backlog. A failure comes at once, so that an unlucky worker gets the most tasks. */
const runSeed = (seed: number) =>
  simulate({ seed }, async (world) => {
    const dice = world.dice("failures");
    let failures = 0;
    const echo = async () => {
      if (!dice.chance(rate)) return world.sleep(dice.between(0, 1000));
      failures++;
      throw new Error("by chance");
    };
    for (let count = dice.between(2, 8); count > 0; count--)
      await serve(world, { echo }, { concurrency: dice.pick([1, 1, 2, 4]) });
    const retry = { initialDelay: dice.pick(["0s", "1s"]) };
    const answers = await world.client().submitMany(Array.from({ length: tasks }, () => job({ retry })));
    const isExpected = ({ code }) => code === "ACTIVITY_FAILED";
    await Promise.all(
      answers.map(({ task }) => task.result().catch((error) => isExpected(error) || Promise.reject(error))),
    );
    await world.until(() => world.functions.running === 0);
    const event = world.events.find(({ type }) => type === "WorkerQuarantined");
    return { runs: world.runs.length, failures, summary: event?.detail.summary };
  });

const totals = { runs: 0, failures: 0, quarantines: 0 };
for (let seed = 1; seed <= seeds; seed++) {
  const { runs, failures, summary } = await runSeed(seed);
  totals.runs += runs;
  totals.failures += failures;
  if (summary === undefined) continue;
  totals.quarantines++;
  console.log(`seed ${seed}: ${summary}`);
}
console.log(`${totals.failures} of ${totals.runs} runs failed.`);
console.log(
  `A healthy worker was quarantined in ${totals.quarantines} of ${seeds} seeds; at most ${ALLOWED} may have one.`,
);
process.exitCode = totals.quarantines > ALLOWED ? 1 : 0;
