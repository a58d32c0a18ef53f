import { setTimeout } from "node:timers/promises";
import type { Config } from "../../shared/protocol/config.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { DEFAULT_DEPLOYMENT, FUNCTIONS } from "../../shared/protocol/names.ts";
import { WIRE_VERSION } from "../../shared/protocol/versions.ts";
import { TICK, WIRING } from "../../shared/wiring.ts";
import { demand, type Json, type Service } from "./calls.ts";
import type { SavedClock } from "./data-folder.ts";
import type { DelayedWakeups } from "./delayed-wakeups.ts";
import type { InvocationGate } from "./invocation-gate.ts";
import { type Lambda, trigger } from "./lambda.ts";
import { CONSUMERS, localQueue } from "./queues.ts";
import type { WorkerTime } from "./worker-time.ts";

/** The parts of a runtime that moving its clock involves. */
export interface Parts {
  serve: Service;
  config: Config;
  clock: SavedClock;
  gate: InvocationGate;
  workers: WorkerTime;
  wakeups: DelayedWakeups;
  /** Makes a second set of the functions, with another configuration and outside the gate. */
  lambdaWith(config: Config): Lambda;
  stopped: AbortSignal;
}

/** Bounds the real time that a schedule or a sleep in a tight loop can take. */
const MOST_STOPS = 500;
/** How long a handler that has just been given its task is waited for. */
const HANDLER_PATIENCE_MS = SECOND;
/** How long a runtime that is never quiet is waited for. */
const QUIET_PATIENCE_MS = 5 * SECOND;

/** Moves the runtime's clock on by `ms`, stopping wherever a task or a schedule is due to let it run. */
export async function advance(parts: Parts, ms: number): Promise<void> {
  await untilQuiet(parts);
  let leftMs = ms;
  for (let stops = 0; leftMs > 0; stops++) {
    const untilDueMs = stops < MOST_STOPS ? (await nextDueTime(parts)) - parts.clock.now() : leftMs;
    const stepMs = Math.min(leftMs, Math.max(SECOND, Math.ceil(untilDueMs)));
    await step(parts, stepMs);
    await untilQuiet(parts);
    leftMs -= stepMs;
  }
  await parts.wakeups.sendRest();
}

async function step(parts: Parts, ms: number): Promise<void> {
  await parts.gate.whileClosed(async () => {
    await extendLeases(parts, ms);
    assertRunning(parts);
    parts.clock.moveOn(ms);
  });
  await parts.wakeups.sendDue();
  for (const id of FUNCTIONS) if (WIRING[id].ticks) await trigger(parts.serve, "scheduler", id, TICK);
}

/** Heartbeats for each live worker, to a census function whose lease is long enough to span the step. */
async function extendLeases({ config, workers, lambdaWith }: Parts, ms: number): Promise<void> {
  const lambda = lambdaWith({ ...config, workerLease: config.workerLease + ms });
  try {
    for (const worker of workers.heardWithin(config.workerLease)) {
      // A list from the beginning of time disowns nothing.
      const args = { worker, heartbeat: { holding: [], asOf: 0 } };
      await trigger(lambda.serve, "runtime", "census", { v: WIRE_VERSION, op: "report", args });
    }
  } finally {
    await lambda.close();
  }
}

/** When the next task or schedule is due, or infinity. Leases and the like recur, and are not worth a stop. */
async function nextDueTime({ serve, clock }: Parts): Promise<number> {
  const scan = {
    TableName: DEFAULT_DEPLOYMENT,
    IndexName: "due",
    FilterExpression: "dt > :now AND (begins_with(pk, :task) OR begins_with(pk, :schedule))",
    ExpressionAttributeValues: { ":now": { N: String(clock.now()) }, ":task": { S: "T#" }, ":schedule": { S: "C#" } },
  };
  let earliest = Number.POSITIVE_INFINITY;
  let after: unknown;
  do {
    const input = { ...scan, ExclusiveStartKey: after };
    const page = await demand(serve, { service: "dynamodb", action: "Scan", input, caller: "runtime" });
    for (const { dt } of page.Items as { dt: { N: string } }[]) earliest = Math.min(earliest, Number(dt.N));
    after = page.LastEvaluatedKey;
  } while (after);
  return earliest;
}

/** The checks are not made at one instant, and work can move between them, so quiet must be seen twice in a row. */
async function untilQuiet(parts: Parts): Promise<void> {
  const giveUpAt = Date.now() + QUIET_PATIENCE_MS;
  while (Date.now() < giveUpAt) {
    if ((await isQuiet(parts)) && (await isQuiet(parts))) return;
    await setTimeout(5);
  }
}

async function isQuiet(parts: Parts): Promise<boolean> {
  const AttributeNames = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];
  for (const { queue } of CONSUMERS) {
    assertRunning(parts);
    const input = { QueueUrl: localQueue(queue), AttributeNames };
    const answer = await demand(parts.serve, {
      service: "sqs",
      action: "GetQueueAttributes",
      input,
      caller: "runtime",
    });
    if (AttributeNames.some((name) => Number((answer.Attributes as Json)[name]) > 0)) return false;
  }
  return !parts.gate.busy && !parts.workers.hasRunYoungerThan(HANDLER_PATIENCE_MS);
}

function assertRunning({ stopped }: Parts): void {
  if (stopped.aborted) throw new TaskberthError("INVALID_STATE", "The local runtime has stopped, and cannot advance.");
}
