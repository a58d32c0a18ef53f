import { inspect, types } from "node:util";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { duration, fields, name, payload } from "../../shared/protocol/fields.ts";
import { trim } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { continuation, type RunOutcome } from "../../shared/protocol/workers.ts";
import type { Handler } from "../activities.ts";
import { snapshot } from "../payload.ts";
import type { Context } from "./context.ts";

type Makers = Pick<Context, "sleep" | "suspend" | "continueWith" | "reject">;

/** A context, less the methods that make outcomes. */
export type Surroundings = Omit<Context, keyof Makers>;

export interface Verdict {
  outcome: RunOutcome;
  /** What the handler threw, as it was. */
  thrown?: unknown;
}

const MESSAGE_LENGTH = 2000;
const STACK_LENGTH = 4000;
const CAUSES_KEPT = 3;

const sleepArguments = fields({ duration: duration() });
const suspendOptions = fields({ key: name.optional(), input: payload, timeout: duration(1).optional() });

/** Runs a handler, and turns whatever it does into an outcome that can be reported. It never rejects. */
export async function runHandler(handler: Handler, input: unknown, surroundings: Surroundings): Promise<Verdict> {
  const made = new Map<unknown, { method: string; outcome: RunOutcome }>();
  const maker =
    <Method extends keyof Makers>(method: Method, build: (...args: Parameters<Makers[Method]>) => RunOutcome) =>
    (...args: Parameters<Makers[Method]>) => {
      const outcome = usable(() => build(...args));
      made.set(outcome, { method, outcome });
      return outcome as ReturnType<Makers[Method]>;
    };
  const copy = (value: unknown) => snapshot(value, "input").value;
  const ctx: Context = {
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
    reject: maker("reject", (message) => ({ type: "rejected", message: describeThrown(message).message })),
  };

  let returned: unknown;
  try {
    returned = await handler(input, ctx);
  } catch (thrown) {
    const misplaced = made.get(thrown);
    return misplaced
      ? notReturned(misplaced.method)
      : { outcome: { type: "threw", ...describeThrown(thrown) }, thrown };
  }
  const chosen = made.get(returned);
  if (chosen) return { outcome: chosen.outcome };
  const [forgotten] = made.values();
  if (forgotten) return notReturned(forgotten.method);
  return { outcome: usable(() => ({ type: "completed", result: snapshot(returned, "result").value })) };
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
    const tooLarge = error instanceof TaskberthError && error.code === "PAYLOAD_TOO_LARGE";
    const { message } = describeThrown(error);
    return { type: "unusable", code: tooLarge ? "PAYLOAD_TOO_LARGE" : "INVALID_REQUEST", message };
  }
}

const isError = (value: unknown): value is Error => types.isNativeError(value) || value instanceof Error;

/** Anything can be thrown, even a value whose getters throw. */
export function describeThrown(thrown: unknown): { message: string; name?: string; stack?: string } {
  try {
    if (!isError(thrown))
      return { message: trim(typeof thrown === "string" ? thrown : inspect(thrown), MESSAGE_LENGTH) };
    const stacks: string[] = [];
    for (let error: unknown = thrown; isError(error) && stacks.length <= CAUSES_KEPT; error = error.cause) {
      // A stack begins with the message, and a long one would crowd the frames out.
      const message = String(error.message);
      stacks.push(String(error.stack ?? error).replace(message, () => trim(message, 200)));
    }
    return {
      message: trim(String(thrown.message), MESSAGE_LENGTH),
      name: trim(String(thrown.name), 200),
      stack: trim(stacks.join("\nCaused by: "), STACK_LENGTH),
    };
  } catch {
    return { message: "A value was thrown that cannot be described." };
  }
}
