import type { ErrorData } from "../protocol/errors.ts";
import { randomId } from "../protocol/ids.ts";
import { trim } from "../protocol/text.ts";
import type { RunOutcome } from "../protocol/workers.ts";
import { failAttempt, handBack, interrupt, readyAt, remember, timeOut } from "./attempts.ts";
import { end, errorData, fail, type Terms } from "./endings.ts";
import { suspend } from "./resumes.ts";
import { type Draft, mergeOptions, type Payload, type TaskIn } from "./task.ts";

const MESSAGE_LENGTH = 2000;
const STACK_LENGTH = 4000;

/** The one value that an outcome carries, if any, and what to call it. */
export function carriedBy(outcome: RunOutcome): { field: string; value: unknown } {
  if (outcome.type === "completed") return { field: "result", value: outcome.result };
  if (outcome.type === "continued") return { field: "input", value: outcome.request.input };
  return { field: "input", value: "input" in outcome ? outcome.input : undefined };
}

/** What a run's outcome makes of its task. `carried` is the stored form of `carriedBy(outcome)`. */
export function applyOutcome(
  running: TaskIn<"running">,
  outcome: RunOutcome,
  carried: Payload | undefined,
  terms: Terms,
): Draft {
  const { now } = terms;
  const task = { ...running, receipt: running.status.token };
  const failForGood = (error: ErrorData) => fail(remember(task, error, now), error, terms);
  const message = "message" in outcome ? trim(outcome.message, MESSAGE_LENGTH) : "";

  if (task.request && ["slept", "suspended", "continued"].includes(outcome.type)) {
    const why = `The handler of a ${task.request.kind} must answer: it cannot sleep, suspend or continue.`;
    return failForGood(errorData("INVALID_REQUEST", why));
  }
  switch (outcome.type) {
    case "completed":
      return end(task, { state: "completed", result: carried }, terms);
    case "threw": {
      const name = outcome.name && trim(outcome.name, 100);
      const stack = outcome.stack && trim(outcome.stack, STACK_LENGTH);
      return failAttempt(task, errorData("ACTIVITY_FAILED", message, { name, stack }), terms);
    }
    case "timedOut":
      return timeOut(task, outcome.clock, terms);
    case "rejected":
      return failForGood(errorData("REJECTED", message));
    case "unusable":
      return failForGood(errorData(outcome.code, message));
    case "handedBack":
      return outcome.started ? interrupt(task, terms) : handBack(task);
    case "slept":
      return { ...task, input: carried ?? task.input, status: readyAt(now + outcome.duration, now) };
    case "suspended":
      return suspend({ ...task, input: carried ?? task.input }, outcome.key, outcome.timeout && now + outcome.timeout);
    case "continued": {
      const { activity, queue = task.queue, input: _, delay, ...own } = outcome.request;
      const id = `cont:${randomId(terms.random)}`;
      const options = mergeOptions(task.options, own);
      const child = {
        id,
        queue,
        activity,
        input: carried,
        options,
        runAt: delay && now + delay,
        resumes: task.resumes,
      };
      return end({ ...task, resumes: undefined }, { state: "completed", continuedAs: id }, terms, child);
    }
  }
}
