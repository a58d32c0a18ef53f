// What the outcomes of a report say about its worker, and about the workers that the same tasks failed on before.

import type { Context } from "../../context.ts";
import { type Effect, effectsOf } from "../../effects/effect.ts";
import { inParallel } from "../../parallel.ts";
import { groupBy } from "../../protocol/collections.ts";
import { queueConfig } from "../../protocol/config.ts";
import type { RunOutcome } from "../../protocol/workers.ts";
import { addressId, addressOf } from "../../tasks/address.rules.ts";
import { isFailure, isSuccess } from "../../tasks/outcomes.rules.ts";
import { isIn, type Task, type TaskIn } from "../../tasks/task.rules.ts";
import { findTasks, readTaskList, taskLists } from "../../tasks/task.store.ts";
import { findLive } from "../../workers/search.ts";
import { handedOverAt, slotsOn, type Worker } from "../../workers/worker.rules.ts";
import { readWorkers } from "../../workers/worker.store.ts";
import {
  type Conduct,
  evidenceOfNeighbours,
  evidenceOfRetries,
  isWorthComparing,
  recover,
  type Streak,
  streakAt,
  withFailure,
  withWitness,
} from "./conduct.rules.ts";
import { changeConduct } from "./conduct.ts";
import { type Judged, quarantine, reconsider, restore } from "./quarantine.ts";

/** A run whose outcome has just been recorded, with its task before and after. */
export interface EndedRun {
  task: TaskIn<"running">;
  outcome: RunOutcome;
  after: Task;
}

type Runs = [EndedRun, ...EndedRun[]];

const PEERS_READ = 8;
const NEIGHBOURS_READ = 50;

const runsSince = (ctx: Context, worker: Worker, queue: string) =>
  slotsOn(worker, queue).map((slot) => handedOverAt(slot, ctx.config.workerLease));

/**
 * Looks at the tasks that were submitted just before one that failed, and at how some other workers have fared. Only
 * those of the same address count, since tasks that ask for another node or other labels may differ in every way.
 */
async function compareWithNeighbours(ctx: Context, worker: Worker, task: Task, streak: Streak) {
  const address = addressOf(task);
  const others = await findLive(ctx, address, PEERS_READ, ({ id }) => id !== worker.id);
  const peers = others.map((peer) => ({ conduct: peer.conduct, runsSince: runsSince(ctx, peer, task.queue) }));
  const list = taskLists(task, task.partition + 1, "completed").at(-1) ?? "";
  const entries = await readTaskList(ctx.table, list, { until: task.createdAt, limit: NEIGHBOURS_READ });
  const neighbours = await findTasks(
    ctx.table,
    entries.map(({ id }) => ({ namespace: task.namespace, id })),
  );
  const completed = neighbours.filter(
    ({ task: other }) =>
      isIn(other, "completed") &&
      addressId(addressOf(other)) === addressId(address) &&
      other.status.at > streak.firstAt,
  );
  return evidenceOfNeighbours(task, streak, peers, completed.length);
}

/** A task that fails on the same worker again says nothing new about that worker. */
function withFailures(conduct: Conduct, runs: readonly EndedRun[], now: number): Conduct {
  const isNews = ({ task }: EndedRun) => !task.failedOn?.some(({ worker }) => worker === task.status.worker);
  return runs.filter(isNews).reduce((before, { task, after }) => {
    const message = after.history?.at(-1)?.error.message ?? "";
    return withFailure(before, task, { startedAt: task.status.since, message, final: isIn(after, "failed") }, now);
  }, conduct);
}

async function judgeFailures(ctx: Context, known: Worker, runs: Runs): Promise<Judged> {
  const { task } = runs[0];
  const before = streakAt(known.conduct, task);
  if (before?.quarantine) return reconsider(ctx, known, task, before);
  if (!queueConfig(ctx.config, task.namespace, task.queue).quarantine) return { worker: known, effects: [] };

  const worker = (await changeConduct(ctx, known, (conduct) => withFailures(conduct, runs, ctx.now()))) ?? known;
  const streak = streakAt(worker.conduct, task);
  if (!streak || streak.quarantine) return { worker, effects: [] };
  const compared = isWorthComparing(before, streak)
    ? await compareWithNeighbours(ctx, worker, task, streak)
    : undefined;
  const evidence = evidenceOfRetries(streak) ?? compared;
  return evidence ? quarantine(ctx, worker, addressOf(task), streak, evidence) : { worker, effects: [] };
}

/** Tells the workers on which these tasks failed that they have succeeded on `witness`. */
async function bearWitness(ctx: Context, witness: Worker, runs: Runs): Promise<Effect[]> {
  const { task: work } = runs[0];
  if (!queueConfig(ctx.config, work.namespace, work.queue).quarantine) return [];
  const failures = runs.flatMap(({ task }) => task.failedOn ?? []).filter(({ worker }) => worker !== witness.id);
  const suspects = await readWorkers(ctx.table, [...new Set(failures.map(({ worker }) => worker))]);
  const judged = await inParallel(suspects, async (known): Promise<Judged> => {
    const times = failures.filter(({ worker }) => worker === known.id).map(({ at }) => at);
    const note = (conduct: Conduct, failedAt: number) =>
      withWitness(conduct, work, witness, { failedAt, now: ctx.now() });
    const worker = (await changeConduct(ctx, known, (conduct) => times.reduce(note, conduct))) ?? known;
    const streak = worker.conduct === known.conduct ? undefined : streakAt(worker.conduct, work);
    if (!streak || streak.quarantine) return { worker, effects: [] };
    // A later run that has not failed may mean that an outage is over. If it does fail, that report will judge.
    const mayHaveRecovered = runsSince(ctx, worker, work.queue).some((time) => time > streak.lastAt);
    const evidence = mayHaveRecovered ? undefined : evidenceOfRetries(streak);
    const redone = runs.find(({ task }) => task.failedOn?.some((failure) => failure.worker === known.id))?.task ?? work;
    return evidence ? quarantine(ctx, worker, addressOf(redone), streak, evidence) : { worker, effects: [] };
  });
  return effectsOf(judged);
}

async function judgeSuccesses(ctx: Context, known: Worker, runs: Runs): Promise<Judged> {
  const { task } = runs[0];
  const witnessed = await bearWitness(ctx, known, runs);
  const restored = await restore(ctx, known, task, "it completed a task");
  const worker = await changeConduct(ctx, restored.worker, (conduct) => recover(conduct, task, ctx.now()));
  return { worker: worker ?? known, effects: [...witnessed, ...restored.effects] };
}

/** Judges the runs of one activity. The successes come last, so that a report which has any ends the streak. */
async function judgeActivity(ctx: Context, worker: Worker, runs: readonly EndedRun[]): Promise<Judged> {
  const [failure, ...failures] = runs.filter(({ outcome }) => isFailure(outcome));
  const [success, ...successes] = runs.filter(({ outcome }) => isSuccess(outcome));
  const failed = failure ? await judgeFailures(ctx, worker, [failure, ...failures]) : { worker, effects: [] };
  if (!success) return failed;
  const succeeded = await judgeSuccesses(ctx, failed.worker, [success, ...successes]);
  return { worker: succeeded.worker, effects: effectsOf([failed, succeeded]) };
}

/** Gives the worker with its new conduct. A fault here costs only some evidence, so it does not fail the report. */
export async function judgeRuns(ctx: Context, known: Worker, runs: readonly EndedRun[]): Promise<Judged> {
  let worker = known;
  const effects: Effect[] = [];
  for (const ofActivity of groupBy(runs, ({ task }) => JSON.stringify([task.queue, task.activity]))) {
    try {
      const judged = await judgeActivity(ctx, worker, ofActivity);
      worker = judged.worker;
      effects.push(...judged.effects);
    } catch (error) {
      ctx.fault("Could not record a worker's conduct; its next outcomes will be judged", error);
    }
  }
  return { worker, effects };
}
