import { inParallel, together } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import { isoTime } from "../../protocol/clock.ts";
import { sqsJson } from "../../protocol/json.ts";
import { WIRE_VERSION } from "../../protocol/versions.ts";
import type { Abort, Assignment } from "../../protocol/workers.ts";
import { attemptTimeout } from "../../rules/attempts.ts";
import { errorData, fail } from "../../rules/endings.ts";
import { runsUnder, type Task, type TaskIn } from "../../rules/task.ts";
import { releaseSlots } from "../../store/slots.ts";
import { findTask } from "../../store/tasks.ts";
import { isMissingQueue, MESSAGE_BYTES, sendToInbox } from "../../transport/inboxes.ts";
import type { Context } from "../context.ts";
import { changeTask } from "../tasks/transitions.ts";

export interface Delivery {
  task: TaskIn<"running">;
  readyAt: number;
  notBefore?: number;
}

const ASSIGNMENT_BYTES = MESSAGE_BYTES - 1024;

/** What a handler, or an operator, is told of where a task came from. */
export function originFields({ origin }: Task) {
  if (origin?.type === "sequence") return { sequence: origin.name, index: origin.index };
  return origin ? { schedule: origin.name, scheduledTime: isoTime(origin.time) } : {};
}

async function toAssignment(ctx: Context, { task, readyAt, notBefore }: Delivery): Promise<Assignment> {
  const { id, namespace, queue, activity, attempt, run, status } = task;
  const [input, lastProgress, resumeValue] = await together(
    ctx.payloads.load(task.input),
    ctx.payloads.load(task.progress),
    ctx.payloads.load(task.resumeValue),
  );
  const { schedule: _, ...origin } = originFields(task);
  return {
    token: status.token,
    taskId: id,
    namespace,
    queue,
    activity,
    input,
    attempt,
    run,
    readyAt,
    pickupBy: status.pickupBy,
    notBefore,
    deadline: task.request?.deadline,
    timeoutMs: attemptTimeout(task),
    progressTimeoutMs: task.options.progressTimeout,
    lastProgress,
    resumeValue,
    ...origin,
  };
}

/** Only payloads thick with characters that SQS needs escaped can be each within the limit and too large together. */
async function failUndeliverable(ctx: Context, workerId: string, { namespace, taskId, token }: Assignment) {
  const why = `The task's input, progress and resume value together exceed SQS's ${MESSAGE_BYTES} bytes once escaped.`;
  await changeTask(ctx, await findTask(ctx.table, { namespace, id: taskId }), ({ task }) =>
    runsUnder(task, token) ? fail(task, errorData("PAYLOAD_TOO_LARGE", why), ctx.terms()) : undefined,
  );
  await releaseSlots(ctx.table, workerId, [token]);
}

/** Sends assignments to a worker's inbox, in order, as many to a message as fit. */
export async function deliver(ctx: Context, workerId: string, deliveries: readonly Delivery[]): Promise<void> {
  const sized = await inParallel(deliveries, async (delivery) => {
    const assignment = await toAssignment(ctx, delivery);
    return { assignment, bytes: Buffer.byteLength(sqsJson(assignment)) + 1 };
  });
  await inParallel(batches(sized, sized.length, { bytes: ASSIGNMENT_BYTES, of: ({ bytes }) => bytes }), (batch) => {
    if (batch[0] && batch[0].bytes > ASSIGNMENT_BYTES) return failUndeliverable(ctx, workerId, batch[0].assignment);
    const assignments = batch.map(({ assignment }) => assignment);
    return sendToInbox(ctx.platform, workerId, { v: WIRE_VERSION, type: "assign", assignments });
  });
}

/** Tells a worker that a run is over. If the message is lost, a later heartbeat's answer says the same. */
export async function sendAbort(ctx: Context, { status }: TaskIn<"running">, reason: Abort["reason"]): Promise<void> {
  await ctx.attempt("send an abort", async () => {
    try {
      await sendToInbox(ctx.platform, status.worker, { v: WIRE_VERSION, type: "abort", token: status.token, reason });
    } catch (error) {
      if (!isMissingQueue(error)) throw error;
    }
  });
}
