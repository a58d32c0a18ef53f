import * as z from "zod";
import type { Random } from "../../shared/protocol/clock.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { duration, fields, name, payload } from "../../shared/protocol/fields.ts";
import { checkFork, continuation, forkFields, mapInputs } from "../../shared/protocol/jobs.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { mapPayloads, type RunOutcome } from "../../shared/protocol/workers.ts";
import type { Handler } from "../activities/activities.ts";
import { isInputRefusal } from "../activities/activity.ts";
import { JOIN_BATCH, type JoiningContext } from "../activities/batch.ts";
import { type Parcel, pack, snapshot, type Upload, uploadsOf } from "../payloads/parcel.ts";
import { type Batching, joinBatch } from "./batches/join.ts";
import { BatchMistake, foreignOutcome } from "./batches/mistakes.ts";
import type { Context, Outcome } from "./context.ts";
import { type StepStore, Steps, Waiting } from "./steps.ts";
import { describeThrown } from "./thrown.ts";

type Makers = Pick<Context, "sleep" | "suspend" | "continueWith" | "fork" | "reject" | "retry">;

/** A context, less its steps and the methods that make outcomes. */
export type Surroundings = Omit<Context, keyof Makers | "step">;

export interface Verdict {
  outcome: RunOutcome;
  /** What the handler threw or gave to `ctx.retry`, as it was. */
  thrown?: unknown;
}

const sleepArguments = fields({ duration: duration() });
const suspendOptions = fields({ key: name.optional(), input: payload, timeout: duration(1).optional() });
const retryOptions = fields({ after: duration().optional(), error: z.unknown().optional() });
const { children: childList, ...forkOptionFields } = forkFields;
const forkArguments = fields({ children: childList });
const forkOptions = fields(forkOptionFields);
const extendArguments = fields({ duration: duration(1) });

/** The milliseconds that `ctx.extend` was given. */
export const readExtension = (duration: unknown): number =>
  validate(extendArguments, { duration }, "ctx.extend").duration;

const outcomes = new WeakSet<object>();

/** Whether a context made this value, as opposed to a result that looks like an outcome. */
export const isOutcome = (value: unknown): value is Outcome => outcomes.has(value as object);

/** To middleware, a handler that has reached a wait gives an outcome, as one that returns `ctx.sleep` does. */
export function outcomeIfWaiting(thrown: unknown): RunOutcome {
  if (!(thrown instanceof Waiting)) throw thrown;
  outcomes.add(thrown.outcome);
  return thrown.outcome;
}

/** Runs a handler, and turns whatever it does into an outcome that can be reported. It never rejects. */
export async function runHandler(
  handler: Handler,
  input: unknown,
  surroundings: Surroundings,
  store: StepStore,
  batching: Batching,
): Promise<Verdict> {
  const steps = new Steps(store, surroundings.signal);
  const handled = verdictOf(handler, input, { ...surroundings, step: steps.api }, batching);
  const verdict = await Promise.race([handled, steps.givenUp]);
  await steps.finish();
  const { ending } = steps;
  if (ending instanceof Waiting) return { outcome: ending.outcome };
  return verdict && !ending ? verdict : { outcome: unusable(ending), thrown: ending };
}

async function verdictOf(
  handler: Handler,
  input: unknown,
  surroundings: Omit<Context, keyof Makers>,
  batching: Batching,
): Promise<Verdict> {
  const made = new Map<unknown, { method: string; outcome: RunOutcome }>();
  const maker =
    <Method extends keyof Makers>(method: Method, build: (...args: Parameters<Makers[Method]>) => RunOutcome) =>
    (...args: Parameters<Makers[Method]>) => {
      const outcome = usable(() => build(...args));
      made.set(outcome, { method, outcome });
      outcomes.add(outcome);
      return outcome as ReturnType<Makers[Method]>;
    };
  const retryErrors = new Map<RunOutcome, unknown>();
  const copy = (value: unknown) => snapshot(value, "input");
  const ctx: JoiningContext = {
    ...surroundings,
    sleep: maker("sleep", (duration, newInput) => ({
      type: "slept",
      ...validate(sleepArguments, { duration }, "ctx.sleep"),
      input: copy(newInput),
    })),
    suspend: maker("suspend", (written = {}) => {
      const options = validate(suspendOptions, written, "ctx.suspend");
      return { type: "suspended", ...options, input: copy(options.input) };
    }),
    continueWith: maker("continueWith", (written) => {
      const request = validate(continuation, written, "ctx.continueWith");
      return { type: "continued", request: { ...request, input: copy(request.input) } };
    }),
    fork: maker("fork", (children, options = {}) => {
      const request = {
        ...validate(forkArguments, { children }, "ctx.fork"),
        ...validate(forkOptions, options, "ctx.fork options"),
      };
      const copies = new Map<Uint8Array, Uint8Array>();
      return { type: "forked", ...mapInputs(request, (input, place) => snapshot(input, place, copies)) };
    }),
    retry: maker("retry", (written = {}) => {
      const { after, error = "The handler asked for a retry." } = validate(retryOptions, written, "ctx.retry");
      const outcome: RunOutcome = { type: "retried", after, ...describeThrown(error) };
      retryErrors.set(outcome, error);
      return outcome;
    }),
    reject: maker("reject", (message) => ({ type: "rejected", message: describeThrown(message).message })),
    async [JOIN_BATCH](definition, task) {
      const result = await joinBatch(batching, definition, task, made);
      if (isOutcome(result) && !made.has(result)) throw foreignOutcome(task.ctx.activity);
      return result;
    },
  };

  let returned: unknown;
  try {
    returned = await handler(input, ctx);
  } catch (thrown) {
    const misplaced = made.get(thrown);
    if (misplaced) return notReturned(misplaced.method);
    if (isInputRefusal(thrown))
      return { outcome: { type: "unusable", code: "INVALID_INPUT", message: thrown.message }, thrown };
    if (thrown instanceof BatchMistake)
      return { outcome: { type: "unusable", code: thrown.code, message: thrown.message }, thrown };
    return threw(thrown);
  }
  const chosen = made.get(returned);
  if (chosen) return { outcome: chosen.outcome, thrown: retryErrors.get(chosen.outcome) };
  const [forgotten] = made.values();
  if (forgotten) return notReturned(forgotten.method);
  return { outcome: usable(() => ({ type: "completed", result: snapshot(returned, "result") })) };
}

/** An outcome as it is reported, and what must be uploaded first. One that is too large is `unusable`. */
export function packOutcome(chosen: RunOutcome, random: Random): { outcome: RunOutcome; uploads: Upload[] } {
  const parcels: Parcel[] = [];
  const outcome = usable(() => {
    const packed = mapPayloads(chosen, (payload, place) => {
      const parcel = pack(payload, place, random);
      parcels.push(parcel);
      return parcel.wire;
    });
    if (packed.type === "forked") checkFork(packed);
    return packed;
  });
  return { outcome, uploads: outcome.type === "unusable" ? [] : uploadsOf(parcels) };
}

export function threw(thrown: unknown): Verdict {
  return { outcome: { type: "threw", ...describeThrown(thrown) }, thrown };
}

function notReturned(method: string): Verdict {
  const message = `The handler called ctx.${method}() but did not return its outcome. Write "return ctx.${method}(...)".`;
  return { outcome: { type: "unusable", code: "ACTIVITY_FAILED", message } };
}

/** Another attempt would make the same mistake, so a bad outcome fails the task at once. */
function usable(build: () => RunOutcome): RunOutcome {
  try {
    return build();
  } catch (error) {
    return unusable(error);
  }
}

export function unusable(error: unknown): RunOutcome {
  const code = (["PAYLOAD_TOO_LARGE", "PAYLOAD_LOST"] as const).find(
    (own) => error instanceof TaskberthError && error.code === own,
  );
  return { type: "unusable", code: code ?? "INVALID_REQUEST", message: describeThrown(error).message };
}
