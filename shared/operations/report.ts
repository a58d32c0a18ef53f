import type { Context } from "../context.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { type Effect, findWorkFor, reviewQueuesOf } from "../effects/effect.ts";
import { forkIdOf, waitForChildren } from "../features/forks/members.rules.ts";
import { prepareFork } from "../features/forks/parent.ts";
import { doubtLatest, renewAndTally } from "../features/history/counting.ts";
import { type EndedRun, judgeRuns } from "../features/quarantine/judge.ts";
import { verdictsFor } from "../features/quarantine/trials.ts";
import type { Verdict } from "../features/quarantine/verdicts.rules.ts";
import { excused } from "../features/quarantine/verdicts.rules.ts";
import { freeUnits } from "../features/requirements/units.rules.ts";
import { countInTime } from "../matching/budget.ts";
import { freeingQueuePermits } from "../matching/queue-permits.ts";
import type { QueueView } from "../matching/queues.store.ts";
import { changeTasks } from "../matching/transitions.ts";
import { inParallel, isolatingFailures, together } from "../parallel.ts";
import { TaskberthError } from "../protocol/errors.ts";
import { checkFork, continuationsOf } from "../protocol/jobs.ts";
import { received } from "../protocol/packing.ts";
import { validate } from "../protocol/validate.ts";
import { mapPayloads, type Report, type ReportAnswer, type RunOutcome, runOutcome } from "../protocol/workers.ts";
import type { RuleContext } from "../tasks/endings.rules.ts";
import { inline, type Payload } from "../tasks/fields.rules.ts";
import { applyOutcome, carriedBy, isFailure, refusalOf } from "../tasks/outcomes.rules.ts";
import { requireUploads } from "../tasks/payloads.ts";
import type { Draft, TaskIn } from "../tasks/task.rules.ts";
import { isHeldBy, isIn } from "../tasks/task.rules.ts";
import { findTasks } from "../tasks/task.store.ts";
import { wasCordoned } from "../workers/cordons.store.ts";
import { profileOf } from "../workers/profiles.ts";
import type { Profile, Worker } from "../workers/worker.rules.ts";
import { reconcile, takeBack } from "./reconcile.ts";
import { holdFor, readQueuesOf } from "./register.ts";
import { describeQuarantines } from "./workers.ts";

type Entry = Report["outcomes"][number];

/** What became of a report's outcomes. */
interface Recorded {
  stored: Entry[];
  /** Their tokens were stale, or another worker's. */
  refused: Entry[];
  /** They could not be stored this time, and the worker will send them again. */
  again: Entry[];
  /** The runs that this report has ended. */
  ended: EndedRun[];
  effects: Effect[];
}

const OWN_CODES = ["PAYLOAD_TOO_LARGE", "PAYLOAD_LOST"] as const;

/** An outcome that breaks a rule fails its task once, with the cause. */
async function readOutcome(ctx: Context, namespace: string, sent: unknown): Promise<Omit<Prepared, "verdicts">> {
  try {
    const outcome = mapPayloads(validate(runOutcome, sent, "outcome"), (value, place) => received(value, place, ctx));
    if (outcome.type === "forked") checkFork(outcome);
    const carried = carriedBy(outcome);
    const inputs = outcome.type === "forked" ? continuationsOf(outcome).map(({ input }) => input) : [carried];
    await requireUploads(ctx, namespace, inputs);
    return { outcome, carried: inline(carried) };
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    const code = OWN_CODES.find((own) => own === error.code) ?? "INVALID_REQUEST";
    return { outcome: { type: "unusable", code, message: error.message } };
  }
}

interface Prepared {
  outcome: RunOutcome;
  carried?: Payload;
  verdicts: Verdict[];
}

/** Reads an outcome, and stores what must exist before it is written. */
async function prepareOutcome(ctx: Context, entry: Entry, task: TaskIn<"running">): Promise<Prepared> {
  const read = await readOutcome(ctx, task.namespace, entry.outcome);
  if (read.outcome.type === "forked" && !refusalOf(task, read.outcome)) await prepareFork(ctx, task, read.outcome);
  const verdicts = await verdictsFor(ctx, isFailure(read.outcome) ? [task] : []);
  return { ...read, verdicts: verdicts.get(task) ?? [] };
}

function afterOutcome(task: TaskIn<"running">, { outcome, carried, verdicts }: Prepared, rules: RuleContext): Draft {
  const next = applyOutcome(excused(task, verdicts), outcome, carried, rules);
  const hasForked = outcome.type === "forked" && next.status.state === "suspended";
  return hasForked ? waitForChildren(next, forkIdOf(task), outcome.children.length, rules) : next;
}

async function recordBatch(ctx: Context, worker: Profile, entries: readonly Entry[]): Promise<Recorded> {
  const { id, namespace } = worker;
  const refs = entries.map(({ taskId }) => ({ namespace, id: taskId }));
  const founds = await findTasks(ctx.table, refs);
  const count = countInTime(
    ctx,
    founds.map(({ task }) => task?.queue ?? ""),
  );
  const tried = entries.slice(0, count);
  const outcomes = await inParallel(tried, async (entry, index) => {
    const task = founds[index]?.task;
    return isHeldBy(task, id, entry.token) ? prepareOutcome(ctx, entry, task) : undefined;
  });
  const { results, effects } = await changeTasks(ctx, founds.slice(0, count), ({ task }, index) => {
    const { token, stillRunning } = tried[index] as Entry;
    const read = outcomes[index];
    if (!read || !isHeldBy(task, id, token)) return undefined;
    return { ...afterOutcome(task, read, ctx.forRules()), handlerHasEnded: !stillRunning };
  });
  const isStored = ({ token }: Entry, index: number) =>
    results[index]?.changed || results[index]?.found.task?.receipt === token;
  const refused = tried.filter((entry, index) => !isStored(entry, index));
  // An outcome that is sent again may have been stored by a function that died before it had seen to what follows.
  const repeats = results.filter(({ changed }, index) => !changed && isStored(tried[index] as Entry, index));
  const reminders = repeats.flatMap(({ found }) => ctx.features.afterRun(found));
  const repeatedOn = repeats.flatMap(({ found }) => found.task?.queue ?? []);
  doubtLatest(ctx, worker, repeatedOn);
  const ended = results.flatMap(({ before, found }, index) => {
    const outcome = outcomes[index]?.outcome;
    return isIn(before, "running") && outcome && found.task ? [{ task: before, outcome, after: found.task }] : [];
  });
  const allEffects = [...effects, ...reminders];
  return { stored: tried.filter(isStored), refused, again: entries.slice(count), ended, effects: allEffects };
}

/** One task that cannot be written must not hold up its neighbours, nor the lease. */
async function recordOutcomes(ctx: Context, worker: Profile, entries: readonly Entry[]): Promise<Recorded> {
  const parts = await isolatingFailures(entries, (some) => recordBatch(ctx, worker, some));
  const results = parts.map((part): Recorded => {
    if (part.ok) return part.result;
    ctx.fault("Could not record an outcome; its worker will send it again", part.error);
    return { stored: [], refused: [], again: [...part.items], ended: [], effects: [] };
  });
  return {
    stored: results.flatMap(({ stored }) => stored),
    refused: results.flatMap(({ refused }) => refused),
    again: results.flatMap(({ again }) => again),
    ended: results.flatMap(({ ended }) => ended),
    effects: results.flatMap(({ effects }) => effects),
  };
}

const tokensOf = (entries: readonly Entry[]) => entries.map(({ token }) => token);

/** A handler that ignores its signal keeps its slot until the worker says that it has ended. */
const tokensToFree = (entries: readonly Entry[]) => [
  ...new Set(tokensOf(entries.filter(({ stillRunning }) => !stillRunning))),
];

async function expired(
  ctx: Context,
  id: string,
  { refused, again }: Pick<Recorded, "refused" | "again">,
): Promise<ReportAnswer> {
  const cordoned = await wasCordoned(ctx.table, id);
  const tokens = { refused: tokensOf(refused), again: tokensOf(again) };
  return { status: "expired", now: ctx.now(), leaseMs: ctx.config.workerLease, cordoned, abort: [], ...tokens };
}

/**
 * Has a worker that has room look for work. With a backlog in sight it goes straight there. Otherwise it lists its
 * vacancy first and looks afterwards, so that either it sees a task that parks meanwhile, or that task's parker sees it.
 */
function lookForWork(worker: Worker, views: readonly QueueView[], backlogInSight: boolean, gotRoom: boolean): Effect[] {
  if (backlogInSight) return [findWorkFor(worker, { view: views[0] })];
  const look = findWorkFor(worker, { listed: true });
  if (gotRoom) return [{ type: "listVacancies", workers: [worker] }, look];
  // A plain heartbeat has changed nothing, and looks only in case a wake-up was lost. With every unit taken, that would
  // mostly cost a pass for nothing, so it is left to the addresses' checks.
  const hasNoUnit = worker.resources && Object.values(freeUnits(worker) ?? {}).every((count) => count === 0);
  return hasNoUnit ? [] : [look];
}

/** Records outcomes, renews the lease, frees slots, and then looks for more work. */
export async function report(
  ctx: Context,
  { worker: id, outcomes, released, heartbeat }: Report,
): Promise<ReportAnswer> {
  const leaseMs = ctx.config.workerLease;
  const profile = await profileOf(ctx, id);
  if (!profile) return expired(ctx, id, { refused: outcomes, again: [] });
  const [recorded, views] = await together(
    recordOutcomes(ctx, profile, outcomes),
    outcomes.length > 0 ? readQueuesOf(ctx, profile) : [],
  );

  const free = tokensToFree(recorded.stored);
  const heldUntil = await holdFor(ctx, profile, views);
  const news = { endedOn: recorded.ended.map(({ task }) => task.queue), surplus: heartbeat?.surplus };
  const before = await renewAndTally(ctx, profile, { leaseUntil: ctx.now() + leaseMs, heldUntil, free, ...news });
  if (!before) {
    await runEffects(ctx, recorded.effects);
    return expired(ctx, id, recorded);
  }

  // Nothing has shown that these slots' tasks are done with them, so each is looked at before it is freed.
  const doubtful = new Set([...tokensToFree(recorded.refused), ...released]);
  const kept = before.slots.filter(({ token }) => !free.includes(token));
  const takenBack = await takeBack(
    ctx,
    before,
    kept.filter(({ token }) => doubtful.has(token)),
  );
  const judged = await judgeRuns(ctx, before, recorded.ended);
  const worker = { ...before, conduct: judged.worker.conduct, slots: kept.filter(({ token }) => !doubtful.has(token)) };
  const reconciled = heartbeat && (await reconcile(ctx, worker, heartbeat, tokensOf(recorded.again)));

  const wasSilent = before.leaseUntil <= ctx.now();
  const hasRoom = worker.slots.length - (reconciled?.freed ?? 0) < worker.concurrency;
  const wantsWork = hasRoom && worker.state === "open" && !worker.cordoned && !heartbeat?.stopping;
  const gotRoom = outcomes.length + released.length > 0 || wasSilent || reconciled?.gotRoom === true;
  // A throttled table is spared the searches of heartbeats, which would take the writes that outcomes need.
  const isSpared = outcomes.length + released.length === 0 && ctx.table.requests.wasThrottled;
  const now = ctx.now();
  await runEffects(ctx, [
    ...recorded.effects,
    ...takenBack.effects,
    ...freeingQueuePermits(ctx, profile, [...free, ...doubtful]),
    ...judged.effects,
    ...(reconciled?.effects ?? []),
    ...(wantsWork && !isSpared ? lookForWork(worker, views, heldUntil !== undefined, gotRoom) : []),
    ...(wasSilent && !isSpared ? reviewQueuesOf(worker) : []),
  ]);
  const tokens = { refused: tokensOf(recorded.refused), again: tokensOf(recorded.again) };
  const standing = { cordoned: worker.cordoned, quarantined: describeQuarantines(worker) };
  return { status: "registered", now, leaseMs, ...standing, abort: reconciled?.abort ?? [], ...tokens };
}
