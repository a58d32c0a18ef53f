import type * as z from "zod";
import { together } from "../../parallel.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import { encodePayload } from "../../protocol/json.ts";
import { validate } from "../../protocol/validate.ts";
import {
  type progressReport,
  type Report,
  type ReportAnswer,
  type RunOutcome,
  runOutcome,
} from "../../protocol/workers.ts";
import { applyOutcome, carriedBy } from "../../rules/outcomes.ts";
import { type Payload, runsUnder } from "../../rules/task.ts";
import type { Profile } from "../../rules/worker.ts";
import { findTask, findTasks } from "../../store/tasks.ts";
import { readWorker, renewLease } from "../../store/workers.ts";
import type { Context } from "../context.ts";
import { seekWork } from "../matching/match.ts";
import { savePayload } from "../payloads.ts";
import { reviewQueuesOf } from "../queues/review.ts";
import { changeTask, changeTasks } from "../tasks/transitions.ts";
import { reconcile, takeBack } from "./reconcile.ts";
import { holdFor, readQueuesOf } from "./registration.ts";

type Entry = Report["outcomes"][number];
type Verdict = "recorded" | "refused" | "again";

const MOST_PROFILES = 2000;

async function profileOf(ctx: Context, id: string): Promise<Profile | undefined> {
  const { profiles } = ctx.memory;
  if (profiles.size >= MOST_PROFILES) profiles.clear();
  const profile = profiles.get(id) ?? (await readWorker(ctx.table, id));
  if (profile) profiles.set(id, profile);
  return profile;
}

/** An outcome that breaks a rule fails its task once, with the cause. */
function readOutcome(sent: unknown): { outcome: RunOutcome; json?: string } {
  try {
    const outcome = validate(runOutcome, sent, "outcome");
    const { value, field } = carriedBy(outcome);
    return { outcome, json: encodePayload(value, field) };
  } catch (error) {
    if (!(error instanceof TaskberthError)) throw error;
    const code = error.code === "PAYLOAD_TOO_LARGE" ? "PAYLOAD_TOO_LARGE" : "INVALID_REQUEST";
    return { outcome: { type: "unusable", code, message: error.message } };
  }
}

async function record(ctx: Context, namespace: string, entries: readonly Entry[]): Promise<Verdict[]> {
  const founds = await findTasks(
    ctx.table,
    entries.map(({ taskId }) => ({ namespace, id: taskId })),
  );
  const carried = new Map<number, Payload | undefined>();
  const results = await changeTasks(ctx, founds, async ({ task }, index) => {
    const entry = entries[index] as Entry;
    if (!runsUnder(task, entry.token)) return undefined;
    const { outcome, json } = readOutcome(entry.outcome);
    if (!carried.has(index)) carried.set(index, await savePayload(ctx, task, json));
    return applyOutcome(task, outcome, carried.get(index), ctx.terms());
  });
  return results.map(({ found, changed }, index) =>
    changed || found.task?.receipt === entries[index]?.token ? "recorded" : "refused",
  );
}

/** One task that cannot be written must not hold up its neighbours, nor the lease. */
async function recordEach(ctx: Context, namespace: string, entries: readonly Entry[]): Promise<Verdict[]> {
  try {
    return await record(ctx, namespace, entries);
  } catch (error) {
    if (entries.length === 1 || !ctx.hasTime()) {
      ctx.fault("Could not record an outcome; its worker will send it again", error);
      return entries.map(() => "again");
    }
    if (!(error instanceof TaskberthError)) throw error;
    const middle = entries.length >> 1;
    const halves = [entries.slice(0, middle), entries.slice(middle)];
    return (await together(...halves.map((half) => recordEach(ctx, namespace, half)))).flat();
  }
}

/** Records outcomes, renews the lease, frees slots, and then looks for more work. */
export async function report(
  ctx: Context,
  { worker: id, outcomes, released, heartbeat }: Report,
): Promise<ReportAnswer> {
  const leaseMs = ctx.config.workerLease;
  const profile = await profileOf(ctx, id);
  const [verdicts, views] =
    profile && outcomes.length > 0
      ? await together(recordEach(ctx, profile.namespace, outcomes), readQueuesOf(ctx, profile))
      : [outcomes.map((): Verdict => "refused"), []];
  const tokensThat = (verdict: Verdict, freeing = false) =>
    outcomes
      .filter(({ stillRunning }, index) => verdicts[index] === verdict && !(freeing && stillRunning))
      .map(({ token }) => token);
  const answer = { leaseMs, refused: tokensThat("refused"), again: tokensThat("again") };

  const free = new Set(tokensThat("recorded", true));
  const renewal = {
    leaseUntil: ctx.now() + leaseMs,
    heldUntil: profile && holdFor(ctx, profile, views),
    free: [...free],
  };
  const before = profile && (await renewLease(ctx.table, id, renewal));
  if (!before) return { ...answer, status: "expired", now: ctx.now(), cordoned: false, abort: [] };

  // Nothing has shown that these slots' tasks are done with them, so each is looked at before it is freed.
  const doubtful = new Set([...tokensThat("refused", true), ...released]);
  const kept = before.slots.filter(({ token }) => !free.has(token));
  await takeBack(
    ctx,
    before,
    kept.filter(({ token }) => doubtful.has(token)),
  );
  const worker = { ...before, slots: kept.filter(({ token }) => !doubtful.has(token)) };
  const { abort = [], freed = 0 } = heartbeat ? await reconcile(ctx, worker, heartbeat, answer.again) : {};

  const hasRoom = worker.slots.length - freed < worker.concurrency;
  const wantsWork = worker.state === "open" && !worker.cordoned && !heartbeat?.stopping;
  if (hasRoom && wantsWork) seekWork(ctx, [worker], { known: views[0] });
  if (before.leaseUntil <= ctx.now()) reviewQueuesOf(ctx, worker);
  return { ...answer, status: "registered", now: ctx.now(), cordoned: worker.cordoned, abort };
}

export async function storeProgress(ctx: Context, namespace: string, args: z.output<typeof progressReport>) {
  const json = encodePayload(args.details, "progress");
  const found = await findTask(ctx.table, { namespace, id: args.taskId });
  const { changed } = await changeTask(ctx, found, async ({ task }) => {
    if (!runsUnder(task, args.token)) return undefined;
    // Stored afresh for each try: a newer report may have replaced, and removed, what an earlier try stored.
    const progress = await savePayload(ctx, task, json);
    return { ...task, progress: progress ?? task.progress, status: { ...task.status, progressAt: ctx.now() } };
  });
  return { stored: changed };
}
