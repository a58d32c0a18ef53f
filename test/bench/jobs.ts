// The section on jobs. Its figures are counts and modelled times, and so the same on every machine.
import { asChildren, asPlainTasks, type JobLoad, whileWaiting } from "./job-scenarios.ts";
import { perMillion } from "./prices.ts";
import {
  atMost,
  type Findings,
  figure,
  type Measured,
  measureEach,
  milliseconds,
  money,
  type Row,
  ratio,
} from "./report.ts";

const SMALL_WORKERS = { workers: 24, slots: 1 };
const LARGE_WORKERS = { workers: 2, slots: 32 };
const JOIN_MS = 250;

/** Each load is run as plain tasks and as children. */
const LOADS: Record<string, JobLoad> = {
  "24 workers of 1 slot": { tasks: 500, ...SMALL_WORKERS },
  "the same, with a concurrency of 12": { tasks: 500, ...SMALL_WORKERS, concurrency: 12 },
  "the same, with 20, which nearly fills them": { tasks: 500, ...SMALL_WORKERS, concurrency: 20 },
  "the same, with 40, more than they hold": { tasks: 500, ...SMALL_WORKERS, concurrency: 40 },
  "2 workers of 32 slots": { tasks: 500, ...LARGE_WORKERS },
  "the same, with a concurrency of 50": { tasks: 500, ...LARGE_WORKERS, concurrency: 50 },
};

async function addedCost(): Promise<Measured> {
  const rows: Row[] = [];
  const runs = {};
  const joinTimes: number[] = [];
  for (const [name, load] of Object.entries(LOADS)) {
    const plain = await asPlainTasks(load);
    const forked = await asChildren(load);
    const result = `${money(perMillion(forked) - perMillion(plain))} (to ${money(perMillion(plain))})`;
    rows.push({ measure: `added to a million tasks: ${name}`, result });
    joinTimes.push(forked.joinMs);
    Object.assign(runs, { [`${name}, as plain tasks`]: plain, [name]: forked });
  }
  const slowest = Math.max(...joinTimes);
  rows.push(
    atMost("from the last child's end to the join's start, the slowest of those", slowest, JOIN_MS, milliseconds),
  );
  return { rows, runs };
}

async function manyChildren(): Promise<Measured> {
  const few = await asChildren({ tasks: 100, ...LARGE_WORKERS });
  const many = await asChildren({ tasks: 10_000, ...LARGE_WORKERS });
  const costs = [perMillion(many), perMillion(few)];
  const result = `${ratio(costs[0] / costs[1])} (${costs.map(money).join(" and ")} a million)`;
  const rows = [
    { measure: "cost a child in a fork of 10,000, against one of 100", result },
    atMost("from the last of 10,000 children to the join's start", many.joinMs, JOIN_MS, milliseconds),
  ];
  return { rows, runs: { "100 children": few, "10,000 children": many } };
}

async function waiting(): Promise<Measured> {
  const [one, many] = [await whileWaiting(1), await whileWaiting(200)];
  const added = many.ledger.minus(one.ledger).total;
  const rows = [
    atMost("requests that 199 more waiting parents add to an hour", added.requests, 0),
    atMost("read and write units that they add", added.readUnits + added.writeUnits, 0, figure),
  ];
  return { rows, runs: { "1 waiting": one, "200 waiting": many } };
}

const MEASURES = { "added-cost": addedCost, "many-children": manyChildren, waiting };

export const JOB_MEASURES = Object.keys(MEASURES);

export function jobs({ only = JOB_MEASURES, profiled = false }): Promise<Findings> {
  return measureEach(only, (name) => MEASURES[name](), profiled);
}
