import { type GroupRef, groupId, groupOf } from "../../../shared/features/groups/group.rules.ts";
import { groupKey } from "../../../shared/features/groups/group.store.ts";
import { HORIZON_MS, LEAD_MS } from "../../../shared/matching/rate.rules.ts";
import { SECOND } from "../../../shared/protocol/limits.ts";
import { jobOf } from "../../../shared/tasks/jobs.rules.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import { type Entry, hasEnded, type Ledger, tokensOf } from "./ledger.ts";

/** The limits in force by a group's item. */
export function termsOf(group?: Entry) {
  const { submitted = {}, override, paused = false } = group?.doc ?? {};
  const { concurrency = Number.POSITIVE_INFINITY, rateLimit } = override ?? submitted;
  return { cap: submitted.ordered ? 1 : concurrency, rateLimit, ordered: Boolean(submitted.ordered), paused };
}

/** When a group's bucket will be full again. */
export const fullAtOf = (group?: Entry): number => JSON.parse(group?.item.pace?.S ?? "{}").fullAt ?? 0;

/** How long after `now` a group's next start would be, if `unstarted` tasks went first. */
function waitForStart(group: Entry | undefined, unstarted: number, now: number): number {
  const { rateLimit } = termsOf(group);
  if (!rateLimit) return 0;
  if (rateLimit.perSecond === 0) return Number.POSITIVE_INFINITY;
  const debt = Math.max(0, fullAtOf(group) - now);
  return debt + ((unstarted + 1 - (rateLimit.burst ?? 1)) * SECOND) / rateLimit.perSecond;
}

/** What is really at work in each group. It goes by tasks and slots, so a permit that has leaked counts for nothing. */
export class Groups {
  /** The slots that were given to each group's tasks, by token. */
  readonly #slots = new Map<string, Map<string, string>>();

  constructor(private readonly ledger: Ledger) {
    ledger.listeners.push(({ kind, after }) => {
      const ref = kind === "T" && after?.doc.status?.state === "running" && groupOf(after.doc);
      if (!ref) return;
      const { token, worker } = after.doc.status;
      this.#slots.set(groupId(ref), (this.#slots.get(groupId(ref)) ?? new Map()).set(token, worker));
    });
  }

  item(ref: GroupRef): Entry | undefined {
    return this.ledger.get(groupKey(ref));
  }

  /** The ids of the permits that are held. */
  permitsOf(group?: Entry): string[] {
    return Object.keys(group?.item.permits.M ?? {});
  }

  /** The group's tasks that have not ended. */
  members({ namespace, key }: GroupRef): Task[] {
    const tasks = [...this.ledger.unfinished.values()].map(({ doc }) => doc);
    return tasks.filter((task) => task.namespace === namespace && task.options.group?.key === key && !hasEnded(task));
  }

  /** Whether the job whose turn it is has yet to end within the group. */
  isTurnInUse(ref: GroupRef): boolean {
    const turn = this.item(ref)?.doc.turn;
    const current = turn === undefined ? undefined : this.ledger.currentOf(ref.namespace, turn);
    return current?.options.group?.key === ref.key;
  }

  /** Why a task has to stay in its group's line for now; undefined if it need not. */
  obstacle(task: Task, now: number): string | undefined {
    const ref = groupOf(task);
    const group = this.item(ref);
    const { cap, ordered, paused } = termsOf(group);
    const unstarted = this.members(ref).filter(({ status }) => status.state === "parked" && !status.forGroup).length;
    const slots = [...(this.#slots.get(groupId(ref)) ?? [])];
    const inSlots = slots.filter(([token, worker]) => tokensOf(this.ledger.worker(worker)).includes(token)).length;
    if (paused) return "GROUP_PAUSED";
    if (unstarted + inSlots >= cap) return "GROUP_AT_LIMIT";
    if (ordered && group.doc.turn !== jobOf(task) && this.isTurnInUse(ref)) return "GROUP_AT_LIMIT";
    return waitForStart(group, unstarted, now) > HORIZON_MS - LEAD_MS ? "GROUP_RATE_LIMITED" : undefined;
  }

  /** The reasons that the group's item bears out at this instant. */
  *storedReasons(task: Task, now: number): Generator<string> {
    const group = this.item(groupOf(task));
    const { cap, ordered, paused } = termsOf(group);
    const permits = Object.values(group?.item.permits.M ?? {});
    const unstarted = permits.filter(({ S }) => S.split("\n")[1] === "unstarted").length;
    const isAnothersTurn = ordered && ![undefined, jobOf(task)].includes(group.doc.turn);
    if (paused) yield "GROUP_PAUSED";
    if (this.permitsOf(group).length >= cap || isAnothersTurn) yield "GROUP_AT_LIMIT";
    if (waitForStart(group, unstarted, now) > 0) yield "GROUP_RATE_LIMITED";
  }
}
