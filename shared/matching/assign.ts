import type { Context } from "../context.ts";
import type { Effect } from "../effects/effect.ts";
import { findWorkFor } from "../effects/effect.ts";
import { claimTrials, verdictsFor } from "../features/quarantine/trials.ts";
import { hasUsedAttempts, type Verdict, withAttemptsBack } from "../features/quarantine/verdicts.rules.ts";
import { allotUnits } from "../features/requirements/units.rules.ts";
import { inParallel } from "../parallel.ts";
import { sumOf } from "../protocol/collections.ts";
import { randomId } from "../protocol/ids.ts";
import type { Units } from "../protocol/requirements.ts";
import { addressOf } from "../tasks/address.rules.ts";
import { attemptLimit } from "../tasks/attempts.rules.ts";
import type { Draft } from "../tasks/task.rules.ts";
import { isIn, isSuspect, runsUnder, type TaskIn } from "../tasks/task.rules.ts";
import { allWritten, type Change, type Written, writeTask } from "../tasks/writes.ts";
import { TOKEN_LENGTH } from "../workers/banks.rules.ts";
import { type Delivery, deliver } from "../workers/deliver.ts";
import { type Portion, portionsFor, reserve } from "../workers/reserve.ts";
import { releaseSlots } from "../workers/slots.store.ts";
import { type Claimant, type Profile, type Slot, timeToPickUp, wasRead } from "../workers/worker.rules.ts";
import { freeingQueuePermits, takeQueuePermits } from "./queue-permits.ts";

/** A task to hand to a worker, with the start time that a rate limit reserved for it. */
export interface Handover {
  change: Change;
  notBefore?: number;
  /** The worker is quarantined for the task's activity, and is being tried with it. */
  isTrial?: boolean;
}

/** A task that is about to start, and the time before which its queue does not let it. */
export interface Starter {
  task: Draft;
  notBefore?: number;
}

/** A hand-over with the units that it takes, and the verdicts that may give its task attempts back. */
interface Prepared extends Handover {
  units?: Units;
  verdicts: readonly Verdict[];
}

interface Assignment extends Delivery, Prepared {
  slot: Slot;
}

export interface Assigned extends Written {
  /** The tasks for which no slot could be reserved. */
  refused: Change[];
  /** Whether the worker was last seen without a free slot. */
  full: boolean;
}

/** A slot's task is read now and then even without a deadline, in case an abort was lost. */
export function slotCheckTime(ctx: Context, task: TaskIn<"running"> | undefined): number {
  const deadline = task ? attemptLimit(task).at : Number.POSITIVE_INFINITY;
  return Math.ceil(Math.min(ctx.now() + 2 * ctx.config.workerLease, deadline));
}

/** When the task became ready to run. One that has just got its group's permit has been ready since it joined the line. */
function readySince({ found: { task: before }, next }: Change, now: number): number {
  if (isIn(before, "parked")) return before.status.since;
  if (isIn(before, "delayed")) return Math.min(now, before.status.until);
  return before === undefined ? next.createdAt : now;
}

function newAssignment(ctx: Context, worker: Profile, handover: Prepared, token: string): Assignment {
  const { change, notBefore, isTrial, units, verdicts } = handover;
  const now = ctx.now();
  const since = Math.ceil(notBefore ?? now);
  const pickupBy = Math.ceil(since + timeToPickUp(ctx.config.workerLease));
  const readyAt = readySince(change, now);
  const times = { since, waitedMs: Math.max(0, since - Math.floor(readyAt)), pickupBy };
  const place = { worker: worker.id, node: worker.node };
  const status = { state: "running", token, ...place, ...times, free: isTrial || undefined } as const;
  const task = { ...withAttemptsBack(change.next, verdicts), run: change.next.run + 1, status };
  const queue = worker.queues.indexOf(task.queue);
  const slot = {
    token,
    taskId: task.id,
    queue,
    suspect: isSuspect(task),
    units,
    pickupBy,
    checkAt: slotCheckTime(ctx, task),
  };
  return { ...handover, task, slot, readyAt };
}

/** Puts off the starts that a feature has later times for. This comes after the reservation, so that no time is wasted. */
async function withLaterStarts(ctx: Context, worker: Profile, assignments: Assignment[]): Promise<Assignment[]> {
  const times = await ctx.features.startTimes(ctx, worker, assignments);
  return assignments.map((assignment) => {
    const notBefore = times.get(assignment);
    return notBefore === undefined
      ? assignment
      : newAssignment(ctx, worker, { ...assignment, notBefore }, assignment.slot.token);
  });
}

/** Frees slots whose tasks did not start, and has the worker look for others. */
async function giveBack(ctx: Context, worker: Profile, unused: readonly Assignment[]): Promise<Effect[]> {
  const tokens = unused.map(({ slot }) => slot.token);
  await releaseSlots(ctx.table, worker.id, tokens);
  return [...freeingQueuePermits(ctx, worker, tokens), findWorkFor(worker)];
}

/** Moves a task to `running`. A failure is returned, so that the tasks beside it are still delivered. */
async function start(ctx: Context, { change, task }: Assignment): Promise<Written & { failure?: unknown }> {
  try {
    return await writeTask(ctx, change, task, (current) => runsUnder(current, task.status.token));
  } catch (failure) {
    return { saved: [], effects: [], failure };
  }
}

function measure(ctx: Context, started: Assignment[], { from }: Claimant): void {
  const source = from === "sync" ? "Sync" : "Backlog";
  for (const { task, readyAt } of started) {
    ctx.meter.add(`${source}Matches`, 1, task);
    ctx.meter.add(`${source}DispatchLatency`, Math.max(0, Math.round(ctx.now() - readyAt)), task);
  }
}

/**
 * The slots come first, then any permits of the queue, then the tasks, then the delivery. A function that dies in between leaves a slot that its worker
 * does not hold, and reconciliation frees that slot and takes its task back.
 */
async function assignPortion(
  ctx: Context,
  worker: Profile,
  portion: Portion<Prepared>,
  claimant: Claimant,
): Promise<Assigned> {
  const { tasks: handovers, bank } = portion;
  const newToken = () => randomId(ctx.random, TOKEN_LENGTH) + (bank ?? "");
  const planned = handovers.map((handover) => newAssignment(ctx, worker, handover, newToken()));
  const slots = planned.map(({ slot }) => slot);
  const { held, full } = await reserve(ctx, worker, { ...portion, tasks: slots }, claimant);
  const changes = handovers.map(({ change }) => change);
  if (!held) return { saved: [], effects: [], refused: changes, full };
  const isPermitted = await takeQueuePermits(
    ctx,
    planned.map(({ task }) => task),
  );
  if (!isPermitted) return { saved: [], effects: await giveBack(ctx, worker, planned), refused: changes, full: false };

  const assignments = await withLaterStarts(ctx, worker, planned);
  const starts = await inParallel(assignments, (assignment) => start(ctx, assignment));
  const started = assignments.filter((_, index) => starts[index]?.saved.length === 1);
  measure(ctx, started, claimant);
  const undelivered = await deliver(ctx, worker, started);
  const failed = starts.find((result) => "failure" in result);
  if (failed) throw failed.failure;

  const { saved, effects } = allWritten(starts);
  const unused = assignments.filter((one) => !started.includes(one));
  if (unused.length === 0) return { saved, effects: [...effects, ...undelivered], refused: [], full };
  const givenBack = await giveBack(ctx, worker, unused);
  return { saved, effects: [...effects, ...undelivered, ...givenBack], refused: [], full: false };
}

/** Admission has read the worker if a task needs units or is a trial. Gives nothing where the trial has gone to another. */
async function prepare(ctx: Context, worker: Profile, handovers: readonly Handover[]): Promise<Prepared[]> {
  const tasks = handovers.map(({ change }) => change.next);
  const trials = tasks.filter((_, index) => handovers[index]?.isTrial);
  if (wasRead(worker) && !(await claimTrials(ctx, worker, trials))) return [];
  const verdicts = await verdictsFor(ctx, tasks.filter(hasUsedAttempts));
  const units = wasRead(worker) ? allotUnits(worker, tasks.map(addressOf)) : [];
  return handovers.map((handover, index) => ({
    ...handover,
    units: units[index],
    verdicts: verdicts.get(handover.change.next) ?? [],
  }));
}

/** Hands tasks of one queue to a worker. A task that is neither saved nor refused has been changed by somebody else. */
export async function assign(
  ctx: Context,
  worker: Profile,
  handovers: Handover[],
  claimant: Claimant,
): Promise<Assigned> {
  const portions = await portionsFor(ctx, worker, await prepare(ctx, worker, handovers), claimant);
  const results: Assigned[] = [];
  for (const portion of portions) {
    const result = await assignPortion(ctx, worker, portion, claimant);
    results.push(result);
    if (result.refused.length > 0 || !ctx.hasTime()) break;
  }
  const tried = sumOf(portions.slice(0, results.length), ({ tasks }) => tasks.length);
  const untried = handovers.slice(tried).map(({ change }) => change);
  const refused = [...results.flatMap((result) => result.refused), ...untried];
  return { ...allWritten(results), refused, full: results.at(-1)?.full ?? !wasRead(worker) };
}
