// The section on affinity. Its figures are counts, under modelled times.
import { SECOND } from "../../shared/protocol/limits.ts";
import { Meter } from "./meter.ts";
import { perMillion } from "./prices.ts";
import { atMost, type Findings, figure, money, type Row, ratio } from "./report.ts";
import { inWorld } from "./scenarios.ts";
import { input, QUEUE, times } from "./workload.ts";

const HANDLER_MS = SECOND;
const LOAD = 0.7;

/**
 * Tasks of random keys arrive at random times, at workers of one slot that all begin cold. A start is cold where its
 * worker's last task had another key. The handler counts that itself.
 */
function served(keys: number, workers: number, tasks: number, hasAffinity = true) {
  return inWorld(async (world) => {
    const colds: boolean[] = [];
    const newHandler = (loaded?: string) => (task) => {
      colds.push(task.key !== loaded);
      loaded = task.key;
      return world.sleep(HANDLER_MS);
    };
    await Promise.all(
      times(workers, () => world.worker({ queues: [QUEUE], concurrency: 1, activities: { infer: newHandler() } })),
    );
    await world.sleep("5s");
    const dice = world.dice("arrivals");
    const client = world.client({ role: "producer" });
    const meter = new Meter(world);
    const submits = [];
    for (let count = 0; count < tasks; count++) {
      const key = `model-${Math.floor(dice.random() * keys)}`;
      const affinity = hasAffinity ? { key, wait: 10 * HANDLER_MS } : undefined;
      submits.push(client.submit({ queue: QUEUE, activity: "infer", input: { ...input(), key }, affinity }));
      await world.sleep((-Math.log(1 - dice.random()) * HANDLER_MS) / (LOAD * workers));
    }
    await Promise.all(submits);
    await world.until(() => world.runs.filter(({ endedAt }) => endedAt).length === tasks);
    const ledger = meter.stop();
    return { tasks, ledger, colds, reads: ledger.total.readUnits / tasks };
  });
}

const shareOf = (colds: boolean[]) => colds.filter(Boolean).length / colds.length;
const percent = (share: number) => `${figure(100 * share)}%`;

export async function affinity(): Promise<Findings> {
  const [without, few] = [await served(3, 3, 300, false), await served(3, 3, 300)];
  const [some, many] = [await served(8, 40, 1600), await served(40, 200, 8000)];
  const rows: Row[] = [
    { measure: "cold starts without affinity, 3 keys on 3 workers", result: percent(shareOf(without.colds)) },
    atMost("cold starts, 3 keys on 3 workers", shareOf(few.colds), 0.1, percent),
    atMost(
      "cold starts, 40 keys on 200 workers, the first 4,000 tasks",
      shareOf(many.colds.slice(0, 4000)),
      0.1,
      percent,
    ),
    atMost("the same, the next 4,000", shareOf(many.colds.slice(4000)), 0.1, percent),
    {
      measure: "read units a task with 3, 40 and 200 workers",
      result: [few, some, many].map(({ reads }) => figure(reads)).join(", "),
    },
    atMost("read units a task with 200 workers, against 40", many.reads / some.reads, 1.2, ratio),
    {
      measure: "a million tasks on 3 workers, with and without",
      result: `${money(perMillion(few))}, ${money(perMillion(without))}`,
    },
    { measure: "a million tasks on 200 workers", result: money(perMillion(many)) },
  ];
  return { tables: [rows] };
}
