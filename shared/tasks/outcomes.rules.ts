import type { ErrorData } from "../protocol/errors.ts";
import { LIMITS } from "../protocol/limits.ts";
import { trim } from "../protocol/text.ts";
import type { RunOutcome } from "../protocol/workers.ts";
import { failAttempt, handBack, interrupt, timeOut } from "./attempts.rules.ts";
import { continueWith } from "./chains.rules.ts";
import { end, errorData, fail, type RuleContext } from "./endings.rules.ts";
import type { Payload } from "./fields.rules.ts";
import { suspend } from "./resumes.rules.ts";
import { recordFailure, recordRun } from "./runs.rules.ts";
import { awake, type Draft, type Task, type TaskIn } from "./task.rules.ts";
import { traitsOf } from "./traits.rules.ts";

const MESSAGE_LENGTH = 2000;
const STACK_LENGTH = 4000;

/** The one payload that an outcome has for its own task or the next, if any. */
export function carriedBy(outcome: RunOutcome): unknown {
  if (outcome.type === "completed") return outcome.result;
  if (outcome.type === "continued") return outcome.request.input;
  return "input" in outcome ? outcome.input : undefined;
}

/** Whether the handler did its work, or failed in a way that another worker might not. Other outcomes are neither. */
export const isSuccess = ({ type }: RunOutcome): boolean =>
  ["completed", "continued", "forked", "slept", "suspended"].includes(type);
export const isFailure = ({ type }: RunOutcome): boolean => ["threw", "retried", "timedOut"].includes(type);

/** Why a task may not end its run in this way, if it may not. */
export function refusalOf(task: Draft, { type }: RunOutcome): string | undefined {
  const { runsOnce, noun } = traitsOf(task);
  if (runsOnce && ["slept", "suspended", "continued", "forked"].includes(type)) {
    return `The handler of a ${noun} must answer: it cannot sleep, suspend, continue or fork.`;
  }
  const isTooDeep = type === "forked" && (task.depth ?? 0) >= LIMITS.forkDepth;
  return isTooDeep
    ? `Forks can be nested ${LIMITS.forkDepth} deep, and this task is already below that many.`
    : undefined;
}

function sleep(task: Task, { duration, step }: { duration: number; step?: string }, now: number): Draft {
  const asleep: Task = { ...task, status: { state: "delayed", until: now + duration, step } };
  return duration > 0 ? asleep : awake(asleep, "time");
}

/** What a run's outcome makes of its task. `carried` is the value that `carriedBy` names. */
export function applyOutcome(
  running: TaskIn<"running">,
  outcome: RunOutcome,
  carried: Payload | undefined,
  rules: RuleContext,
): Draft {
  const { now } = rules;
  const task = {
    ...running,
    receipt: running.status.token,
    // A wait between steps may be long, so `retry.for` counts afresh after one.
    ...("step" in outcome && outcome.step !== undefined ? { waited: undefined, retryUntil: undefined } : {}),
    failedOn: isSuccess(outcome) ? undefined : running.failedOn,
  };
  const failForGood = (error: ErrorData) => fail(recordFailure(task, error, now), error, rules);
  const message = "message" in outcome ? trim(outcome.message, MESSAGE_LENGTH) : "";

  const refusal = refusalOf(task, outcome);
  if (refusal) return failForGood(errorData("INVALID_REQUEST", refusal));
  switch (outcome.type) {
    case "completed":
      return end(recordRun(task, "completed", now), { state: "completed", result: carried }, rules);
    case "threw":
    case "retried": {
      const name = outcome.name && trim(outcome.name, 100);
      const stack = outcome.stack && trim(outcome.stack, STACK_LENGTH);
      const afterMs = outcome.type === "retried" ? outcome.after : undefined;
      return failAttempt(task, errorData("ACTIVITY_FAILED", message, { name, stack }), rules, afterMs);
    }
    case "timedOut":
      return timeOut(task, outcome.clock, rules);
    case "rejected":
      return failForGood(errorData("REJECTED", message));
    case "unusable":
      return failForGood(errorData(outcome.code, message));
    case "handedBack":
      return outcome.started ? interrupt(task, rules) : handBack(task);
    case "slept":
      return sleep({ ...recordRun(task, "slept", now), input: carried ?? task.input }, outcome, now);
    case "suspended":
      return suspend(
        { ...recordRun(task, "suspended", now), input: carried ?? task.input },
        {
          state: "suspended",
          key: outcome.step ?? outcome.key,
          until: outcome.timeout && now + outcome.timeout,
          step: outcome.step,
        },
      );
    case "continued":
      return continueWith(recordRun(task, "continued", now), outcome.request, carried, rules);
    case "forked":
      return { ...recordRun(task, "forked", now), status: { state: "suspended" } };
  }
}
