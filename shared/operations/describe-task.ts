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
import { needsPacked } from "../protocol/offers.ts";
import { toPlain } from "../protocol/packing.ts";
import type { TaskDescription } from "../protocol/tasks.ts";
import { stillOwed } from "../table/outbox.rules.ts";
import { addressOf, queueId } from "../tasks/address.rules.ts";
import { stillAvoidedBy } from "../tasks/attempts.rules.ts";
import { notFound } from "../tasks/chains.ts";
import { errorOf } from "../tasks/endings.rules.ts";
import { mustBePacked, type Payload } from "../tasks/fields.rules.ts";
import { endingUndoneBy, rootOf } from "../tasks/jobs.rules.ts";
import { payloadBytes } from "../tasks/payloads.store.ts";
import { forCaller } from "../tasks/payloads.ts";
import { suspensionOf } from "../tasks/resumes.rules.ts";
import { isIn, originFields, type Task, type TaskRef } from "../tasks/task.rules.ts";
import { type Found, findTask } from "../tasks/task.store.ts";
import { describeRuns } from "./describe-runs.ts";
import { describeUpcoming } from "./upcoming.ts";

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

/** A listing has only the payloads that are stored within their task, and only a `whole` description has large ones. */
type Detail = "listing" | "description" | "whole";

async function describePayloads(ctx: Context, task: Task, detail: Detail) {
  const isUnreadable = (payload?: Payload) => !ctx.isPacked && mustBePacked(payload);
  const isLarge = (payload?: Payload) => payload?.size !== undefined && detail !== "whole";
  const load = async (payload?: Payload) => {
    const isLeftOut =
      isLarge(payload) || isUnreadable(payload) || (detail === "listing" && payload && "ref" in payload);
    return isLeftOut ? undefined : ctx.payloads.load(payload);
  };
  const given = (payload?: Payload) => load(payload).then((wire) => forCaller(ctx, wire));
  const sizeIfLeftOut = (payload?: Payload) =>
    isLarge(payload) || isUnreadable(payload) ? (payload?.size ?? payloadBytes(payload)) : undefined;

  const storedResult = task.status.state === "completed" ? task.status.result : undefined;
  const [input, progress, result, headers] = await together(
    given(task.input),
    given(task.progress),
    given(storedResult),
    load(task.headers).then(toPlain),
  );
  const sizes = { input: sizeIfLeftOut(task.input), result: sizeIfLeftOut(storedResult) };
  const large = (sizes.input ?? sizes.result) === undefined ? undefined : sizes;
  return { input, headers: headers as TaskDescription["headers"], progress, result, large };
}

export async function describeTasks(ctx: Context, tasks: readonly Task[], detail: Detail = "listing") {
  // A continuation or a cleanup that a description names must be there for whoever asks for it next.
  const owedCleanups = tasks.flatMap((task) => stillOwed(task, "startCleanup"));
  await runEffects(ctx, (await together(createOwedTasks(ctx, tasks), startCleanups(ctx, owedCleanups))).flat());
  const diagnoses = await diagnosesOf(ctx, tasks);
  return inParallel(tasks, async (task): Promise<TaskDescription> => {
    const { id, namespace, queue, activity, attempt, run, options, status } = task;
    const [payloads, children, steps, runs] = await together(
      describePayloads(ctx, task, detail),
      describeChildren(ctx, task),
      detail === "listing" ? {} : describeSteps(ctx, task),
      describeRuns(ctx, task, detail === "listing" ? "short" : "whole"),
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
      packedPayloads: needsPacked(addressOf(task)) || undefined,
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
      ...payloads,
      error: errorOf(task) ?? task.lastError,
      ...runs,
      ...originFields(task),
    };
  });
}

async function latestTask(ctx: Context, first: Found): Promise<Task> {
  const { task, effects } = await changeEndOfChain(ctx, first, () => undefined);
  await runEffects(ctx, effects);
  return task;
}

export async function describeTask(
  ctx: Context,
  ref: TaskRef,
  { follow = false, whole = false, upcoming = false } = {},
): Promise<TaskDescription> {
  const found = await findTask(ctx.table, ref);
  const task = follow ? await latestTask(ctx, found) : found.task;
  const [description] = task ? await describeTasks(ctx, [task], whole ? "whole" : "description") : [];
  if (!task || !description) throw notFound(ref);
  return upcoming ? { ...description, ...(await describeUpcoming(ctx, task)) } : description;
}
