import type { Context } from "../context.ts";
import { caseOf, explainTasks, observe } from "../diagnosis/explain.ts";
import type { Diagnosis } from "../diagnosis/reasons.rules.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { waitsForHandlers } from "../features/cleanup/cleanup.rules.ts";
import { startCleanups } from "../features/cleanup/cleanup.ts";
import { describeChildren } from "../features/forks/outcomes.ts";
import { describeSteps } from "../features/steps/steps.ts";
import { changeEndOfChain, createOwedTasks } from "../matching/jobs.ts";
import { readQueue } from "../matching/queues.store.ts";
import { inParallel, together } from "../parallel.ts";
import { isoTime } from "../protocol/clock.ts";
import { groupBy } from "../protocol/collections.ts";
import type { TaskDescription } from "../protocol/tasks.ts";
import { stillOwed } from "../table/outbox.rules.ts";
import { addressOf, queueId } from "../tasks/address.rules.ts";
import { stillAvoidedBy } from "../tasks/attempts.rules.ts";
import { notFound } from "../tasks/chains.ts";
import { errorOf } from "../tasks/endings.rules.ts";
import type { Payload } from "../tasks/fields.rules.ts";
import { endingUndoneBy, rootOf } from "../tasks/jobs.rules.ts";
import { suspensionOf } from "../tasks/resumes.rules.ts";
import { isIn, originFields, type Task, type TaskRef } from "../tasks/task.rules.ts";
import { type Found, findTask } from "../tasks/task.store.ts";

/** A description counts the workers of a pool up to this size, and takes a larger pool's counts from its roll calls. */
const COUNTED_POOL = 32;

const timeIfSet = (time: number | undefined) => (time === undefined ? undefined : isoTime(time));

function stateFields(task: Task): Partial<TaskDescription> {
  const { status, debounce, run } = task;
  switch (status.state) {
    case "delayed":
      if (waitsForHandlers(task)) return { waitsForHandlers: true };
      return debounce?.after === undefined || run > 0
        ? { nextRunAt: isoTime(status.until), waitsInStep: status.step }
        : { waitsForTask: debounce.after };
    case "parked":
      return { parkedAt: isoTime(status.since), waitsForGroup: status.forGroup, parkedUnder: status.rounded?.requires };
    case "running":
      return { startedAt: isoTime(status.since), worker: status.worker, extendedTo: timeIfSet(status.extendedTo) };
    case "suspended":
      return {
        suspendedOn: status.key,
        suspension: suspensionOf(task),
        waitsInStep: status.step,
        timesOutAt: timeIfSet(status.until),
      };
    case "completed":
      return { finishedAt: isoTime(status.at), continuedAs: status.continuedAs };
    case "failed":
    case "cancelled":
      return { finishedAt: isoTime(status.at) };
  }
}

/** The reasons are worked out afresh from the census, so they are true now and not only at the last review. */
async function diagnosesOf(ctx: Context, tasks: readonly Task[]): Promise<Map<Task, Diagnosis>> {
  const parked = tasks.filter((task) => isIn(task, "parked"));
  const byQueue = await inParallel(groupBy(parked, queueId), async (ofQueue) => {
    const queue = await readQueue(ctx.table, ctx.config, ofQueue[0]);
    const seen = await observe(ctx, queue, ofQueue.map(addressOf), COUNTED_POOL);
    const lanes = groupBy(ofQueue, (task) => caseOf(task, ctx.now()));
    return inParallel(lanes, async (ofLane) => [...(await explainTasks(ctx, ofLane, seen))]);
  });
  return new Map(byQueue.flat(2));
}

/** Without `whole`, payloads that are stored apart from their task are left out. */
export async function describeTasks(ctx: Context, tasks: readonly Task[], { whole = false } = {}) {
  // A continuation or a cleanup that a description names must be there for whoever asks for it next.
  const owedCleanups = tasks.flatMap((task) => stillOwed(task, "startCleanup"));
  await runEffects(ctx, (await together(createOwedTasks(ctx, tasks), startCleanups(ctx, owedCleanups))).flat());
  const diagnoses = await diagnosesOf(ctx, tasks);
  const load = (payload?: Payload) =>
    whole || (payload && "json" in payload) ? ctx.payloads.load(payload) : undefined;
  return inParallel(tasks, async (task): Promise<TaskDescription> => {
    const { id, namespace, queue, activity, attempt, run, options, status } = task;
    const [input, headers, progress, result, children, steps] = await together(
      load(task.input),
      load(task.headers),
      load(task.progress),
      load(status.state === "completed" ? status.result : undefined),
      describeChildren(ctx, task),
      whole ? describeSteps(ctx, task) : {},
    );
    return {
      id,
      namespace,
      queue,
      activity,
      state: status.state,
      root: rootOf(task),
      parent: task.parent,
      childIndex: task.childIndex,
      ...children,
      ...diagnoses.get(task),
      attempt,
      run,
      workerLosses: task.losses,
      options,
      tags: options.tags,
      createdAt: isoTime(task.createdAt),
      retryUntil: timeIfSet(task.retryUntil),
      ...stateFields(task),
      avoids: ["parked", "delayed"].includes(status.state) ? stillAvoidedBy(task, ctx.now()) : undefined,
      skipped: task.skipped,
      ...steps,
      cleanup: task.cleanup && { activity: task.cleanup.activity, queue: task.cleanup.queue, ...task.cleanupTask },
      ended: endingUndoneBy(task),
      streamed: task.stream && true,
      uniqueKey: task.unique?.key,
      debounceKey: task.debounce?.key,
      input,
      headers: headers as TaskDescription["headers"],
      progress,
      result,
      error: errorOf(task) ?? task.lastError,
      attempts: (task.history ?? []).map((entry) => ({
        ...entry,
        startedAt: isoTime(entry.startedAt),
        endedAt: isoTime(entry.endedAt),
      })),
      ...originFields(task),
    };
  });
}

async function latestTask(ctx: Context, first: Found): Promise<Task> {
  const { task, effects } = await changeEndOfChain(ctx, first, () => undefined);
  await runEffects(ctx, effects);
  return task;
}

export async function describeTask(ctx: Context, ref: TaskRef, { follow = false } = {}): Promise<TaskDescription> {
  const found = await findTask(ctx.table, ref);
  const task = follow ? await latestTask(ctx, found) : found.task;
  const [description] = task ? await describeTasks(ctx, [task], { whole: true }) : [];
  if (!description) throw notFound(ref);
  return description;
}
