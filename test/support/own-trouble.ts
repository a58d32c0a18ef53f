// Scenes in which the control plane is in trouble and the workers are not. Each gives what users would look at afterwards.
import { upTo } from "../../shared/protocol/collections.ts";
import { job, serve } from "./stage.ts";
import type { Call, Fault, World } from "./world/index.ts";

/** Starts one-slot workers at random moments of a heartbeat's interval. Their `work` takes as long as its input says. */
export function startFleet(world: World, count: number, activities = {}) {
  const dice = world.dice("starts");
  const work = (ms, ctx) => world.sleep(ms, ctx.signal);
  const start = () => serve(world, { work, ...activities });
  return Promise.all(upTo(count).map(() => world.sleep(dice.between(0, 10_000)).then(start)));
}

export const submitWork = (world: World, count: number, input: number, more = {}) =>
  Promise.all(upTo(count).map(() => world.client().submit(job({ activity: "work", input, ...more }))));

/** Lets the table take only so many write units a second, until the function returned is called. */
export function limitWrites(world: World, writeUnits: number): () => void {
  const { limits } = world.conditions;
  world.conditions.limits = () => ({ table: { writeUnits } });
  return () => Object.assign(world.conditions, { limits });
}

async function during(world: World, duration: string, end: () => void): Promise<void> {
  await world.sleep(duration);
  end();
}

/** Handlers return well within their timeout, which passes before the outage does. */
export async function finishDuringOutage(world: World, retry = { maxAttempts: 1 }) {
  await startFleet(world, 8);
  const tasks = await submitWork(world, 8, 20_000, { timeout: "1m", retry });
  await world.sleep("3s");
  await during(world, "2m", world.outage("lambda"));
  await world.sleep("1m");
  return tasks;
}

/** A handler returns in time, but its outcome is held up, and so is a heartbeat that was sent while it ran. */
export async function finishBehindHeartbeat(world: World) {
  await startFleet(world, 1);
  const tasks = await submitWork(world, 1, 11_000, { timeout: "12s", retry: { maxAttempts: 1 } });
  const holdUp = ({ role, operation, body }: Call): Fault | undefined => {
    if (operation === "Invoke" && body.includes('"completed"')) return "fail";
    return role === "census" && operation === "UpdateItem" ? { stallMs: 20_000 } : undefined;
  };
  await during(world, "1m", world.intercept(holdUp));
  return tasks;
}

/** Long runs go on while the table takes a third of the writes that their workers' heartbeats need. */
export async function runWhileThrottled(world: World) {
  const workers = await startFleet(world, 12);
  const tasks = await submitWork(world, 6, 6 * 60_000);
  await during(world, "5m", limitWrites(world, 0.4));
  return { workers, tasks };
}

export const IMPATIENT = { queues: [{ name: "q", availabilityTimeout: "1m" }] };

/** On an `IMPATIENT` queue, tasks wait for busy workers while only the census function is down. */
export async function waitWhileCensusIsDown(world: World) {
  await startFleet(world, 2);
  const tasks = await submitWork(world, 8, 20_000);
  await world.sleep("15s");
  await during(world, "4m", world.outage("census"));
  return tasks;
}
