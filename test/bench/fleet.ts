// The section on fleets of many small workers. Its figures are counts, and so the same on every machine.
import {
  oneExpiry,
  onLargeWorker,
  rareListing,
  registeringAtOnce,
  steadyFleet,
  toBusyNodes,
  withLongIds,
} from "./fleet-scenarios.ts";
import { perMillion } from "./prices.ts";
import { atMost, type Findings, figure, type Measured, measureEach, money, percent, ratio } from "./report.ts";

interface Measure {
  /** How many workers, nodes, slots or queues it has by default. */
  size: number;
  run(size: number): Promise<Measured>;
}

const tenth = (size: number) => Math.ceil(size / 10);
const fleetName = (workers: number, slots: number) =>
  `${figure(workers)} workers of ${slots} slot${slots > 1 ? "s" : ""}`;

async function steady(workers: number, slots: number, dollarLimit: number) {
  const run = await steadyFleet({ workers, slots });
  const name = fleetName(workers, slots);
  const rows = [
    atMost(`a million tasks, ${name}`, perMillion(run), dollarLimit, money),
    atMost("read units a task", run.ledger.total.readUnits / run.tasks, 20),
    atMost("submit to start, median", run.latencyMs, 70, (ms) => `${ms} ms`),
  ];
  return { rows, runs: { [`${name}, ${percent(run.busy)} busy`]: run }, cost: perMillion(run) };
}

async function steadyAtTwoSizes(workers: number, slots: number, dollarLimit: number): Promise<Measured> {
  const small = await steady(tenth(workers), slots, dollarLimit);
  const large = await steady(workers, slots, dollarLimit);
  const growth = atMost(`its cost a task, against ${tenth(workers)} workers`, large.cost / small.cost, 1.2, ratio);
  // Only its cost has a target: a small fleet that is 80% busy is often full, so its tasks wait for a slot.
  const [smallCost, ...smallOthers] = small.rows;
  const untargeted = smallOthers.map(({ measure, result }) => ({ measure, result }));
  return { rows: [smallCost, ...untargeted, ...large.rows, growth], runs: { ...small.runs, ...large.runs } };
}

/** A measure of how one count grows from a tenth of the size to the whole. */
function growth({ title, what, limit, scenario }): Measure["run"] {
  return async (size) => {
    const [small, large] = [await scenario(tenth(size)), await scenario(size)];
    const [few, many] = [small, large].map(({ ledger }) => ledger.total[what]);
    const row = atMost(`${title(size)}, against ${tenth(size)}`, many / few, limit, ratio);
    return {
      rows: [{ ...row, result: `${row.result} (${figure(many)}, ${figure(few)})` }],
      runs: { [title(tenth(size))]: small, [title(size)]: large },
    };
  };
}

const MEASURES: Record<string, Measure> = {
  "one-slot": { size: 500, run: (workers) => steadyAtTwoSizes(workers, 1, 16) },
  "four-slots": { size: 500, run: (workers) => steadyAtTwoSizes(workers, 4, 10) },
  register: {
    size: 200,
    run: growth({
      title: (workers) => `read units when ${workers} workers register at once`,
      what: "readUnits",
      limit: 12,
      scenario: (workers) => registeringAtOnce({ workers }),
    }),
  },
  expiry: {
    size: 200,
    run: growth({
      title: (workers) => `read units for one \`scheduleToStartTimeout\` expiry, ${workers} workers`,
      what: "readUnits",
      limit: 1.2,
      scenario: (workers) => oneExpiry({ workers }),
    }),
  },
  nodes: {
    size: 200,
    async run(nodes) {
      const run = await toBusyNodes({ nodes });
      const title = `one task to each of ${nodes} busy nodes`;
      const row = { measure: `read units a task, ${title}`, result: figure(run.ledger.total.readUnits / run.tasks) };
      return { rows: [row], runs: { [title]: run } };
    },
  },
  "large-worker": {
    size: 1000,
    async run(largest) {
      const runs = {};
      for (const slots of [32, largest])
        runs[`one worker of ${figure(slots)} slots, 90% busy`] = await onLargeWorker({ slots });
      const rows = Object.entries(runs).map(([title, { ledger, tasks }]) =>
        atMost(`write units a task, ${title}`, ledger.total.writeUnits / tasks, 10),
      );
      return { rows, runs };
    },
  },
  "long-ids": {
    size: 1000,
    async run(slots) {
      const run = await withLongIds({ slots });
      const title = `${figure(slots)} tasks with the longest ids on one worker`;
      const rows = [
        { measure: `started, of ${title}`, result: figure(run.started), target: "all", met: run.started === slots },
        { measure: "the largest item meanwhile", result: `${figure(run.largestItemBytes / 1024)} KB` },
      ];
      return { rows, runs: { [title]: run } };
    },
  },
  list: {
    size: 200,
    run: growth({
      title: (queues) => `requests for \`tasks.list\` by a rare filter, ${queues} queues`,
      what: "requests",
      limit: 12,
      scenario: (queues) => rareListing({ queues }),
    }),
  },
};

/** These run only when they are named. Each is one fleet, without the smaller one to compare it with. */
const ON_REQUEST: Record<string, Measure> = {
  "one-slot-alone": { size: 2000, run: (workers) => steady(workers, 1, 16) },
  "four-slots-alone": { size: 2000, run: (workers) => steady(workers, 4, 10) },
};

const TRIP = ["one-slot", "four-slots"];

export const FLEET_MEASURES = Object.keys({ ...MEASURES, ...ON_REQUEST });

export function fleet({
  only = Object.keys(MEASURES).filter((name) => !TRIP.includes(name)),
  size = undefined,
  profiled = false,
}): Promise<Findings> {
  const run = (name: string) => {
    const measure = MEASURES[name] ?? ON_REQUEST[name];
    return measure.run(size ?? measure.size);
  };
  return measureEach(only, run, profiled);
}

/** The part of the fleet's section that users decide by. */
export const trip = ({ profiled = false }) => fleet({ only: TRIP, profiled });
