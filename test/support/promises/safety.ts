import { isDeepStrictEqual } from "node:util";
import { SECOND } from "../../../shared/protocol/limits.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { Invocation } from "../world/functions.ts";
import type { Call, Run, World } from "../world/index.ts";
import { BrokenPromise, type PromiseNumber } from "./broken.ts";
import { type Change, hasEnded, type Ledger, owedBy, reportedOutcome, tokensOf } from "./ledger.ts";

/** How far clocks may be apart. */
const SKEW_MS = 2 * SECOND;

const payloadsOf = (task: Task) => [...JSON.stringify(task).matchAll(/[{,]"ref":"([^"]+)"/g)].map(([, ref]) => ref);

/** A task that waits for its children is completed by them, which `Forks` checks. */
const isParent = ({ fork, status }: Task) => fork !== undefined && status.state === "suspended";

/** What must hold at every instant, whatever goes wrong. It is checked at every write, answer and handler start. */
export class Safety {
  readonly #started = new Set<string>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
  ) {
    ledger.listeners.push((change) => this.#changed(change));
    world.functions.watchers.add((invocation) => this.#answered(invocation));
    world.runWatchers.add((run) => this.#handlerStarts(run));
  }

  #require(holds: unknown, promise: PromiseNumber, what: () => string): void {
    if (!holds) this.world.fail(new BrokenPromise(promise, what()));
  }

  #changed({ kind, before, after, call }: Change): void {
    if (kind === "T") this.#taskChanged(before?.doc.status && before.doc, after?.doc.status && after.doc, call);
    if (kind === "W" && after) {
      const { id, concurrency } = after.doc;
      const taken = tokensOf(after).length;
      this.#require(taken <= concurrency, 2, () => `worker ${id} has ${taken} slots taken, of ${concurrency}`);
    }
    if (kind === "erased") this.#erased(before?.doc, after?.doc);
    const isPayload = kind === "P" || kind === "O";
    const released =
      kind === "W" ? tokensOf(before).some((token) => !after?.item.slots.M[token]) : !after || (isPayload && before);
    if (released && (isPayload || ["W", "B"].includes(kind))) {
      for (const { doc } of this.ledger.unfinished.values()) this.#canBeFound(doc, call, isPayload);
    }
  }

  /** Only a task that is over, of a job that somebody has deleted, is erased. Its id then stays taken for a while. */
  #erased(before: Task, after: Task | undefined): void {
    const { id, namespace, erasedUntil } = before;
    if (erasedUntil) {
      this.#require(
        after || erasedUntil <= this.world.now + SKEW_MS,
        3,
        () => `task ${id} was deleted, and has come back`,
      );
      return;
    }
    const root = before.root ?? before.chain?.root ?? id;
    const wasAsked = this.ledger.all("J").some(({ doc }) => doc.namespace === namespace && doc.id === root);
    this.#require(wasAsked, 1, () => `task ${id} was erased, and nobody had deleted its job`);
    const isOver = hasEnded(before) && !before.outbox && (!before.cleanupTask || before.cleanupTask.hasEnded);
    this.#require(isOver, 1, () => `task ${id} was erased before it was over`);
  }

  #taskChanged(before: Task | undefined, after: Task | undefined, call?: Call): void {
    if (after) this.#canBeFound(after, call, true);
    if (!before) return;
    for (const { task } of owedBy(before, "createTask")) {
      const child = this.ledger.task(task.namespace, task.id);
      if (child) this.#canBeFound(child, call, true);
    }
    const { id, status } = before;
    if (!after || after.createdAt !== before.createdAt) {
      const expired = hasEnded(before) && !before.outbox && status.expiresAt <= this.world.now + SKEW_MS;
      this.#require(expired, 1, () => `task ${id} was ${status.state}, and was removed by "${call ?? "TTL"}"`);
    } else if (hasEnded(before)) {
      // Its retention, and how far its chain has got, are no part of its outcome.
      const outcome = ({ status: { expiresAt: _, latest: __, ...rest } }: Task) => rest;
      // A job that has been cleaned up begins again from its first task, which `Cleanups` checks.
      const mayBeRetried = status.state !== "completed" || (before.cleanup && !before.chain && status.continuedAs);
      const retried = mayBeRetried && after.retriedBy !== before.retriedBy;
      const unchanged = isDeepStrictEqual(outcome(before), outcome(after));
      this.#require(unchanged || retried, 3, () => `task ${id} was ${status.state}, and was changed by "${call}"`);
    } else if (after.receipt !== before.receipt || (after.status.state === "completed" && !isParent(before))) {
      this.#outcomeRecorded(before, after, call);
    }
  }

  #outcomeRecorded({ id, status, run }: Task, after: Task, call?: Call): void {
    const reported = reportedOutcome(this.world, call, status.token);
    this.#require(reported, 3, () => `task ${id} was given an outcome that was not reported under its token`);
    if (!reported || after.status.state !== "completed") return;
    const ran = this.world.runs.some(
      (candidate) => candidate.taskId === id && candidate.run === run && candidate.endedAt,
    );
    this.#require(ran, 3, () => `task ${id} is completed, though its run ${run} has not ended`);
    const stored = JSON.stringify(this.ledger.value(after.status.result));
    this.#require(stored === JSON.stringify(reported.result), 3, () => `task ${id} has another result than its run`);
  }

  /** A slot, a pointer or a due time leads to every live task, and its payloads are there. */
  #canBeFound(task: Task, call: Call | undefined, withPayloads: boolean): void {
    const { ledger } = this;
    const { id, status } = task;
    const lost = (what: string) => () => `task ${id} is ${status.state} without ${what}, after "${call}"`;
    if (status.state === "running") {
      this.#require(ledger.worker(status.worker)?.item.slots.M[status.token], 1, lost("a slot"));
    } else if (status.state === "parked") this.#require(ledger.pointerOf(task)?.doc.id === id, 1, lost("a pointer"));
    if (!withPayloads || hasEnded(task)) return;
    for (const ref of payloadsOf(task)) {
      const payload = ledger.payloadItem(ref);
      this.#require(payload, 1, lost("a payload"));
      // An audit goes by the task that the payload names: this one, or a parent that is still to pass it on.
      const holder = payload && ledger.task(task.namespace, JSON.parse(payload.item.holder.S).id);
      this.#require(holder && payloadsOf(holder).includes(ref), 1, lost("a payload that an audit would keep"));
    }
  }

  #answered({ function: id, event, result }: Invocation): void {
    if (id !== "submit" || !result?.ok || !event.includes('"op":"submit"')) return;
    const { namespace = "default", args } = JSON.parse(event);
    for (const [index, answer] of result.value.entries()) {
      const stored = !answer.ok || this.ledger.task(args.tasks[index].namespace ?? namespace, answer.id);
      this.#require(stored, 1, () => `task ${answer.id} was accepted, and is not in the table`);
    }
  }

  #handlerStarts({ worker, taskId, run }: Run): void {
    const { concurrency = 10, namespace = "default", replaceHungAfter } = worker.options;
    const running = this.world.runs.filter((other) => other.worker === worker && other.endedAt === undefined).length;
    const withinCap = running <= concurrency || replaceHungAfter !== undefined;
    this.#require(withinCap, 2, () => `${worker.actor.name} runs ${running} handlers, in ${concurrency} slots`);
    const assignment = JSON.stringify([namespace, taskId, this.ledger.task(namespace, taskId)?.createdAt, run]);
    this.#require(!this.#started.has(assignment), 2, () => `run ${run} of task ${taskId} was started twice`);
    this.#started.add(assignment);
  }
}
