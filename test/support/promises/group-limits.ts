import { isDeepStrictEqual } from "node:util";
import { groupId, groupOf } from "../../../shared/features/groups/group.rules.ts";
import { SECOND } from "../../../shared/protocol/limits.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { Run, World } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import { type Groups, termsOf } from "./groups.ts";
import { type Change, type Ledger, startedBy, tokensOf } from "./ledger.ts";

const runId = (namespace: string, taskId: string, run: number) => JSON.stringify([namespace, taskId, run]);

/** Holds every group to its concurrency, its rate and its pause, at every write and handler start. */
export class GroupLimits {
  /** For each permit, the highest cap since its grant, as a lower one does not stop what was admitted before it. */
  readonly #caps = new Map<string, number>();
  /** For each permit, the rate limit at its grant. */
  readonly #rates = new Map<string, object | undefined>();
  /** Each group's rate limit, and the start times that were given under it. */
  readonly #paces = new Map<string, { rateLimit?: object; starts: number[] }>();
  /** Each grouped task as it was when a run was assigned. */
  readonly #assigned = new Map<string, Task>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
    private readonly groups: Groups,
    /** How far the clock of a function may be off. */
    private readonly skewMs: number,
  ) {
    ledger.listeners.push((change) => {
      const started = startedBy(change);
      if (change.kind === "GR" && change.after) this.#groupChanged(change);
      if (started?.options.group) this.#taskStarts(started);
    });
    world.runWatchers.add((run) => this.#handlerStarts(run));
  }

  #require(holds: unknown, what: string): void {
    if (!holds) this.world.fail(new BrokenPromise(7, what));
  }

  #groupChanged({ before, after }: Change): void {
    const { cap, rateLimit, paused } = termsOf(after);
    const id = groupId(after.doc);
    const isNewPace = !this.#paces.has(id) || !isDeepStrictEqual(this.#paces.get(id).rateLimit, rateLimit);
    if (isNewPace) this.#paces.set(id, { rateLimit, starts: [] });
    const earlier = new Set(this.groups.permitsOf(before));
    for (const permit of this.groups.permitsOf(after)) {
      this.#caps.set(permit, Math.max(cap, this.#caps.get(permit) ?? 0));
      if (earlier.has(permit)) continue;
      this.#rates.set(permit, this.#paces.get(id).rateLimit);
      this.#require(!paused, `the group ${after.doc.key} granted a permit while it was paused`);
    }
  }

  #taskStarts(task: Task): void {
    const ref = groupOf(task);
    const permit = task.permit?.id;
    this.#assigned.set(runId(task.namespace, task.id, task.run), task);
    const group = this.groups.item(ref);
    this.#require(this.groups.permitsOf(group).includes(permit), `task ${task.id} runs without a permit of ${ref.key}`);
    this.#require(Number(group?.item.submittedAt.N), `the group ${ref.key} has lost the limits that were submitted`);
    const running = this.groups.members(ref).filter(({ status }) => status.state === "running");
    const cap = this.#caps.get(permit);
    const ids = running.map(({ id }) => id);
    this.#require(running.length <= cap, `the group ${ref.key} runs the tasks ${ids}, and allows ${cap}`);
    this.#checkRate(task);
  }

  /** No T seconds may hold more than rate × T + burst start times. */
  #checkRate(task: Task): void {
    const ref = groupOf(task);
    const { rateLimit, starts } = this.#paces.get(groupId(ref)) ?? {};
    if (!rateLimit?.perSecond || this.#rates.get(task.permit?.id) !== rateLimit) return;
    starts.push(task.status.since);
    starts.sort((a, b) => a - b);
    // Start times are rounded up to a millisecond.
    const slackMs = 1 + 2 * this.skewMs;
    for (const [first, from] of starts.entries()) {
      for (const [later, to] of starts.slice(first).entries()) {
        const allowed = (rateLimit.perSecond * (to - from + slackMs)) / SECOND + (rateLimit.burst ?? 1);
        if (later + 1 > allowed)
          this.#require(false, `the group ${ref.key} has ${later + 1} starts in ${to - from} ms`);
      }
    }
  }

  /** The task of a handler that is at work in a slot. A worker that has been given up has no slots. */
  #taskAtWork({ worker, taskId, run, endedAt }: Run): Task | undefined {
    const task = this.#assigned.get(runId(worker.options.namespace ?? "default", taskId, run));
    const hasSlot = task && tokensOf(this.ledger.worker(task.status.worker)).includes(task.status.token);
    return hasSlot && endedAt === undefined ? task : undefined;
  }

  #handlerStarts(run: Run): void {
    const task = this.#taskAtWork(run);
    if (!task) return;
    const ref = groupOf(task);
    const atWork = this.world.runs.flatMap((other) => this.#taskAtWork(other) ?? []);
    const ids = atWork.filter((other) => groupId(groupOf(other)) === groupId(ref)).map(({ id }) => id);
    const cap = this.#caps.get(task.permit?.id);
    this.#require(ids.length <= cap, `the group ${ref.key} runs the handlers of ${ids}, and allows ${cap}`);
  }
}
