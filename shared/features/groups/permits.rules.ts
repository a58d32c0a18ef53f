// A permit is granted before its task is written, as a slot is reserved before it is used.

import { canonicalJson } from "../../protocol/json.ts";
import { digest } from "../../table/digest.rules.ts";
import { owe, stillOwed } from "../../table/outbox.rules.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import type { Cause } from "../../tasks/follow-ups.rules.ts";
import { jobOf } from "../../tasks/jobs.rules.ts";
import type { Draft, TaskRef } from "../../tasks/task.rules.ts";
import { isIn } from "../../tasks/task.rules.ts";
import type { Group, GroupRef, Permit } from "./group.rules.ts";
import { groupOf, limitsOf } from "./group.rules.ts";

/** The most permits that one write grants, and the most that it frees. It keeps an expression within DynamoDB's limits. */
export const PERMITS_PER_WRITE = 48;

/**
 * A permit is named after its task as that was read. So two functions that choose the same task ask for the same permit,
 * a submit that is sent again finds the one that it was given, and a task that has been written since never takes it.
 */
export const permitIdFor = ({ ref, stored }: { ref: TaskRef; stored?: { rev: string } }): string =>
  digest([ref.id, stored?.rev ?? ""]).slice(0, 8);

export function grant(group: Group, id: string, task: Draft, now: number): Group {
  const { ordered, rateLimit } = limitsOf(group);
  const permit: Permit = { taskId: task.id, grantedAt: now, unstarted: rateLimit && true };
  return { ...group, turn: ordered ? jobOf(task) : undefined, permits: new Map(group.permits).set(id, permit) };
}

export const isSamePermit = (one: Permit | undefined, other: Permit | undefined): boolean =>
  one !== undefined && other !== undefined && canonicalJson(one) === canonicalJson(other);

/** Frees as many of some permits as one write can. One that has changed since it was found to be spent is kept. */
export function withoutPermits(group: Group, spent: Group["permits"]): Group {
  const ids = [...spent].filter(([id, permit]) => isSamePermit(group.permits.get(id), permit)).map(([id]) => id);
  if (ids.length === 0) return group;
  const permits = new Map(group.permits);
  for (const id of ids.slice(0, PERMITS_PER_WRITE)) permits.delete(id);
  return { ...group, permits };
}

/** The task with a permit, ready to be offered to a worker. `paced` says that it must take a start time from its group. */
export function withPermit(task: Draft, group: Group, id: string): Draft {
  const status = task.status.state === "ready" ? task.status : ({ state: "ready" } as const);
  return { ...task, permit: { id, paced: group.permits.get(id)?.unstarted }, status };
}

/** The task without its permit, where nothing else has to be owed for that. */
export const withoutPermit = ({ permit: _, ...task }: Draft): Draft => task;

/** Ties a permit to the slot of a handler that may still be running. */
export interface KeepPermit {
  type: "keepPermit";
  group: GroupRef;
  permitId: string;
  slot: { worker: string; token: string };
}

/** Whether a task has a permit, or is still to have it kept for its handler. */
export function holdsPermit(task: Draft | undefined, id: string): boolean {
  return task?.permit?.id === id || stillOwed(task, "keepPermit").some(({ permitId }) => permitId === id);
}

/**
 * A task holds its permit while it waits for a worker and while it runs. If a run is ended for it, by a cancel, a timeout
 * or the loss of its worker, the handler may go on for a while, so the group is told to keep the permit as long as the slot.
 */
export function followPermit(next: Draft, { now }: RuleContext, { before, handlerHasEnded }: Cause): Draft {
  const group = before && groupOf(before);
  if (!before?.permit || !group || next.status.state === before.status.state) return next;
  const parksAfresh = isIn(before, "parked") && next.status.state === "ready";
  if (parksAfresh) return next;
  if (!isIn(before, "running") || handlerHasEnded) return withoutPermit(next);
  const slot = { worker: before.status.worker, token: before.status.token };
  return owe(withoutPermit(next), [{ type: "keepPermit", group, permitId: before.permit.id, slot }], now);
}

/** Frees a group's permits that are spent, and grants what is free to the tasks in its line. */
export interface AdvanceLine {
  type: "advanceLine";
  group: GroupRef;
  /** The ids of permits that are known to be spent. */
  freed?: readonly string[];
  /** The ids of tasks whose permits may be. */
  doubtful?: readonly string[];
  /** Tasks that have just joined the line. */
  joined?: readonly Draft[];
  /** The time of a timer that has come. Any timer but that of the rate limit has every permit checked. */
  timer?: number;
}

export function advancing({ namespace, key }: GroupRef, news: Omit<AdvanceLine, "type" | "group"> = {}): AdvanceLine {
  return { type: "advanceLine", group: { namespace, key }, ...news };
}
