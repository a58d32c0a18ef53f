import type { Context } from "../context.ts";
import { type Effect, reviewQueuesOf, type WithEffects } from "../effects/effect.ts";
import { slotCheckTime } from "../matching/assign.ts";
import { freeingQueuePermits } from "../matching/queue-permits.ts";
import { changeTasks } from "../matching/transitions.ts";
import { inParallel } from "../parallel.ts";
import { isMissingQueue } from "../private-queues.ts";
import { randomId } from "../protocol/ids.ts";
import { SECOND } from "../protocol/limits.ts";
import { WIRE_VERSION } from "../protocol/versions.ts";
import type { Abort, Heartbeat } from "../protocol/workers.ts";
import { LOST } from "../table/table.ts";
import { afterAttemptLimit, handBack } from "../tasks/attempts.rules.ts";
import { type Draft, runsUnder, type Task, type TaskIn } from "../tasks/task.rules.ts";
import { fenceTask, findTasks } from "../tasks/task.store.ts";
import { createInbox, sendToInbox } from "../workers/inboxes.ts";
import { postponeChecks, releaseSlots } from "../workers/slots.store.ts";
import { noteFailedSend } from "../workers/trouble.ts";
import type { Slot, Worker } from "../workers/worker.rules.ts";
import { endProbe, markStopping, startProbe } from "../workers/worker.store.ts";

/** Covers a delivery that the worker had accepted, and not yet listed, when it took its list. */
const LIST_MARGIN_MS = SECOND;

const tasksIn = (ctx: Context, { namespace }: Worker, slots: readonly Slot[]) =>
  findTasks(
    ctx.table,
    slots.map(({ taskId }) => ({ namespace, id: taskId })),
  );

/**
 * Makes slots safe to free: a task that runs in one is given over to `decide`, and any other is fenced, so that a
 * stalled start cannot land afterwards. `running` is the number that were running.
 */
export function vacate(
  ctx: Context,
  worker: Worker,
  slots: readonly Slot[],
  decide: (task: TaskIn<"running">) => Draft,
): Promise<WithEffects<{ running: number }>> {
  const effects: Effect[] = [];
  let running = 0;
  let left = slots;
  return ctx.table.untilHeld(`A task of worker ${worker.id}`, async () => {
    const changed = await changeTasks(ctx, await tasksIn(ctx, worker, left), ({ task }, index) =>
      runsUnder(task, left[index]?.token ?? "") ? decide(task) : undefined,
    );
    const { results } = changed;
    effects.push(...changed.effects, ...results.flatMap(({ found }) => ctx.features.afterRun(found)));
    running += results.filter(({ changed }) => changed).length;
    const safe = await inParallel(results, async ({ found, changed }) => changed || fenceTask(ctx.table, found));
    left = left.filter((_, index) => !safe[index]);
    return left.length === 0 ? { running, effects } : LOST;
  });
}

/** Frees slots whose worker is not running them. Tasks that they held go back to their backlogs. */
export async function takeBack(ctx: Context, worker: Worker, slots: readonly Slot[]) {
  const tokens = slots.map(({ token }) => token);
  const { running, effects } = await vacate(ctx, worker, slots, handBack);
  await releaseSlots(ctx.table, worker.id, tokens);
  return { running, effects: [...effects, ...freeingQueuePermits(ctx, worker, tokens)] };
}

function abortReason(task: Task | undefined): Abort["reason"] {
  if (task?.status.state === "cancelled") return "CANCELLED";
  return task?.history?.at(-1)?.error.code === "TIMED_OUT" ? "TIMED_OUT" : "WORKER_LOST";
}

/**
 * Reads the tasks of slots whose check is due, and says which runs are over. A run is timed out only if it was past its
 * limit when the worker listed it, since it may have ended while the heartbeat was on its way.
 */
async function checkRuns(
  ctx: Context,
  worker: Worker,
  slots: readonly Slot[],
  listedAt: number,
): Promise<WithEffects<{ abort: Abort[] }>> {
  const { results, effects } = await changeTasks(ctx, await tasksIn(ctx, worker, slots), ({ task }, index) =>
    runsUnder(task, slots[index]?.token ?? "") ? afterAttemptLimit(task, ctx.forRules(), listedAt) : undefined,
  );
  const runs = slots.map((slot, index) => ({ slot, task: results[index]?.found.task }));
  const postponed = runs.map(({ slot, task }) => ({
    ...slot,
    checkAt: slotCheckTime(ctx, runsUnder(task, slot.token) ? task : undefined),
  }));
  await postponeChecks(ctx.table, worker, postponed);
  const over = runs.filter(({ slot, task }) => !runsUnder(task, slot.token));
  return { abort: over.map(({ slot, task }) => ({ token: slot.token, reason: abortReason(task) })), effects };
}

async function sendProbe(ctx: Context, worker: Worker, nonce: string): Promise<void> {
  const send = () => sendToInbox(ctx.platform, worker, { v: WIRE_VERSION, type: "probe", nonce });
  await send().catch(async (error) => {
    noteFailedSend(ctx, error);
    if (!isMissingQueue(error)) throw error;
    if (await createInbox(ctx.platform, worker)) await send();
  });
}

/** Passes over a worker that let a delivery lapse or has no inbox, until a probe shows that its inbox reaches it again. True where that changes. */
async function watchPickup(ctx: Context, worker: Worker, beat: Heartbeat, missed: boolean): Promise<boolean> {
  let current = worker;
  if (worker.probe !== undefined && beat.probe === worker.probe) {
    current = (await endProbe(ctx.table, worker.id, worker.probe)) ?? worker;
    ctx.log.info("Worker picks up deliveries again", { worker: worker.id });
  } else if (worker.probe === undefined && missed) {
    current = (await startProbe(ctx.table, worker.id, randomId(ctx.random, 12))) ?? worker;
    ctx.log.warn("Worker heartbeats but does not pick up deliveries", { worker: worker.id });
  }
  const { probe } = current;
  if (probe !== undefined) await ctx.attempt("send a probe", () => sendProbe(ctx, worker, probe));
  return probe !== worker.probe;
}

/** Compares a worker's slots with what it says it holds. Gives the runs that it must abort. */
export async function reconcile(ctx: Context, worker: Worker, beat: Heartbeat, unrecorded: readonly string[]) {
  // An idle worker's polls are all empty, and saying so would keep a billed metric alive.
  if (beat.emptyPolls && worker.slots.length > 0) ctx.meter.add("EmptyPolls", beat.emptyPolls);
  const beginsToStop = beat.stopping && (worker.state === "open" || worker.state === "resting");
  const hasNoInbox = beat.inboxMissing === true && !(await createInbox(ctx.platform, worker));
  if (beginsToStop) await markStopping(ctx.table, worker.id);

  const holding = new Set(beat.holding);
  const slots = worker.slots.filter(({ token }) => !unrecorded.includes(token));
  const lapsed = slots.filter(({ token, pickupBy }) => !holding.has(token) && beat.asOf > pickupBy + LIST_MARGIN_MS);
  const returned = await takeBack(ctx, worker, lapsed);
  const isDeaf = (returned.running > 0 || hasNoInbox) && !beat.stopping;
  const probeChanged = await watchPickup(ctx, worker, beat, isDeaf);
  // What the worker has yet to get through may show that a run kept its limits.
  const unsent = new Set(beat.unsent);
  const listedAt = Math.min(beat.asOf, ctx.now());
  const due = slots.filter(({ token, checkAt }) => holding.has(token) && !unsent.has(token) && checkAt <= listedAt);
  const checked = await checkRuns(ctx, worker, due, listedAt);
  const reviews = beginsToStop || probeChanged ? reviewQueuesOf(worker) : [];
  return {
    abort: checked.abort,
    freed: lapsed.length,
    gotRoom: lapsed.length > 0 || probeChanged,
    effects: [...returned.effects, ...checked.effects, ...reviews],
  };
}
