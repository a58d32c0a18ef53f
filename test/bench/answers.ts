// The section on waiting for results and reading streams. Its figures are counts and modelled times.
import { MINUTE, SECOND } from "../../shared/protocol/limits.ts";
import type { World } from "../support/world/index.ts";
import { forgetTableReplies } from "./fleet-scenarios.ts";
import { Meter } from "./meter.ts";
import { dollars } from "./prices.ts";
import { atMost, type Findings, type Measured, measureEach, milliseconds, money } from "./report.ts";
import { inWorld } from "./scenarios.ts";
import { accepted, input, median, QUEUE, times } from "./workload.ts";

const percentile = (values: number[], share: number) =>
  values.toSorted((a, b) => a - b)[Math.floor(values.length * share)];

/** Starts workers of 500 slots, and gives a maker of tasks whose handlers take 1 to 60 s. */
async function setUp(world: World, workers = 1) {
  forgetTableReplies(world);
  const activities = { job: ({ takesMs }) => world.sleep(takesMs) };
  await Promise.all(times(workers, () => world.worker({ queues: [QUEUE], concurrency: 500, activities })));
  const dice = world.dice("handlers");
  return () => ({ queue: QUEUE, activity: "job", input: { ...input(), takesMs: dice.between(SECOND, MINUTE) } });
}

/** Waits for results, and gives how long after its handler's end each came. A client's first 2 s do not count. */
class Lateness {
  readonly #heardAt = new Map<string, number>();

  constructor(private readonly world: World) {}

  async of(task, clientBeganAt: number): Promise<void> {
    await task.result();
    if (this.world.now > clientBeganAt + 2 * SECOND) this.#heardAt.set(task.id, this.world.now);
  }

  get all(): number[] {
    const heard = this.world.runs.filter(({ taskId }) => this.#heardAt.has(taskId));
    return heard.map(({ taskId, endedAt }) => this.#heardAt.get(taskId) - endedAt);
  }
}

/** Each client submits tasks at random moments. The meter runs on until its reply queue has been deleted. */
function withClients({ clients, tasksEach, spanMs, waits }) {
  return inWorld(async (world) => {
    const newTask = await setUp(world);
    const [dice, lateness, meter] = [world.dice("arrivals"), new Lateness(world), new Meter(world)];
    const use = () => {
      const client = world.client({ role: "producer" });
      let beganAt: number;
      return times(tasksEach, newTask).map(async (request) => {
        await world.sleep(dice.between(0, spanMs));
        const task = await client.submit(request);
        beganAt ??= world.now;
        if (waits) await lateness.of(task, beganAt);
      });
    };
    await Promise.all([...times(clients, use).flat(), world.sleep(spanMs + 30 * MINUTE)]);
    if (world.replyQueues.length > 0) throw new Error("A reply queue has outlasted the measuring.");
    return { ledger: meter.stop(), tasks: clients * tasksEach, lateness: lateness.all };
  });
}

async function costOfWaiting(title: string, load, limit: number) {
  const [without, waiting] = [
    await withClients({ ...load, waits: false }),
    await withClients({ ...load, waits: true }),
  ];
  const added = { ledger: waiting.ledger.minus(without.ledger), tasks: waiting.tasks };
  const row = atMost(title, (dollars(added.ledger.total) * 1e6) / added.tasks, limit, money);
  return { rows: [row], runs: { [title]: added }, lateness: waiting.lateness };
}

async function fewWaits(): Promise<Measured> {
  const load = { clients: 50, tasksEach: 30, spanMs: 5 * MINUTE };
  const { rows, runs, lateness } = await costOfWaiting(
    "what waiting adds to a million tasks, 50 clients with 3 waits each",
    load,
    4,
  );
  return {
    rows: [atMost("from the handler's end to the caller, median", median(lateness), 80, milliseconds), ...rows],
    runs,
  };
}

const oneWait = () =>
  costOfWaiting("the same, each client waiting once", { clients: 200, tasksEach: 1, spanMs: MINUTE }, 12);

function manyWaits(): Promise<Measured> {
  return inWorld(async (world) => {
    const newTask = await setUp(world, 10);
    const tasks = accepted(await world.client({ role: "producer" }).submitMany(times(5000, newTask)));
    const [lateness, beganAt] = [new Lateness(world), world.now];
    await Promise.all(tasks.map((task) => lateness.of(task, beganAt)));
    const title = "from the handler's end to the caller, p99, with 5,000 waits on one client";
    return { rows: [atMost(title, percentile(lateness.all, 0.99), 300, milliseconds)], runs: {} };
  });
}

/** A handler emits 50 short chunks a second for 10 s, or is silent for as long. */
function talk(isStreamed: boolean) {
  return inWorld(async (world) => {
    const speak = async (_input, ctx) => {
      for (let count = 0; count < 500; count++) {
        if (isStreamed) await ctx.emit({ token: "word", at: world.now });
        await world.sleep(20);
      }
    };
    await world.worker({ queues: [QUEUE], activities: { speak } });
    const meter = new Meter(world);
    const task = await world.client({ role: "producer" }).submit({ queue: QUEUE, activity: "speak", input: input() });
    const delays: number[] = [];
    const read = async () => {
      for await (const { value } of task.stream()) delays.push(world.now - value.at);
    };
    await Promise.all([isStreamed && read(), world.sleep("12s")]);
    // Removing the stream is part of its cost.
    await world.skip(world.config.retention + 30 * MINUTE);
    await world.sleep("3m");
    if (world.table.dump().some(({ pk }) => pk.S.startsWith("ST#"))) throw new Error("The stream was not removed.");
    return { ledger: meter.stop(), delays };
  });
}

async function stream(): Promise<Measured> {
  const [silent, streamed] = [await talk(false), await talk(true)];
  const ledger = streamed.ledger.minus(silent.ledger);
  const rows = [
    atMost("from `emit` to the reader, median", median(streamed.delays), 150, milliseconds),
    atMost(
      "50 chunks a second for 10 s, with one reader",
      dollars(ledger.total),
      0.0005,
      (cost) => `$${cost.toFixed(5)}`,
    ),
  ];
  return { rows, runs: { "a stream": { ledger, tasks: 1 } } };
}

const MEASURES = { "few-waits": fewWaits, "one-wait": oneWait, "many-waits": manyWaits, stream };

export const ANSWER_MEASURES = Object.keys(MEASURES);

export function answers({ only = ANSWER_MEASURES, profiled = false }): Promise<Findings> {
  return measureEach(only, (name) => MEASURES[name](), profiled);
}
