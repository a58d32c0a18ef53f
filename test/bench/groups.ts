// The section on groups. Its figures are counts and modelled times, and so the same on every machine.
import { SECOND } from "../../shared/protocol/limits.ts";
import { behindOneKey, type GroupLoad, throughGroups } from "./group-scenarios.ts";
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
import { ceiling } from "./scenarios.ts";

const STEADY = { tasks: 400, keys: 10, perSecond: 10 };
const BATCH = { tasks: 400, keys: 10 };
const SMALL_WORKERS = { workers: 24, slots: 1 };

/** Loads on one key, under which it holds about so many permits. */
const HOLDING_50 = { tasks: 600, keys: 1 };
const HOLDING_200 = { tasks: 1200, keys: 1, handlerMs: 4 * SECOND, workers: 10 };
const HOLDING_900 = { tasks: 1500, keys: 1, handlerMs: 18 * SECOND, workers: 36 };
const OVERLOADED = { tasks: 800, keys: 1, perSecond: 60, limits: { concurrency: 50 } };

/** Each load is run without groups and with them. */
const LOADS = {
  "one at a time, permits free": { ...STEADY, limits: { concurrency: 20 } },
  "the same, with a rate too": { ...STEADY, limits: { concurrency: 20, rateLimit: { perSecond: 10, burst: 10 } } },
  "a batch that waits in line, 24 workers of 1 slot": { ...BATCH, ...SMALL_WORKERS, limits: { concurrency: 2 } },
  "the same, ordered": { ...BATCH, ...SMALL_WORKERS, keys: 20, limits: { ordered: true } },
  "a batch that waits in line, 8 workers of 32 slots": { ...BATCH, limits: { concurrency: 2 } },
};

const BUSY_KEY_LOADS = {
  "50 a second, about 50 permits held": { ...HOLDING_50, perSecond: 50, limits: { concurrency: 100 } },
  "the same, with a rate too": {
    ...HOLDING_50,
    tasks: 300,
    perSecond: 50,
    limits: { concurrency: 100, rateLimit: { perSecond: 100, burst: 100 } },
  },
  "100 a second, about 200 held": { ...HOLDING_200, perSecond: 100, limits: { concurrency: 400 } },
  "a batch in line for 50 permits": { ...HOLDING_50, limits: { concurrency: 50 } },
  "a batch in line for 200": { ...HOLDING_200, workers: 8, limits: { concurrency: 200 } },
  "a batch in line for 1,000": { ...HOLDING_900, limits: { concurrency: 1000 } },
  "60 a second in line for 50, on 50 slots": { ...OVERLOADED, workers: 5, slots: 10 },
  "60 a second in line for 50, beside idle workers": OVERLOADED,
};

async function addedCost(what: string, loads: Record<string, GroupLoad>, limit?: number): Promise<Measured> {
  const rows: Row[] = [];
  const runs = {};
  for (const [name, load] of Object.entries(loads)) {
    const plain = await throughGroups({ ...load, limits: undefined });
    const grouped = await throughGroups(load);
    const [measure, added] = [`added to a million ${what}: ${name}`, perMillion(grouped) - perMillion(plain)];
    const row = limit ? atMost(measure, added, limit, money) : { measure, result: money(added) };
    rows.push({ ...row, result: `${row.result} (to ${money(perMillion(plain))})` });
    Object.assign(runs, { [`${what}: ${name}, without groups`]: plain, [`${what}: ${name}`]: grouped });
  }
  return { rows, runs };
}

async function manyKeys(): Promise<Measured> {
  const load = { perSecond: 40, limits: { concurrency: 20 } };
  const few = await throughGroups({ ...load, tasks: 2000, keys: 10 });
  const many = await throughGroups({ ...load, tasks: 10_000, keys: 10_000 });
  const row = atMost("cost a task with 10,000 keys, against 10", perMillion(many) / perMillion(few), 1.2, ratio);
  return { rows: [row], runs: { "10 keys": few, "10,000 keys": many } };
}

async function waiting(): Promise<Measured> {
  const [none, few, many] = [await behindOneKey(0), await behindOneKey(100), await behindOneKey(100_000)];
  const costs = Object.entries({ requests: "requests", readUnits: "read units" }).map(([what, name]) =>
    atMost(
      `${name} in an hour with 100,000 behind one key, against 100`,
      many.ledger.total[what] / few.ledger.total[what],
      1.2,
      ratio,
    ),
  );
  const rows = [
    ...costs,
    { measure: "submit to start in a group, with nothing waiting", result: milliseconds(none.otherKeyMs) },
    atMost("the same, with 100,000 behind another key", many.otherKeyMs, none.otherKeyMs, milliseconds),
  ];
  return { rows, runs: { "100 waiting": few, "100,000 waiting": many } };
}

async function oneKey(): Promise<Measured> {
  const load = { keys: 1, handlerMs: 0 };
  const single = await throughGroups({ ...load, tasks: 100, limits: { concurrency: 1 } });
  const rows = [
    atMost("from a handler's end to the start of the next in line, median", single.handOverMs, 150, milliseconds),
    { measure: "tasks a second through one key of 1 permit", result: figure(single.perSecond) },
  ];
  for (const concurrency of [16, 64]) {
    const run = await throughGroups({ ...load, tasks: 1000, limits: { concurrency } });
    const ofGroup = [...run.keys].filter(([key]) => key.includes("tenant-"));
    const allowed = Math.min(...ofGroup.map(([, usage]) => ceiling(usage, run.tasks)));
    const perSecond = Math.min(run.perSecond, allowed);
    rows.push({
      measure: `the same, of ${concurrency} permits (its hottest item allows ${figure(allowed)})`,
      result: figure(perSecond),
    });
  }
  return { rows, runs: { "one key of 1 permit": single } };
}

const MEASURES = {
  "added-cost": () => addedCost("tasks", LOADS, 4),
  "busy-key": () => addedCost("of one key", BUSY_KEY_LOADS),
  "many-keys": manyKeys,
  waiting,
  "one-key": oneKey,
};

export const GROUP_MEASURES = Object.keys(MEASURES);

export function groups({ only = GROUP_MEASURES, profiled = false }): Promise<Findings> {
  return measureEach(only, (name) => MEASURES[name](), profiled);
}
