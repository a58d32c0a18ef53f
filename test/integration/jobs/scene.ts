import { job, serve } from "../../support/stage.ts";
import type { World } from "../../support/world/index.ts";
import { upTo } from "../groups/scene.ts";

export async function all(listing) {
  const items = [];
  for await (const item of listing) items.push(item);
  return items;
}

/** Children whose inputs are their indexes. */
export const children = (count: number, activity = "echo", more = {}) =>
  upTo(count).map((input) => ({ activity, input, ...more }));

/** A task that forks. It can be submitted, or be a child, a join or a next step. */
export const forking = (steps: object[], options = {}, more = {}) => ({
  activity: "split",
  input: { steps, options },
  ...more,
});

export const GATHER = { join: { activity: "gather" } };

export const submitFork = (client, steps: object[], options = {}, more = {}) =>
  client.submit(job(forking(steps, options, more)));

/**
 * Starts a worker for jobs. `gather` gives back the children's outcomes, `work` takes a second, and `flaky` takes a second
 * and then fails for good unless the task has been run before.
 */
export function serveJobs(world: World, activities = {}, more = {}) {
  const standard = {
    split: ({ steps, options }, ctx) => ctx.fork(steps, options),
    pass: (next, ctx) => ctx.continueWith(next),
    gather: (_input, ctx) => all(ctx.children()),
    reject: (_input, ctx) => ctx.reject("No."),
    work: (input) => world.sleep("1s").then(() => input),
    flaky: (input, ctx) => world.sleep("1s").then(() => (ctx.run === 1 ? ctx.reject("Not yet.") : input)),
  };
  return serve(world, { ...standard, ...activities }, { concurrency: 8, ...more });
}

export const runsOf = (world: World, activity: string) => world.runs.filter((run) => run.activity === activity);

export const inputsOf = (world: World, activity: string) => runsOf(world, activity).map(({ input }) => input);

/** The descriptions of all of a job's tasks, depth first. */
export const tasksOf = (client, { id }) => all(client.tasks.list({ root: id }));

export const statesOf = async (client, task) => (await tasksOf(client, task)).map(({ state }) => state);

/** Waits until a job has `count` tasks, all cancelled. */
export const allCancelled = (world: World, client, task, count: number) =>
  world.until(async () => (await statesOf(client, task)).filter((state) => state === "cancelled").length === count, {
    within: "30s",
  });

/** The partition keys of the stored items of some kinds, such as `FK`. */
export const keysOf = (world: World, ...kinds: string[]) =>
  world.table
    .dump()
    .map(({ pk }) => pk.S)
    .filter((key) => kinds.includes(key.split("#")[0]));

/** Jumps through time, half an hour at once, until no item of these kinds is left. It is for a world whose workers have stopped. */
export async function windDown(world: World, kinds: string[], mostJumps = 8): Promise<string[]> {
  for (let jumps = 0; jumps < mostJumps && keysOf(world, ...kinds).length > 0; jumps++) {
    await world.skip("30m");
    await world.tick("expiry");
    await world.sleep("1s");
  }
  return keysOf(world, ...kinds);
}

/** Kills the function that makes the next call which `matches`, just after that call. */
export function dieAfter(world: World, matches: (call) => boolean): void {
  const stop = world.intercept((call) => {
    if (!matches(call)) return undefined;
    stop();
    return "die";
  });
}
