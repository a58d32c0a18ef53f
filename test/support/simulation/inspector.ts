import { SECOND } from "../../../shared/protocol/limits.ts";
import type { Promises } from "../promises/index.ts";
import type { World } from "../world/index.ts";
import { excusable } from "./customers.ts";
import type { Weather } from "./weather.ts";

/** Asks now and then why some task waits, and holds the answer to the truth. */
export async function inspect(world: World, weather: Weather, promises: Promises, untilMs: number): Promise<void> {
  const dice = world.dice("inspector");
  while (world.now < untilMs) {
    await world.sleep(dice.between(0, 3 * SECOND));
    const task = dice.pick(promises.parked);
    if (!task) continue;
    await promises.reasons.check(task).catch((error) => {
      if (!excusable(error, weather)) throw error;
    });
  }
}

/** Leaves a task on a queue that is not declared. Only a continuation gets there, since a submit is refused. */
export async function misspellQueue(world: World): Promise<void> {
  const stray = (_input, ctx) => ctx.continueWith({ queue: "plian", activity: "common" });
  const worker = await world.worker({ queues: ["plain"], concurrency: 1, activities: { stray } });
  const task = await world.client().submit({ queue: "plain", activity: "stray" });
  await world.until(async () => (await task.describe()).continuedAs);
  await worker.stop();
}

/** Has the only worker of an activity heartbeat and receive nothing, until its task has been asked about. */
export async function deafenWorker(world: World, promises: Promises): Promise<void> {
  const worker = await world.worker({ queues: ["wide"], concurrency: 1, activities: { unheard: () => {} } });
  const { deliveries } = world.conditions;
  world.conditions.deliveries = (queue, body) => (queue.endsWith(worker.id) ? [] : deliveries(queue, body));
  promises.disturb();
  const task = await world.client().submit({ queue: "wide", activity: "unheard" });
  const isPassedOver = async () => (await task.describe()).reason === "POLLERS_UNREACHABLE";
  await world.until(isPassedOver, { within: "3m" });
  for (const parked of promises.parked.filter(({ id }) => id === task.id)) await promises.reasons.check(parked);
  await task.cancel();
  await worker.stop();
  world.conditions.deliveries = deliveries;
}
