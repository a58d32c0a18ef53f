// The section on groups. Its figures are counts and modelled times, and so the same on every machine.
import { behindOneKey, throughGroups } from "./group-scenarios.ts";
import { perMillion } from "./prices.ts";
import { atMost, type Findings, figure, type Measured, measureEach, money, type Row, ratio } from "./report.ts";
import { ceiling } from "./scenarios.ts";

const milliseconds = (ms: number) => `${figure(ms)} ms`;

const STEADY = { tasks: 400, keys: 10, perSecond: 10 };
const BATCH = { tasks: 400, keys: 10 };
const SMALL_WORKERS = { workers: 24, slots: 1 };

/** Each load is run without groups and with them. */
const LOADS = {
  "one at a time, permits free": { ...STEADY, limits: { concurrency: 20 } },
  "the same, with a rate too": { ...STEADY, limits: { concurrency: 20, rateLimit: { perSecond: 10, burst: 10 } } },
  "one at a time, with about 50 permits of one key held": {
    tasks: 600,
    keys: 1,
    perSecond: 50,
    limits: { concurrency: 100 },
  },
  "a batch that waits in line, 24 workers of 1 slot": { ...BATCH, ...SMALL_WORKERS, limits: { concurrency: 2 } },
  "the same, ordered": { ...BATCH, ...SMALL_WORKERS, keys: 20, limits: { ordered: true } },
  "a batch that waits in line, 8 workers of 32 slots": { ...BATCH, limits: { concurrency: 2 } },
};

async function addedCost(): Promise<Measured> {
  const rows: Row[] = [];
  const runs = {};
  for (const [name, load] of Object.entries(LOADS)) {
    const plain = await throughGroups({ ...load, limits: undefined });
    const grouped = await throughGroups(load);
    const row = atMost(`added to a million tasks: ${name}`, perMillion(grouped) - perMillion(plain), 4, money);
    rows.push({ ...row, result: `${row.result} (to ${money(perMillion(plain))})` });
    Object.assign(runs, { [`${name}, without groups`]: plain, [name]: grouped });
  }
  return { rows, runs };
}

async function manyKeys(): Promise<Measured> {
  const load = { perSecond: 40, limits: { concurrency: 20 } };
  const few = await throughGroups({ ...load, tasks: 2000, keys: 10 });
  const many = await throughGroups({ ...load, tasks: 10_000, keys: 10_000 });
  const row = atMost("cost a task with 10,000 keys, beside 10", perMillion(many) / perMillion(few), 1.2, ratio);
  return { rows: [row], runs: { "10 keys": few, "10,000 keys": many } };
}

async function waiting(): Promise<Measured> {
  const [none, few, many] = [await behindOneKey(0), await behindOneKey(100), await behindOneKey(100_000)];
  const costs = Object.entries({ requests: "requests", readUnits: "read units" }).map(([what, name]) =>
    atMost(
      `${name} in an hour with 100,000 behind one key, beside 100`,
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
      ...(concurrency === 64 && { target: "about 100", met: perSecond >= 100 }),
    });
  }
  return { rows, runs: { "one key of 1 permit": single } };
}

const MEASURES = { "added-cost": addedCost, "many-keys": manyKeys, waiting, "one-key": oneKey };

export const GROUP_MEASURES = Object.keys(MEASURES);

export function groups({ only = GROUP_MEASURES, profiled = false }): Promise<Findings> {
  return measureEach(only, (name) => MEASURES[name](), profiled);
}
