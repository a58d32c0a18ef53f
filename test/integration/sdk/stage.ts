import { expect } from "vitest";
import { TaskberthError } from "../../../sdk/index.ts";
import type { World } from "../../support/world/index.ts";

/** The error that a promise rejects with, which must be one of ours. */
export async function failure(promise: Promise<unknown>): Promise<TaskberthError> {
  const error = await promise.then(
    (value) => ({ resolvedWith: value }),
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(TaskberthError);
  return error;
}

export { collect } from "../../../cli/output/listing.ts";

export const isOp = (call, op: string) => call.service === "lambda" && call.request.op === op;

/** The arguments of every request for an operation, in the order sent. */
export const sent = (world: World, op: string) =>
  world.calls.filter((call) => isOp(call, op)).map((call) => call.request.args);

export function heard(worker, event: string) {
  const events = [];
  worker.on(event, (detail) => events.push(detail));
  return events;
}

export async function slotsInUse(client): Promise<number> {
  return (await client.queues.describe("q")).workers.reduce((sum, worker) => sum + worker.slotsInUse, 0);
}

export const never = () => new Promise(() => {});
