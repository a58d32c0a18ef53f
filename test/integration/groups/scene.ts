import { job, serve } from "../../support/stage.ts";
import type { World } from "../../support/world/index.ts";
import { submitAll } from "../dispatch/scene.ts";

export const ONE = { key: "g", concurrency: 1 };
export const TWO = { key: "g", concurrency: 2 };
export const ORDERED = { key: "g", ordered: true };

/** Starts a worker with slots to spare, so that only a group can hold a task back. `work` takes a second. */
export function serveAmply(world: World, activities = {}, more = {}) {
  const work = async (input) => {
    await world.sleep("1s");
    return input;
  };
  return serve(world, { work, ...activities }, { concurrency: 20, ...more });
}

/** Submits a `work` task for each input, in one request. */
export const submitWork = (client, group, inputs: unknown[], more = {}) =>
  submitAll(client, inputs.length, (index) => ({ activity: "work", input: inputs[index], group, ...more }));

/** Submits a task that keeps its permit until it is cancelled. */
export const occupy = (client, group, more = {}) =>
  client.submit(job({ activity: "hold", input: "holder", group, ...more }));

export const upTo = (count: number) => Array.from({ length: count }, (_, index) => index);

/** The most of these runs that were ever under way together, on all workers. */
export function peak(runs): number {
  const loadAt = ({ startedAt: at }) => runs.filter((run) => run.startedAt <= at && !(run.endedAt <= at)).length;
  return Math.max(...runs.map(loadAt));
}

/** Every item other than a task or a payload that mentions `key`. */
export const storedAbout = (world: World, key: string) =>
  world.table.dump().filter((item) => !/^[TP]#/.test(item.pk.S) && JSON.stringify(item).includes(key));

/** Applies the next submit and loses its answer. The client resends it after `meanwhileMs`. */
export function loseNextAnswer(world: World, meanwhileMs = 0): void {
  let first: object | undefined;
  const stop = world.intercept((call) => {
    if (call.operation !== "Invoke" || call.request.op !== "submit") return undefined;
    if (!first) {
      first = call.actor;
      return "loseReply";
    }
    if (call.actor !== first) return undefined;
    stop();
    return { stallMs: meanwhileMs };
  });
}
