// The section on batch activities. Its figures are modelled times.
import { batch } from "../../sdk/index.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import type { World } from "../support/world/index.ts";
import { type Findings, figure, type Row, ratio } from "./report.ts";
import { inWorld } from "./scenarios.ts";
import { accepted, input, QUEUE, times } from "./workload.ts";

const TASKS = 800;
const MODEL_MS = 100;
const SIZE = 8;
const LEAST_GAIN = 5;

const single = (world: World) => () => world.sleep(MODEL_MS);

const batched = (world: World) =>
  batch({ size: SIZE, wait: "50ms" }, async (items) => {
    await world.sleep(MODEL_MS);
    return items.map(() => null);
  });

/** The tasks a second at which one worker clears a backlog, from the start of the first to the end of the last. */
function throughput(concurrency: number, handlerIn: typeof single | typeof batched): Promise<number> {
  return inWorld(async (world) => {
    const requests = times(TASKS, () => ({ queue: QUEUE, activity: "embed", input: input() }));
    accepted(await world.client({ role: "producer" }).submitMany(requests));
    await world.worker({ queues: [QUEUE], concurrency, activities: { embed: handlerIn(world) } });
    const endings = () => world.runs.flatMap(({ endedAt }) => endedAt ?? []);
    await world.until(() => endings().length === TASKS);
    return (TASKS * SECOND) / (Math.max(...endings()) - world.runs[0].startedAt);
  });
}

export async function batches(): Promise<Findings> {
  const alone = await throughput(1, single);
  const rows: Row[] = [{ measure: "one slot, no batches", result: `${figure(alone)} tasks a second` }];
  for (const slots of [SIZE, 2 * SIZE]) {
    const together = await throughput(slots, batched);
    rows.push({
      measure: `a size of ${SIZE}, ${slots} slots`,
      result: `${figure(together)} tasks a second, ${ratio(together / alone)}`,
      target: `at least ${ratio(LEAST_GAIN)}`,
      met: together / alone >= LEAST_GAIN,
    });
  }
  return { tables: [rows] };
}
