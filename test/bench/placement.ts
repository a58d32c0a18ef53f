// The section on labels, resources and quarantine. Its figures are counts and modelled times.
import { SECOND } from "../../shared/protocol/limits.ts";
import { besideTakenUnits, type PlacedLoad, placed, withBrokenWorker } from "./placement-scenarios.ts";
import { perMillion } from "./prices.ts";
import { atMost, type Findings, figure, type Measured, measureEach, money, type Row, ratio } from "./report.ts";

const measured = new Map<string, ReturnType<typeof placed>>();

/** Several measures compare with the same load, which is run once. */
function run(load: PlacedLoad) {
  const key = JSON.stringify(load);
  if (!measured.has(key)) measured.set(key, placed(load));
  return measured.get(key);
}

/** Runs a load as it is and with some changes, and compares the cost of a task. */
async function compare(title: string, load: PlacedLoad, changes: Partial<PlacedLoad>, limit?: number) {
  const [before, after] = [await run(load), await run({ ...load, ...changes })];
  const growth = perMillion(after) / perMillion(before);
  const row: Row = limit ? atMost(title, growth, limit, ratio) : { measure: title, result: ratio(growth) };
  const result = `${row.result} (${money(perMillion(after))}, ${money(perMillion(before))})`;
  return { rows: [{ ...row, result }], runs: { [`${title}: before`]: before, [`${title}: after`]: after } };
}

const ofOneRequirement = (workers: number, busy?: number) => ({ workers, tasks: 20 * workers, requirements: 1, busy });

const manyRequirements = (how: string, busy?: number) => (workers: number) =>
  compare(`200 requirements against 1, ${how}`, ofOneRequirement(workers, busy), { requirements: 200 }, 1.2);

const withNeeds = (how: string, slots: number, busy?: number) => (workers: number) =>
  compare(
    `\`needs\` against none, ${how}`,
    { workers: Math.ceil(workers / 4), slots: 4, tasks: 10 * workers, busy },
    { units: 4, slots },
  );

async function takenUnits(workers: number): Promise<Measured> {
  const tenth = Math.ceil(workers / 10);
  const [small, large] = [await besideTakenUnits(tenth), await besideTakenUnits(workers)];
  const growth = large.ledger.total.readUnits / small.ledger.total.readUnits;
  const title = `read units to park a task when ${workers} workers have slots but no units, against ${tenth}`;
  return { rows: [atMost(title, growth, 1.2, ratio)], runs: { [title]: large } };
}

async function brokenWorker(): Promise<Measured> {
  const batch = await withBrokenWorker(40);
  const { failed, wastedRuns, quarantinedAfterMs: afterMs } = batch;
  const rows = [
    atMost("tasks that fail, of 40, with one broken worker of four", failed, 0),
    { measure: "runs on the broken worker", result: figure(wastedRuns) },
    { measure: "from the submit to its quarantine", result: afterMs ? `${figure(afterMs / SECOND)} s` : "never" },
  ];
  return { rows, runs: { "one broken worker of four": batch } };
}

const MEASURES: Record<string, (workers: number) => Promise<Measured>> = {
  arriving: manyRequirements("one at a time, 80% busy", 0.8),
  saturated: manyRequirements("one at a time, 100% busy", 1),
  backlog: manyRequirements("one batch"),
  unserved: (workers) =>
    compare("199 unserved requirements against none, 80% busy", ofOneRequirement(workers, 0.8), { unserved: 199 }, 1.2),
  needs: withNeeds("one at a time, 80% busy", 4, 0.8),
  "needs-spare-slots": withNeeds("the same with twice as many slots as units", 8, 0.8),
  "needs-backlog": withNeeds("one batch", 4),
  "taken-units": takenUnits,
  broken: brokenWorker,
};

export const PLACEMENT_MEASURES = Object.keys(MEASURES);

export function placement({ only = PLACEMENT_MEASURES, size = 40, profiled = false }): Promise<Findings> {
  return measureEach(only, (name) => MEASURES[name](size), profiled);
}
