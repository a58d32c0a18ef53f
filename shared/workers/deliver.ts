import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { inParallel } from "../parallel.ts";
import { isMissingQueue, MESSAGE_BYTES } from "../private-queues.ts";
import { batches } from "../protocol/batches.ts";
import { sqsJson } from "../protocol/json.ts";
import { toPlain } from "../protocol/packing.ts";
import type { Units } from "../protocol/requirements.ts";
import { WIRE_VERSION } from "../protocol/versions.ts";
import type { Abort, Assignment } from "../protocol/workers.ts";
import { attemptTimeout, maxAttemptsOf } from "../tasks/attempts.rules.ts";
import { endingUndoneBy, rootOf } from "../tasks/jobs.rules.ts";
import { originFields, type TaskIn } from "../tasks/task.rules.ts";
import { traitsOf } from "../tasks/traits.rules.ts";
import { sendToInbox } from "./inboxes.ts";
import { profileOf } from "./profiles.ts";
import { noteFailedSend } from "./trouble.ts";
import { knowsPacked, type Profile } from "./worker.rules.ts";

export interface Delivery {
  task: TaskIn<"running">;
  readyAt: number;
  notBefore?: number;
  units?: Units;
}

const ASSIGNMENT_BYTES = MESSAGE_BYTES - 1024;

async function toAssignment(ctx: Context, worker: Profile, delivery: Delivery): Promise<Assignment> {
  const { task, readyAt, notBefore, units } = delivery;
  const { id, namespace, queue, activity, attempt, run, status } = task;
  const wires = await inParallel([task.headers, task.input, task.progress, task.resumeValue], (payload) =>
    ctx.payloads.load(payload),
  );
  const headers = toPlain(wires.shift());
  const [input, lastProgress, resumeValue] = knowsPacked(worker) ? wires : wires.map(toPlain);
  const { schedule: _, ...origin } = originFields(task);
  const root = rootOf(task);
  const maxAttempts = maxAttemptsOf(task);
  return {
    token: status.token,
    taskId: id,
    namespace,
    queue,
    activity,
    input,
    headers: headers as Assignment["headers"],
    tags: task.options.tags,
    affinity: task.options.affinity?.key,
    resources: units,
    root: root === id ? undefined : root,
    attempt,
    maxAttempts: Number.isFinite(maxAttempts) ? maxAttempts : undefined,
    run,
    readyAt,
    pickupBy: status.pickupBy,
    notBefore,
    deadline: traitsOf(task).deadline,
    timeoutMs: attemptTimeout(task),
    progressTimeoutMs: task.options.progressTimeout,
    lastProgress,
    resumeValue,
    hasSteps: task.stepsSince === undefined ? undefined : true,
    waited: task.waited,
    ended: endingUndoneBy(task),
    children: task.joins?.counts.total,
    ...origin,
  };
}

/**
 * Sends assignments to a worker's inbox, in order, as many to a message as fit. A failure is only logged, because the
 * worker's next heartbeats show what it did not get, and those tasks are then taken back.
 */
export async function deliver(ctx: Context, worker: Profile, deliveries: readonly Delivery[]): Promise<Effect[]> {
  try {
    const sized = await inParallel(deliveries, async (delivery) => {
      const assignment = await toAssignment(ctx, worker, delivery);
      return { task: delivery.task, assignment, bytes: Buffer.byteLength(sqsJson(assignment)) + 1 };
    });
    const fitting = sized.filter(({ bytes }) => bytes <= ASSIGNMENT_BYTES);
    const messages = batches(fitting, fitting.length, { bytes: ASSIGNMENT_BYTES, of: ({ bytes }) => bytes });
    await inParallel(messages, (batch) => {
      const assignments = batch.map(({ assignment }) => assignment);
      return sendToInbox(ctx.platform, worker, { v: WIRE_VERSION, type: "assign", assignments }).catch((error) => {
        noteFailedSend(ctx, error);
        throw error;
      });
    });
    const tooLarge = sized.filter(({ bytes }) => bytes > ASSIGNMENT_BYTES);
    return tooLarge.map(({ task }) => ({ type: "failUndeliverable", task }));
  } catch (error) {
    ctx.fault("Could not deliver assignments; they will be taken back", error);
    return [];
  }
}

/** Tells a worker that a run is over. If the message is lost, a later heartbeat's answer says the same. */
export async function sendAbort(ctx: Context, { status }: TaskIn<"running">, reason: Abort["reason"]): Promise<void> {
  const worker = await profileOf(ctx, status.worker);
  if (!worker) return;
  try {
    await sendToInbox(ctx.platform, worker, { v: WIRE_VERSION, type: "abort", token: status.token, reason });
  } catch (error) {
    if (!isMissingQueue(error)) throw error;
  }
}
