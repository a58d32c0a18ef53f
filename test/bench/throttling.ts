// The sections on DynamoDB's limits: what starts while the table is short of writes, and the most that its keys allow.
import { sumOf } from "../../shared/protocol/collections.ts";
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import { limitWrites, startFleet } from "../support/own-trouble.ts";
import { job } from "../support/stage.ts";
import { DYNAMODB_LIMITS } from "../support/world/capacity.ts";
import { simulate, type World } from "../support/world/index.ts";
import { isIndexKey, isWrite } from "../support/world/units.ts";
import { forgetTableReplies } from "./fleet-scenarios.ts";
import { Meter } from "./meter.ts";
import { type Findings, figure, percent, ratio, table } from "./report.ts";
import { ceiling, inWorld } from "./scenarios.ts";
import { input, QUEUE, SLOTS, times } from "./workload.ts";

/** Calls `act` at random moments, at this rate, and resolves when the time is up. It does not wait for the calls. */
async function arrivals(world: World, perSecond: number, spanMs: number, act: () => Promise<unknown>) {
  const dice = world.dice(`arrivals at ${world.now}`);
  times((perSecond * spanMs) / SECOND, () =>
    world.sleep(dice.between(0, spanMs - 1)).then(() => act().catch(unlessUnavailable)),
  );
  await world.sleep(spanMs);
}

function unlessUnavailable(error): void {
  if (error.code !== "UNAVAILABLE") throw error;
}

const FLEET = { workers: 30, perSecond: 2.4, handlerMs: 7500 };

/** Five minutes in which the table takes this share of the write units that the load has been using. The last four count. */
export function shortOfWrites(share: number) {
  return simulate({}, async (world) => {
    forgetTableReplies(world);
    await startFleet(world, FLEET.workers);
    const [client, dice] = [world.client({ role: "producer" }), world.dice("handlers")];
    const submit = () =>
      client.submit(job({ activity: "work", input: Math.floor(FLEET.handlerMs * (0.5 + dice.random())) }));
    async function load(spanMs: number) {
      const [meter, calls, runs] = [new Meter(world), world.calls.length, world.runs.length];
      await arrivals(world, FLEET.perSecond, spanMs, submit);
      meter.stop();
      const writes = world.calls.slice(calls).filter((call) => call.service === "dynamodb" && isWrite(call));
      const units = sumOf(
        [...meter.keys].filter(([key]) => !isIndexKey(key)),
        ([, { writeUnits = 0 }]) => writeUnits,
      );
      const perSecond = (count: number) => (count * SECOND) / spanMs;
      return { starts: perSecond(world.runs.length - runs), writes: perSecond(writes.length), units: perSecond(units) };
    }

    await load(MINUTE / 2);
    const usual = await load(MINUTE);
    limitWrites(world, share * usual.units);
    await load(MINUTE);
    const short = await load(4 * MINUTE);
    const expired = world.events.filter(({ type }) => type === "WorkerExpired").length;
    return { started: short.starts / FLEET.perSecond, requests: short.writes / usual.writes, expired };
  });
}

export async function throttling(): Promise<Findings> {
  const rows: string[][] = [];
  for (const share of [1.5, 1, 0.75, 0.5, 1 / 3]) {
    const { started, requests, expired } = await shortOfWrites(share);
    rows.push([percent(share), percent(started), ratio(requests), figure(expired)]);
  }
  const head = ["writes allowed, of those needed", "tasks started", "write requests, against usual", "workers expired"];
  return { tables: [table(head, rows)] };
}

/** Each load offers more than a queue can take. The first seconds, in which the buckets are full, do not count. */
const OVERLOAD = { warmUpMs: 2 * SECOND, spanMs: 5 * SECOND, workers: 20 };

const request = () => ({ queue: QUEUE, activity: "noop", input: input() });

/** Four producers each send one full batch after another. */
async function inBatches(world: World, spanMs: number): Promise<void> {
  const until = world.now + spanMs;
  times(4, async () => {
    const client = world.client({ role: "producer" });
    while (world.now < until) await client.submitMany(times(500, request));
  });
  await world.sleep(spanMs);
}

function oneAtATime(perSecond: number) {
  return (world: World, spanMs: number) =>
    arrivals(world, perSecond, spanMs, () => world.client({ role: "producer" }).submit(request()));
}

const KEY_NAMES = {
  B: "a partition's backlog",
  "list index: T": "a partition's list of tasks",
  Q: "the queue's own",
  V: "the vacancies of a kind of worker",
  X: "the drain flag",
};
const prefixOf = (key: string) => key.split("#")[0];

function atTheCeiling(name: string, partitions: number, offer: (world: World, spanMs: number) => Promise<void>) {
  return inWorld(async (world) => {
    forgetTableReplies(world);
    const activities = { noop: async () => {} };
    await Promise.all(times(OVERLOAD.workers, () => world.worker({ queues: [QUEUE], concurrency: SLOTS, activities })));
    world.conditions.limits = () => ({ key: DYNAMODB_LIMITS.key });
    const meter = new Meter(world);
    const offered = offer(world, OVERLOAD.warmUpMs + OVERLOAD.spanMs);
    await world.sleep(OVERLOAD.warmUpMs);
    meter.stop();
    const early = world.runs.length;
    await offered;

    const perSecond = ((world.runs.length - early) * SECOND) / OVERLOAD.spanMs;
    const [[hottest] = ["none"]] = [...world.capacity.throttled].sort(([, a], [, b]) => b - a);
    const allowedBy = (prefix: string) =>
      Math.min(
        ...[...meter.keys].filter(([key]) => prefixOf(key) === prefix).map(([, usage]) => ceiling(usage, early)),
      );
    return { row: [name, figure(perSecond), KEY_NAMES[prefixOf(hottest)] ?? hottest], allowedBy };
  }, partitions);
}

export async function ceilings(): Promise<Findings> {
  const batches = [
    await atTheCeiling("batches, 1 partition", 1, inBatches),
    await atTheCeiling("batches, 4 partitions", 4, inBatches),
  ];
  const singles = await atTheCeiling("2,000 single submits a second, 8 partitions", 8, oneAtATime(2000));
  const rows = [...batches, singles].map(({ row }) => row);
  const keys = ["Q", "V", "X"].map((prefix) => [KEY_NAMES[prefix], figure(singles.allowedBy(prefix))]);
  return {
    tables: [
      table(["load", "tasks started a second", "the key that was throttled most"], rows),
      table(["key", "single submits a second that it allows"], keys),
    ],
  };
}
