// What a fork means for its tasks: the parent is suspended, each child has a seat, and the join continues the parent's chain.

import type { Owed } from "../../effects/effect.ts";
import type { ErrorData } from "../../protocol/errors.ts";
import { TaskberthError } from "../../protocol/errors.ts";
import type { Continuation } from "../../protocol/jobs.ts";
import type { ChildCounts } from "../../protocol/tasks.ts";
import { quote, trim } from "../../protocol/text.ts";
import { digest } from "../../table/digest.rules.ts";
import { owe } from "../../table/outbox.rules.ts";
import { continueWith } from "../../tasks/chains.rules.ts";
import {
  cancel,
  end,
  errorData,
  errorOf,
  fail,
  keep,
  type RuleContext,
  release,
  revive,
} from "../../tasks/endings.rules.ts";
import type { NewTask } from "../../tasks/fields.rules.ts";
import { inline, mustBePacked, type Payload } from "../../tasks/fields.rules.ts";
import { rootOf } from "../../tasks/jobs.rules.ts";
import type { Ended } from "../../tasks/task.rules.ts";
import { type Draft, hasEnded, isIn, type Task, type TaskIn } from "../../tasks/task.rules.ts";

export interface ForkRef {
  namespace: string;
  id: string;
}

/** A fork is named after the run that asked for it, so an outcome that is sent again stores the same items. */
export const forkIdOf = ({ id, status }: TaskIn<"running">): string => digest([id, status.token]);

/** Callers may use any prefix that is not reserved, so these ids share the one that continuations have. */
export const childId = (forkId: string, index: number): string => `cont:${forkId}:${index}`;
export const joinId = (forkId: string): string => `cont:${forkId}:join`;

export type OwedToFork =
  /** Has a fork see what its parent and its join now ask of it. */
  | { type: "advanceFork"; namespace: string; id: string }
  /** Tells a fork that the last task of one of its children has ended. */
  | {
      type: "reportChild";
      namespace: string;
      taskId: string;
      seat: Seat;
      state: Ended["status"]["state"];
      isPacked?: true;
    };

type Seat = NonNullable<NewTask["seat"]>;

export type Parent = Task & Required<Pick<Task, "fork">>;

export function waitsFor(task: Task | undefined, forkId: string): task is Parent {
  return isIn(task, "suspended") && task.fork?.id === forkId;
}

function owingAdvance(task: Draft, forkIds: readonly (string | undefined)[], now: number): Draft {
  const { namespace } = task;
  const effects = forkIds.flatMap((id): Owed<"advanceFork">[] => (id ? [{ type: "advanceFork", namespace, id }] : []));
  return owe(task, effects, now);
}

/** Has a task that its fork has suspended wait for the children, and owes their start. */
export function waitForChildren(task: Draft, id: string, total: number, { now }: RuleContext): Draft {
  return owingAdvance({ ...task, fork: { id, total, round: 0 } }, [id], now);
}

/** A fork hears of every change in whether its parent or its join still needs it. */
export function followForks(task: Draft, { now }: RuleContext): Draft {
  return owingAdvance(task, [task.fork?.id, task.joins?.id], now);
}

/** How the children of a fork have ended. `hasPacked` says that plain JSON cannot carry all their results. */
export interface Joined {
  counts: ChildCounts;
  hasPacked: boolean;
}

/** Completes a parent whose children have all ended, and owes the creation of its join. */
export function startJoin(parent: Parent, join: Continuation, { counts, hasPacked }: Joined, rules: RuleContext): Task {
  const joins = { id: parent.fork.id, counts };
  const identity = { id: joinId(parent.fork.id), joins, readsPacked: hasPacked || undefined };
  return continueWith({ ...parent, fork: { ...parent.fork, counts } }, join, inline(join.input), rules, identity);
}

/** Completes a parent that has no join. */
export function completeWith(
  parent: Parent,
  result: Payload | undefined,
  counts: ChildCounts,
  rules: RuleContext,
): Task {
  return end({ ...parent, fork: { ...parent.fork, counts } }, { state: "completed", result }, rules);
}

const MESSAGE_LENGTH = 2000;

/** Where forks are nested, only the error of the task that failed first is carried along, so that errors stay small. */
function withInnermostCause(error: ErrorData): ErrorData {
  const inner = error.code === "CHILD_FAILED" ? (error.details.error as ErrorData) : undefined;
  const innermost = inner?.code === "CHILD_FAILED" ? inner.details.error : undefined;
  return innermost ? { ...error, details: { ...error.details, error: innermost } } : error;
}

/** Fails a parent because of a child, given by its last task. Undefined if the job has been retried since that ended. */
export function failForChild(parent: Parent, child: Task, rules: RuleContext): Task | undefined {
  const error = errorOf(child);
  if (!error || child.seat?.round !== parent.fork.round) return undefined;
  const index = child.childIndex ?? 0;
  const id = childId(parent.fork.id, index);
  const how = isIn(child, "cancelled") ? "was cancelled." : `failed with ${error.code}: ${error.message}`;
  const message = trim(`Child ${index} of ${parent.fork.total}, ${quote(id)}, ${how}`, MESSAGE_LENGTH);
  return fail(
    parent,
    errorData("CHILD_FAILED", message, { childId: id, index, error: withInnermostCause(error) }),
    rules,
  );
}

/** Has a parent that is being retried wait for its children again. Undefined for a task that has made no fork. */
export function inNextRound(task: Draft, now: number): Draft | undefined {
  if (!task.fork) return undefined;
  const fork = { ...task.fork, round: task.fork.round + 1 };
  return owingAdvance({ ...task, fork, permit: undefined, status: { state: "suspended" } }, [fork.id], now);
}

/**
 * A revived parent does not run its handler. In an ordered group it first waits for its turn, and the round begins when
 * it has that. Its children could otherwise stand in the line behind a task that their own turn holds up for ever.
 */
function resumingFork(revived: Draft, now: number): Draft {
  return revived.options.group?.ordered ? revived : (inNextRound(revived, now) ?? revived);
}

/**
 * Revives a task that may belong to a fork. A parent waits for its children again, in a new round, unless it `startsOver`
 * and so runs its own handler. A child cannot be revived alone while its fork counts on how it ended.
 */
export function reviveInJob(task: Task, revived: Draft, startsOver: boolean, { now }: RuleContext): Draft {
  if (task.seat) {
    const root = rootOf(task);
    const message = `Task ${quote(task.id)} is a child of a fork, and cannot be retried alone. Retry its job, ${quote(root)}.`;
    throw new TaskberthError("INVALID_STATE", message, { details: { state: task.status.state, root } });
  }
  if (startsOver) return owingAdvance({ ...revived, fork: undefined }, [task.fork?.id], now);
  return resumingFork(revived, now);
}

/** What the last task of a child has to tell its fork once it has ended. */
export function childReport({ namespace, id, seat, status }: Draft): Owed<"reportChild"> | undefined {
  const { state } = status;
  const isLastEnding = state === "failed" || state === "cancelled" || (state === "completed" && !status.continuedAs);
  const isPacked = (state === "completed" && mustBePacked(status.result)) || undefined;
  return seat && isLastEnding ? { type: "reportChild", namespace, taskId: id, seat, state, isPacked } : undefined;
}

export function followChild(task: Draft, { now }: RuleContext): Draft {
  const report = childReport(task);
  return report ? owe(task, [report], now) : task;
}

/** A child's outcome is kept until its fork releases it, whatever the retention. */
export function keepChild(task: Draft): Draft {
  return childReport(task) && hasEnded(task) ? keep(task) : task;
}

/** The child in a round that it has not been in yet, or else undefined. */
function inRound(child: Task, round: number): Task | undefined {
  return child.seat && child.seat.round < round ? { ...child, seat: { ...child.seat, round } } : undefined;
}

/** Takes a seated child into a new round. One that completed too late for the last round only has to say so again. */
export function restartChild(child: Task, round: number, { now }: RuleContext): Draft | undefined {
  const moved = inRound(child, round);
  if (!moved || !hasEnded(moved)) return moved;
  const report = childReport(moved);
  return report?.state === "completed" ? owe(moved, [report], now) : resumingFork(revive(moved, `round ${round}`), now);
}

/** Cancels a seated child. It is marked with the round even if it has ended, so that a stalled restart does nothing. */
export function stopChild(child: Task, round: number, rules: RuleContext): Task | undefined {
  if (!child.seat || child.seat.round > round) return undefined;
  const moved = inRound(child, round);
  return cancel(moved ?? child, rules) ?? moved;
}

/**
 * Makes an ordinary task of a child whose fork is being removed. Where the parent is past its retention, a child that
 * completed has been kept for that long too, and gets no more.
 */
export function releaseChild(child: Task, hasOutlivedParent: boolean, rules: RuleContext): Task | undefined {
  if (!child.seat) return undefined;
  const unseated = { ...child, seat: undefined };
  if (hasOutlivedParent && isIn(unseated, "completed")) {
    return { ...unseated, status: { ...unseated.status, expiresAt: rules.now } };
  }
  return cancel(unseated, rules) ?? release(unseated, rules) ?? unseated;
}
