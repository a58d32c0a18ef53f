// Where features hear of what happens to a task, so that the code which changes a task need not know of them.

import { followDebounce, followNewSuccessor } from "../features/claims/claims.rules.ts";
import { childReport, followForks, keepChild } from "../features/forks/members.rules.ts";
import { followPermit } from "../features/groups/group.rules.ts";
import { followItem } from "../features/sequences/sequence.rules.ts";
import { followWithEvent } from "../features/task-events/task-events.rules.ts";
import { type OwedEffect, owe } from "../table/outbox.rules.ts";
import { followChain } from "./chains.rules.ts";
import type { RuleContext } from "./endings.rules.ts";
import { type Decision, type Draft, hasEnded, type Task } from "./task.rules.ts";
import { followCall } from "./traits.rules.ts";

/** A task is `revived` by a retry after its end, and `released` when the retention of a kept task begins. */
type Milestone = "created" | "ended" | "revived" | "released";

/** Gives the task with the effects that a feature needs in its outbox. It may also change the task's retention. */
type FollowUp = (task: Draft, rules: RuleContext) => Draft;

/** A chain's first task is told the retention of its last, so `followChain` comes after those that change it. */
const FOLLOW_UPS: Record<Milestone, FollowUp[]> = {
  created: [followNewSuccessor],
  ended: [followCall, followItem, keepChild, followChain, followForks, followDebounce, followWithEvent],
  revived: [followItem, followChain, followForks],
  released: [followChain, followForks],
};

/**
 * What the end of a task owes without storing it, where its worker has reported that end. The slot stands in for the
 * outbox, which saves three writes: whoever frees the slot must run these first, so they survive any crash.
 */
export function owedBySlot(task: Draft): OwedEffect[] {
  const report = childReport(task);
  return report ? [report] : [];
}

function milestoneOf(before: Task | undefined, next: Draft): Milestone | undefined {
  if (!before) return hasEnded(next) ? "ended" : "created";
  if (!hasEnded(before)) return hasEnded(next) ? "ended" : undefined;
  if (!hasEnded(next)) return "revived";
  return before.status.expiresAt === undefined && next.status.expiresAt !== undefined ? "released" : undefined;
}

/** Adds what the change from `before` to `next` owes, so that both are stored by one write. */
export function withFollowUps(before: Task | undefined, decision: Decision, rules: RuleContext): Draft {
  const { handlerHasEnded = false, ...draft } = decision;
  const next = followPermit(before, draft, handlerHasEnded, rules);
  const milestone = milestoneOf(before, next);
  const followUps = milestone ? FOLLOW_UPS[milestone] : [];
  const followed = followUps.reduce((task, followUp) => followUp(task, rules), next);
  return milestone === "ended" && !handlerHasEnded ? owe(followed, owedBySlot(followed), rules.now) : followed;
}
