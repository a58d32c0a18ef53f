import { expect } from "vitest";
import type { World } from "./world/index.ts";

/** A task for `serve`'s workers. */
export const job = (more = {}) => ({ queue: "q", activity: "echo", input: { n: 1 }, ...more });

/** A configuration under which the world comes to rest without waiting for an unserved task to page anyone. */
export const UNHURRIED = { queues: [{ name: "q", unservedAlarmAfter: "1d" }] };

/** Starts a worker of one slot on the queue `q`. `echo` gives back its input, and `hold` runs until it is aborted. */
export function serve(world: World, activities = {}, more = {}) {
  const hold = (_input, ctx) => world.sleep("30m", ctx.signal);
  return world.worker({
    queues: ["q"],
    concurrency: 1,
    activities: { echo: (input) => input, hold, ...activities },
    ...more,
  });
}

export const reaches = (world: World, task, state: string) =>
  world.until(async () => (await task.describe()).state === state, { within: "15m" });

/** Waits, at no cost in calls, until handlers have been started `count` times. */
export const started = (world: World, count = 1) => world.until(() => world.runs.length >= count, { within: "15m" });

export async function expectTask(task, expected: object): Promise<void> {
  expect(await task.describe()).toMatchObject(expected);
}

/** The next write of an item whose key starts with `prefix` goes unanswered, and lands a second after its resend. */
export function landLate(world: World, prefix: string): void {
  const stop = world.intercept((call) => {
    if (call.operation !== "PutItem" || !call.subject.startsWith(prefix)) return undefined;
    stop();
    return { lateMs: 1000 };
  });
}
