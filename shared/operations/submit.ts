import type { Context } from "../context.ts";
import { cleanupAddress, undeclaredRefusal } from "../diagnosis/declarations.ts";
import { runEffects } from "../effects/dispatcher.ts";
import { type Effect, effectsOf, type WithEffects } from "../effects/effect.ts";
import { type Call, taskOfCall } from "../features/calls/calls.ts";
import { answersByKey, claimOf, differenceFrom, hasHeard } from "../features/claims/claims.rules.ts";
import { findHearer, submitWithKey } from "../features/claims/claims.ts";
import { countInTime } from "../matching/budget.ts";
import {
  type Creation,
  createMissing,
  existingTask,
  firstDraft,
  type Lookup,
  lookUp,
  newTask,
} from "../matching/create.ts";
import type { Snapshots } from "../matching/transitions.ts";
import { NOT_ACCEPTING } from "../matching/waiting.rules.ts";
import { announceRefusal } from "../matching/waits.ts";
import { UploadGone } from "../objects/objects.store.ts";
import { inParallel, PARALLEL_CALLS, together } from "../parallel.ts";
import { isoTime } from "../protocol/clock.ts";
import { groupBy, present } from "../protocol/collections.ts";
import { formatDuration } from "../protocol/duration.ts";
import { type ErrorData, reviveError, TaskberthError } from "../protocol/errors.ts";
import { randomId } from "../protocol/ids.ts";
import { canonicalJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { received, type Sending } from "../protocol/packing.ts";
import { type Submission, type SubmitAnswer, submission } from "../protocol/tasks.ts";
import { quote } from "../protocol/text.ts";
import { validate } from "../protocol/validate.ts";
import { addressId, addressOf } from "../tasks/address.rules.ts";
import { isDraining } from "../tasks/drain.store.ts";
import { errorData } from "../tasks/endings.rules.ts";
import type { NewTask } from "../tasks/fields.rules.ts";
import { firstPayloads } from "../tasks/payloads.rules.ts";
import { requireUploads } from "../tasks/payloads.ts";
import type { Draft, Task } from "../tasks/task.rules.ts";
import { unlessOverloaded } from "./overload.ts";

const NOT_REACHED: ErrorData = {
  ...errorData("UNAVAILABLE", "The control plane is slow, and did not get to this task in time. Submit it again."),
  retryable: true,
};

/** Checks what a schema cannot, and throws the refusal. `id` is used where the submission has none. */
export function toTask(ctx: Context, namespace: string, parsed: Submission, sending: Sending, id?: string): NewTask {
  const { queue, activity, input, headers, id: ownId, namespace: ownNamespace, delay, runAt, ...rest } = parsed;
  const { unique, debounce, cleanup, ...options } = rest;
  const now = ctx.now();
  if (runAt !== undefined && runAt - now > LIMITS.longestWaitMs) {
    const rule = `must be at most ${formatDuration(LIMITS.longestWaitMs)} ahead`;
    throw new TaskberthError("INVALID_REQUEST", `Invalid task: runAt ${rule}; got ${quote(isoTime(runAt))}.`, {
      details: { field: "runAt" },
    });
  }
  const identity = { namespace: ownNamespace ?? namespace, id: ownId ?? id ?? randomId(ctx.random) };
  return newTask({
    ...identity,
    queue,
    activity,
    input: received(input, "input", sending),
    headers,
    unique,
    debounce,
    options: {
      ...options,
      cleanup: cleanup && { ...cleanup, input: received(cleanup.input, ["cleanup", "input"], sending) },
    },
    runAt: delay ? now + delay : runAt,
  });
}

function wasDeleted({ id, erasedUntil = 0 }: Task): ErrorData {
  const message = `Task ${quote(id)} was deleted, and its id cannot be used until ${isoTime(erasedUntil)}. Use a new id for new work.`;
  return errorData("ID_CONFLICT", message, { id, deleted: true });
}

function answerFor(wanted: NewTask, { task, created }: Creation): SubmitAnswer {
  if (task.erasedUntil) return { ok: false, error: wasDeleted(task) };
  if (task.digest === wanted.digest || answersByKey(task, wanted)) return { ok: true, id: task.id, created };
  const field = differenceFrom(task, wanted) ?? "input";
  const message = `Task ${quote(task.id)} already exists with a different ${field}. Use a new id for new work.`;
  return { ok: false, error: errorData("ID_CONFLICT", message, { id: task.id, field }) };
}

/** A drain refuses all but the repeats of submits that were accepted before it. */
async function answerDuringDrain(ctx: Context, lookup: Lookup): Promise<SubmitAnswer> {
  const own = existingTask(lookup, ctx.now());
  if (own?.erasedUntil) return { ok: false, error: wasDeleted(own) };
  const isOwn = own?.digest === lookup.wanted.digest || hasHeard(own, lookup.wanted);
  const task = isOwn ? own : await findHearer(ctx, lookup.wanted);
  return task ? { ok: true, id: task.id, created: false } : { ok: false, error: NOT_ACCEPTING };
}

/** A submit that is no repeat, with its task as its queue's defaults make it. */
type Fresh = Lookup & { draft: Draft };

const addressIdOf = ({ draft }: Fresh) => addressId(addressOf(draft));

/** The refusals of new tasks whose queues, or whose cleanups' queues, are not declared, with the events that say so. */
async function refuseUndeclared(ctx: Context, lookups: readonly Fresh[]) {
  const needs = lookups.flatMap(({ wanted, draft }) =>
    [cleanupAddress(draft), addressOf(draft)].filter(present).map((address) => ({ wanted, address })),
  );
  const addresses = groupBy(needs, ({ address }) => addressId(address));
  const results = await inParallel(addresses, async (group) => {
    const { address } = group[0];
    const refusal = await undeclaredRefusal(ctx, address);
    if (!refusal) return { refusals: [], effects: [] };
    const refusals = group.map(({ wanted }) => [wanted, refusal.error] as const);
    return { refusals, effects: await announceRefusal(ctx, address, refusal.diagnosis) };
  });
  return { refusals: new Map(results.flatMap(({ refusals }) => refusals)), effects: effectsOf(results) };
}

/** The refusals of new tasks that refer to objects which are not there. */
async function refuseLostUploads(ctx: Context, lookups: readonly Fresh[]): Promise<(readonly [NewTask, ErrorData])[]> {
  const refusals = await inParallel(lookups, async ({ wanted }) => {
    const objects = firstPayloads(wanted).filter(({ form }) => form === "object");
    try {
      await requireUploads(ctx, wanted.namespace, await inParallel(objects, (one) => ctx.payloads.load(one)));
      return [];
    } catch (error) {
      if (!(error instanceof UploadGone)) throw error;
      return [[wanted, error.toJSON()] as const];
    }
  });
  return refusals.flat();
}

/** Whether a submit is answered by the task that already has its id. A debounced one must also have given it its input. */
function isRepeat(lookup: Lookup, now: number): boolean {
  const task = existingTask(lookup, now);
  if (!task) return false;
  const { wanted } = lookup;
  const sharesKey = wanted.debounce !== undefined && task.debounce?.key === wanted.debounce.key;
  return !sharesKey || task.digest === wanted.digest || hasHeard(task, wanted);
}

/** Names the ordered group that a submit is for, if it is for one. */
function orderedGroupOf({ draft: { namespace, options } }: Fresh): string | undefined {
  return options.group?.ordered ? JSON.stringify([namespace, options.group.key]) : undefined;
}

/** Splits submits into those that can be stored together, and the series that must be taken in order because of keys. */
function seriesOf(lookups: readonly Fresh[]) {
  const groupsWithKeys = new Set(lookups.filter(({ wanted }) => claimOf(wanted)).map(orderedGroupOf));
  const entries = lookups.map((lookup) => {
    const group = orderedGroupOf(lookup);
    const key = claimOf(lookup.wanted);
    return { lookup, series: group !== undefined && groupsWithKeys.has(group) ? group : key && canonicalJson(key) };
  });
  const lookupsOf = (some: typeof entries) => some.map(({ lookup }) => lookup);
  const inSeries = entries.filter(({ series }) => series !== undefined);
  return {
    plain: lookupsOf(entries.filter(({ series }) => series === undefined)),
    series: groupBy(inSeries, ({ series }) => series ?? "").map(lookupsOf),
  };
}

async function createOne(ctx: Context, lookup: Lookup): Promise<WithEffects<{ creation: Creation }>> {
  const key = claimOf(lookup.wanted);
  if (key) return submitWithKey(ctx, lookup.wanted, key);
  const { creations, effects } = await createMissing(ctx, [lookup]);
  return { creation: creations[0] as Creation, effects };
}

/** Takes the submits of each series one after another, while there is time. */
async function acceptInSeries(ctx: Context, allSeries: readonly Lookup[][]) {
  const answers = new Map<NewTask, SubmitAnswer>();
  const effects: Effect[] = [];
  await inParallel(allSeries, async (series, seriesIndex) => {
    for (const [index, lookup] of series.entries()) {
      if ((index > 0 || seriesIndex >= PARALLEL_CALLS) && !ctx.hasTime()) return;
      try {
        const submitted = await createOne(ctx, lookup);
        effects.push(...submitted.effects);
        answers.set(lookup.wanted, answerFor(lookup.wanted, submitted.creation));
      } catch (error) {
        if (!(error instanceof TaskberthError) || error.retryable) throw error;
        answers.set(lookup.wanted, { ok: false, error: error.toJSON() });
      }
    }
  });
  return { answers, effects };
}

async function acceptTogether(ctx: Context, lookups: readonly Lookup[], snapshots?: Snapshots) {
  const { creations, effects } = await createMissing(ctx, lookups, snapshots);
  const answers = lookups.map(
    ({ wanted }, index) => [wanted, answerFor(wanted, creations[index] as Creation)] as const,
  );
  return { answers: new Map(answers), effects };
}

/** Accepts or refuses callers' new work, with an answer for each. It takes as many, from the first, as it has time for. */
export async function accept(ctx: Context, tasks: readonly NewTask[]): Promise<SubmitAnswer[]> {
  const [draining, { lookups, snapshots }] = await together(isDraining(ctx.table), lookUp(ctx, tasks));
  if (draining) return inParallel(lookups, (lookup) => answerDuringDrain(ctx, lookup));

  const now = ctx.now();
  const fresh = lookups.flatMap((lookup) =>
    isRepeat(lookup, now) ? [] : [{ ...lookup, draft: firstDraft(ctx, lookup.wanted) }],
  );
  const inTime = fresh.slice(0, countInTime(ctx, fresh.map(addressIdOf)));
  const undeclared = await refuseUndeclared(ctx, inTime);
  const refusals = new Map([...(await refuseLostUploads(ctx, inTime)), ...undeclared.refusals]);
  const welcome = inTime.filter(({ wanted }) => !refusals.has(wanted));
  const split = seriesOf(welcome);
  const [plain, keyed] = await together(
    acceptTogether(ctx, split.plain, snapshots),
    acceptInSeries(ctx, split.series),
  ).catch((error: unknown) => {
    // An upload that has gone just now must not fail its neighbours. The next try refuses its task alone.
    throw error instanceof UploadGone ? new Error(error.message) : error;
  });
  await runEffects(ctx, effectsOf([plain, keyed, undeclared]));

  return lookups.map((lookup) => {
    const { wanted } = lookup;
    const answer = plain.answers.get(wanted) ?? keyed.answers.get(wanted);
    if (answer) return answer;
    const task = isRepeat(lookup, now) ? existingTask(lookup, now) : undefined;
    if (task) return answerFor(wanted, { task, created: false });
    return { ok: false, error: refusals.get(wanted) ?? NOT_REACHED };
  });
}

function checkEntry(ctx: Context, namespace: string, entry: unknown): NewTask | TaskberthError {
  if (entry instanceof TaskberthError) return entry;
  try {
    return toTask(ctx, namespace, validate(submission, entry, "task"), ctx);
  } catch (error) {
    if (error instanceof TaskberthError) return error;
    throw error;
  }
}

/** Answers for each entry apart, so that a bad one is refused alone. An entry that is an error has been refused already. */
export async function submit(ctx: Context, namespace: string, entries: readonly unknown[]): Promise<SubmitAnswer[]> {
  const checked = entries.map((entry) => checkEntry(ctx, namespace, entry));
  const valid = checked.filter((entry): entry is NewTask => !(entry instanceof TaskberthError));
  const accepted = await unlessOverloaded(ctx, valid, accept);
  const answers = new Map(valid.map((task, index) => [task, accepted[index]]));
  return checked.map((entry) =>
    entry instanceof TaskberthError ? { ok: false, error: entry.toJSON() } : (answers.get(entry) as SubmitAnswer),
  );
}

/** Starts the task behind a `call` or `query`. */
export async function startCall(ctx: Context, namespace: string, call: Call): Promise<{ id: string }> {
  const task = taskOfCall(ctx, namespace, call);
  const [answer] = await unlessOverloaded(ctx, [task], accept);
  if (answer && !answer.ok) throw reviveError(answer.error);
  return { id: task.id };
}
