import { inParallel } from "../../parallel.ts";
import { batches } from "../../protocol/batches.ts";
import { randomId } from "../../protocol/ids.ts";
import { attemptLimit } from "../../rules/attempts.ts";
import { isSuspect, runsUnder, type TaskIn } from "../../rules/task.ts";
import { type Profile, pickupWindow, type Slot } from "../../rules/worker.ts";
import { type Claimant, releaseSlots, reserveSlots, SLOTS_PER_WRITE } from "../../store/slots.ts";
import { saveOrConfirm } from "../../store/tasks.ts";
import { readWorker } from "../../store/workers.ts";
import type { Context } from "../context.ts";
import type { Change } from "../tasks/transitions.ts";
import { type Delivery, deliver } from "./deliver.ts";
import { seekWork } from "./match.ts";

/** A task to hand over, with the start time that a rate limit reserved for it. */
export interface Handover extends Change {
  notBefore?: number;
}

interface Assignment extends Delivery {
  handover: Handover;
  slot: Slot;
}

/** A slot's task is read now and then even without a deadline, in case an abort was lost. */
export function slotCheckTime(ctx: Context, task: TaskIn<"running"> | undefined): number {
  return Math.ceil(Math.min(ctx.now() + 2 * ctx.config.workerLease, task ? attemptLimit(task).at : Infinity));
}

function newAssignment(ctx: Context, worker: Profile, handover: Handover): Assignment {
  const { next, notBefore } = handover;
  const now = ctx.now();
  const token = randomId(ctx.random, 12);
  const pickupBy = Math.ceil((notBefore ?? now) + pickupWindow(ctx.config.workerLease));
  const status = { state: "running", token, worker: worker.id, since: Math.ceil(notBefore ?? now), pickupBy } as const;
  const task = { ...next, run: next.run + 1, status };
  const queue = worker.queues.indexOf(task.queue);
  const slot = { token, taskId: task.id, queue, suspect: isSuspect(task), pickupBy, checkAt: slotCheckTime(ctx, task) };
  const readyAt = next.status.state === "parked" ? next.status.since : next.run === 0 ? next.createdAt : now;
  return { handover, task, slot, readyAt: handover.found.task?.status.state === "delayed" ? now : readyAt, notBefore };
}

async function reserve(ctx: Context, worker: Profile, slots: Slot[], claimant: Claimant): Promise<boolean> {
  if (await reserveSlots(ctx.table, worker, slots, claimant)) return true;
  const stored = await readWorker(ctx.table, worker.id);
  return stored?.slots.some(({ token }) => token === slots[0]?.token) ?? false;
}

/** Moves the task to `running`. False where it has been taken or fenced. */
async function start(ctx: Context, { handover, task }: Assignment): Promise<boolean> {
  const { token } = task.status;
  handover.written = await saveOrConfirm(ctx.table, handover.found, task, (current) => runsUnder(current, token));
  return handover.written !== undefined;
}

/**
 * Hands tasks of one queue to a worker, and gives back those that it had no room for. The slot comes first:
 * reconciliation frees a slot left without a task, and takes back a task left undelivered.
 */
export async function assign<Task extends Handover>(ctx: Context, worker: Profile, tasks: Task[], claimant: Claimant) {
  const noRoom: Task[] = [];
  for (const batch of batches(tasks, SLOTS_PER_WRITE)) {
    const assignments = batch.map((handover) => newAssignment(ctx, worker, handover));
    const slots = assignments.map(({ slot }) => slot);
    if (noRoom.length > 0 || !(await reserve(ctx, worker, slots, claimant))) {
      noRoom.push(...batch);
      continue;
    }
    const taken: string[] = [];
    try {
      await inParallel(assignments, async (assignment) => {
        if (!(await start(ctx, assignment))) taken.push(assignment.slot.token);
      });
    } finally {
      const started = assignments.filter(({ handover }) => handover.written);
      measure(ctx, started, claimant);
      await ctx.attempt("deliver assignments", () => deliver(ctx, worker.id, started));
    }
    if (taken.length > 0) {
      await releaseSlots(ctx.table, worker.id, taken);
      seekWork(ctx, [worker]);
    }
  }
  return noRoom;
}

function measure(ctx: Context, started: Assignment[], { from }: Claimant): void {
  const source = from === "sync" ? "Sync" : "Backlog";
  for (const { task, readyAt } of started) {
    ctx.meter.add(`${source}Matches`, 1, task);
    ctx.meter.add(`${source}DispatchLatency`, Math.max(0, Math.round(ctx.now() - readyAt)), task);
  }
}
