import { inParallel } from "../../parallel.ts";
import { randomId } from "../../protocol/ids.ts";
import { SECOND } from "../../protocol/limits.ts";
import { WIRE_VERSION } from "../../protocol/versions.ts";
import type { Abort, Heartbeat } from "../../protocol/workers.ts";
import { handBack } from "../../rules/attempts.ts";
import { type Draft, runsUnder, type Task, type TaskIn } from "../../rules/task.ts";
import type { Slot, Worker } from "../../rules/worker.ts";
import { postponeChecks, releaseSlots } from "../../store/slots.ts";
import { contended } from "../../store/table.ts";
import { fenceTask, findTasks } from "../../store/tasks.ts";
import { endProbe, markStopping, startProbe } from "../../store/workers.ts";
import { createInbox, isMissingQueue, sendToInbox } from "../../transport/inboxes.ts";
import type { Context } from "../context.ts";
import { slotCheckTime } from "../matching/assign.ts";
import { reviewQueuesOf } from "../queues/review.ts";
import { enforceAttempt } from "../tasks/timers.ts";
import { changeTasks } from "../tasks/transitions.ts";

/** Covers a delivery that the worker had accepted, and not yet listed, when it took its list. */
const LIST_MARGIN_MS = SECOND;
const FENCE_ATTEMPTS = 8;

const tasksIn = (ctx: Context, { namespace }: Worker, slots: readonly Slot[]) =>
  findTasks(
    ctx.table,
    slots.map(({ taskId }) => ({ namespace, id: taskId })),
  );

/**
 * Makes slots safe to free: a task that runs in one is given over to `decide`, and any other is fenced, so that a
 * stalled start cannot land afterwards. Gives the number that were running.
 */
export async function vacate(
  ctx: Context,
  worker: Worker,
  slots: readonly Slot[],
  decide: (task: TaskIn<"running">) => Draft,
): Promise<number> {
  let running = 0;
  let left = slots;
  for (let attempt = 0; left.length > 0; attempt++) {
    if (attempt === FENCE_ATTEMPTS) throw contended(`A task of worker ${worker.id}`);
    const results = await changeTasks(ctx, await tasksIn(ctx, worker, left), ({ task }, index) =>
      runsUnder(task, left[index]?.token ?? "") ? decide(task) : undefined,
    );
    running += results.filter(({ changed }) => changed).length;
    const safe = await inParallel(results, async ({ found, changed }) => changed || fenceTask(ctx.table, found));
    left = left.filter((_, index) => !safe[index]);
  }
  return running;
}

/** Frees slots whose worker is not running them. Gives the number of tasks that went back to their backlogs. */
export async function takeBack(ctx: Context, worker: Worker, slots: readonly Slot[]): Promise<number> {
  const returned = await vacate(ctx, worker, slots, handBack);
  await releaseSlots(
    ctx.table,
    worker.id,
    slots.map(({ token }) => token),
  );
  return returned;
}

function abortReason(task: Task | undefined): Abort["reason"] {
  if (task?.status.state === "cancelled") return "CANCELLED";
  return task?.history?.at(-1)?.error.code === "TIMED_OUT" ? "TIMED_OUT" : "WORKER_LOST";
}

/** Reads the tasks of slots whose check is due, times out those past their limit, and says which runs are over. */
async function checkRuns(ctx: Context, worker: Worker, slots: readonly Slot[]): Promise<Abort[]> {
  const aborts: Abort[] = [];
  const postponed = await inParallel(await tasksIn(ctx, worker, slots), async (found, index) => {
    const slot = slots[index] as Slot;
    const { task } = runsUnder(found.task, slot.token) ? (await enforceAttempt(ctx, found)).found : found;
    if (runsUnder(task, slot.token)) return { ...slot, checkAt: slotCheckTime(ctx, task) };
    aborts.push({ token: slot.token, reason: abortReason(task) });
    return { ...slot, checkAt: slotCheckTime(ctx, undefined) };
  });
  await postponeChecks(ctx.table, worker, postponed);
  return aborts;
}

async function sendProbe(ctx: Context, { id }: Worker, nonce: string): Promise<void> {
  const send = () => sendToInbox(ctx.platform, id, { v: WIRE_VERSION, type: "probe", nonce });
  await send().catch(async (error) => {
    if (!isMissingQueue(error)) throw error;
    await createInbox(ctx.platform, id);
    await send();
  });
}

/** Passes over a worker that let a delivery lapse, until a probe shows that its inbox reaches it again. */
async function watchPickup(ctx: Context, worker: Worker, beat: Heartbeat, missed: boolean): Promise<void> {
  let current = worker;
  if (worker.probe !== undefined && beat.probe === worker.probe) {
    current = (await endProbe(ctx.table, worker.id, worker.probe)) ?? worker;
    ctx.log.info("Worker picks up deliveries again", { worker: worker.id });
  } else if (worker.probe === undefined && missed) {
    current = (await startProbe(ctx.table, worker.id, randomId(ctx.random, 12))) ?? worker;
    ctx.log.warn("Worker heartbeats but does not pick up deliveries", { worker: worker.id });
  }
  if (current.probe !== worker.probe) reviewQueuesOf(ctx, worker);
  const { probe } = current;
  if (probe !== undefined) await ctx.attempt("send a probe", () => sendProbe(ctx, worker, probe));
}

/** Compares a worker's slots with what it says it holds. Gives the runs that it must abort. */
export async function reconcile(ctx: Context, worker: Worker, beat: Heartbeat, unrecorded: readonly string[]) {
  // An idle worker's polls are all empty, and saying so would keep a billed metric alive.
  if (beat.emptyPolls && worker.slots.length > 0) ctx.meter.add("EmptyPolls", beat.emptyPolls);
  if (beat.inboxMissing) await createInbox(ctx.platform, worker.id);
  if (beat.stopping && worker.state === "open") {
    await markStopping(ctx.table, worker.id);
    reviewQueuesOf(ctx, worker);
  }

  const holding = new Set(beat.holding);
  const slots = worker.slots.filter(({ token }) => !unrecorded.includes(token));
  const lapsed = slots.filter(({ token, pickupBy }) => !holding.has(token) && beat.asOf > pickupBy + LIST_MARGIN_MS);
  const returned = await takeBack(ctx, worker, lapsed);
  await watchPickup(ctx, worker, beat, returned > 0 && !beat.stopping);
  const due = slots.filter(({ token, checkAt }) => holding.has(token) && checkAt <= ctx.now());
  return { abort: await checkRuns(ctx, worker, due), freed: lapsed.length };
}
