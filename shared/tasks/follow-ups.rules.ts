// Where features hear of what happens to a task, so that the code which changes a task need not know of them.

import type { RuleContext } from "./endings.rules.ts";
import type { Decision, Draft, Task } from "./task.rules.ts";
import { hasEnded } from "./task.rules.ts";

/**
 * Every write has `changed` a task. It is `revived` by a retry after its end, and `released` when the retention of a
 * kept task begins.
 */
type Milestone = "changed" | "created" | "ended" | "revived" | "released";

/** What led to a draft. `handlerHasEnded` says that the worker has reported the end of the task's run. */
export interface Cause {
  before: Task | undefined;
  handlerHasEnded: boolean;
}

/** Gives the task with the effects that a feature needs in its outbox. It may also change the feature's own fields. */
type FollowUp = (task: Draft, rules: RuleContext, cause: Cause) => Draft;

export type FollowUps = Record<Milestone, readonly FollowUp[]>;

function milestoneOf(before: Task | undefined, next: Draft): Milestone | undefined {
  if (!before) return hasEnded(next) ? "ended" : "created";
  if (!hasEnded(before)) return hasEnded(next) ? "ended" : undefined;
  if (!hasEnded(next)) return "revived";
  return before.status.expiresAt === undefined && next.status.expiresAt !== undefined ? "released" : undefined;
}

/** Adds what a decision owes, so that both are stored by one write. */
export function withFollowUps(
  followUps: FollowUps,
  before: Task | undefined,
  decision: Decision,
  rules: RuleContext,
): Draft {
  const { handlerHasEnded = false, ...draft } = decision;
  const milestone = milestoneOf(before, draft);
  const due = [...followUps.changed, ...(milestone ? followUps[milestone] : [])];
  return due.reduce<Draft>((task, followUp) => followUp(task, rules, { before, handlerHasEnded }), draft);
}
