import { isDeepStrictEqual } from "node:util";
import type { ForkRequest } from "../../../shared/protocol/jobs.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { Call, World } from "../world/index.ts";
import { BrokenPromise, type Complaint, type PromiseNumber } from "./broken.ts";
import { hasEnded, type Ledger, reportedOutcome } from "./ledger.ts";
import { type Allowance, isRecovering, promptMsFor } from "./promptness.ts";

/** Above this `concurrency`, children are started and stopped a share at a time, and each share refills by itself. */
const SHARE = 128;
/** Where calls are slow, a step may take this many in a row: the report, the fork's turn, and a child's admission. */
const CALLS_PER_STEP = 60;

/** A fork as its parent's handler asked for it, and what the table has shown of its tasks since. */
interface Fork extends Required<Omit<ForkRequest, "join">> {
  namespace: string;
  id: string;
  parent: string;
  join?: ForkRequest["join"];
  joined: boolean;
  /** The latest step of each child that has been made, by its index. */
  steps: Map<number, Task>;
  unfinished: Set<number>;
  /** How often the parent has been retried, and how often each child. */
  retries: number;
  revivals: Map<number, number>;
  /** Counts the changes after which the fork has a moment to react. */
  changes: number;
}

const keyOf = (namespace: string, id: string) => JSON.stringify([namespace, id]);
const idIn = (fork: Fork, place: number | "join") => `cont:${fork.id}:${place}`;
const isRevival = (before: Task | undefined, after: Task) => before && hasEnded(before) && !hasEnded(after);
const didNotComplete = (task: Task) => hasEnded(task) && task.status.state !== "completed";

/** Holds every fork to its request. It goes by reports and tasks, and never reads the fork's own items. */
export class Forks {
  readonly #forks = new Map<string, Fork>();
  /** For each task that has been asked for as a join, a child or a later step of a child, its place in its fork. */
  readonly #places = new Map<string, { fork: Fork; place: number | "join" }>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
    private readonly allowance: Allowance,
  ) {
    ledger.listeners.push(({ kind, before, after, call }) => {
      if (kind === "T" && after?.doc.status) this.#changed(before?.doc.status && before.doc, after.doc, call);
    });
  }

  /** The forks that have yet to react to what their tasks have done. */
  *unrest(): Generator<Complaint> {
    for (const fork of this.#forks.values()) yield* this.#owedBy(fork);
  }

  #require(holds: unknown, promise: PromiseNumber, what: string): void {
    if (!holds) this.world.fail(new BrokenPromise(promise, what));
  }

  #changed(before: Task | undefined, task: Task, call?: Call): void {
    const { fork, place } = this.#places.get(keyOf(task.namespace, task.id)) ?? {};
    const belongsToFork = task.joins || task.childIndex !== undefined;
    if (!before && belongsToFork) this.#require(fork, 3, `task ${task.id} was made, and no fork asked for it`);
    if (typeof place === "number") this.#childChanged(fork, place, before, task);
    if (!before && task.joins) this.#joinMade(this.#forks.get(task.joins.id), task);

    if (task.fork && task.fork.id !== before?.fork?.id) this.#forked(before, task, call);
    const own = this.#forks.get((task.fork ?? before?.fork)?.id);
    if (own && task.status.state !== before?.status.state) this.#parentChanged(own, before, task);
  }

  #forked(before: Task, { namespace, id: parent, fork: { id } }: Task, call?: Call): void {
    const { children, join, concurrency, onFailure } = reportedOutcome(this.world, call, before.status.token);
    const fork: Fork = {
      ...{ namespace, id, parent, children, join, joined: false },
      ...{ concurrency: concurrency ?? children.length, onFailure: onFailure ?? "cancel" },
      ...{ steps: new Map(), unfinished: new Set(), retries: 0, revivals: new Map(), changes: 0 },
    };
    this.#forks.set(id, fork);
    for (const place of children.keys()) this.#places.set(keyOf(namespace, idIn(fork, place)), { fork, place });
  }

  #childChanged(fork: Fork, index: number, before: Task | undefined, task: Task): void {
    const { id, namespace, status } = task;
    const isFirstStep = id === idIn(fork, index);
    if (!before && isFirstStep) {
      this.#require(!fork.steps.has(index), 3, `the child ${id} was made twice`);
      this.#requireAsAsked(task, fork.children[index]);
    }
    if (isRevival(before, task)) {
      const revivals = (fork.revivals.get(index) ?? 0) + 1;
      fork.revivals.set(index, revivals);
      this.#require(revivals <= fork.retries, 3, `the child ${id} runs again, and its parent was not retried`);
    }
    if (status.expiresAt !== undefined && (isFirstStep || !status.continuedAs)) {
      this.#require(!this.#needsChildren(fork), 1, `the child ${id} is to expire, while its job may still need it`);
    }
    if (status.continuedAs) return void this.#places.set(keyOf(namespace, status.continuedAs), { fork, place: index });

    const wasUnfinished = fork.unfinished.has(index);
    fork.steps.set(index, task);
    if (hasEnded(task)) fork.unfinished.delete(index);
    else fork.unfinished.add(index);
    const { size } = fork.unfinished;
    const { parent, concurrency } = fork;
    this.#require(size <= concurrency, 2, `task ${parent} has ${size} unfinished children, and allows ${concurrency}`);
    if (wasUnfinished !== fork.unfinished.has(index) && this.#isAwaited(fork)) this.#expectReaction(fork);
  }

  #requireAsAsked(task: Task, asked: ForkRequest["join"]): void {
    const isAsAsked =
      task.activity === asked?.activity && isDeepStrictEqual(this.ledger.value(task.input), asked.input);
    this.#require(isAsAsked, 3, `task ${task.id} is not the one that its fork asked for`);
  }

  #joinMade(fork: Fork, task: Task): void {
    this.#require(!fork.joined, 3, `the join of task ${fork.parent} was made twice`);
    this.#requireAsAsked(task, fork.join);
    fork.joined = true;
  }

  #parentChanged(fork: Fork, before: Task, { id, namespace, status, fork: stored }: Task): void {
    this.#expectReaction(fork);
    if (before.status.state === "failed" || before.status.state === "cancelled") fork.retries++;
    if (before.status.state !== "suspended") return;
    if (status.error?.code === "CHILD_FAILED") {
      const { index, childId } = status.error.details;
      const step = fork.steps.get(index);
      const isToBlame = fork.onFailure === "cancel" && childId === idIn(fork, index) && step && didNotComplete(step);
      this.#require(isToBlame, 3, `task ${id} failed for its child ${childId}, which is ${step?.status.state}`);
    }
    if (status.state !== "completed") return;

    const steps = fork.children.map((_, index) => fork.steps.get(index));
    const haveEnded = steps.every(Boolean) && fork.unfinished.size === 0;
    this.#require(haveEnded, 3, `task ${id} went on before its children had ended`);
    if (!haveEnded) return;
    this.#require(!this.#failureIn(fork), 3, `task ${id} went on, though a child did not complete`);
    const count = (state: string) => steps.filter((step) => step.status.state === state).length;
    const counts = {
      total: steps.length,
      completed: count("completed"),
      failed: count("failed"),
      cancelled: count("cancelled"),
    };
    this.#require(isDeepStrictEqual(stored.counts, counts), 3, `task ${id} has miscounted its children`);
    if (fork.join) {
      this.#require(status.continuedAs === idIn(fork, "join"), 3, `task ${id} went on without its join`);
      // The join of a child's fork is also the next step of that child.
      const key = keyOf(namespace, idIn(fork, "join"));
      if (!this.#places.has(key)) this.#places.set(key, { fork, place: "join" });
    } else {
      const results = steps.map((step) => this.ledger.value(step.status.result) ?? null);
      const result = this.ledger.value(status.result);
      const standsForThem = result.$payload?.children === fork.id && result.$payload.total === steps.length;
      const isArrayOfResults = standsForThem || isDeepStrictEqual(result, results);
      this.#require(isArrayOfResults, 3, `task ${id} has another result than those of its children`);
    }
  }

  #parentOf({ namespace, parent, id }: Fork): Task | undefined {
    const task = this.ledger.task(namespace, parent);
    return task?.fork?.id === id ? task : undefined;
  }

  #isAwaited(fork: Fork): boolean {
    return this.#parentOf(fork)?.status.state === "suspended";
  }

  /** Whether the parent or the join has yet to complete or could still be retried, or the parent's result stands for the children's. */
  #needsChildren(fork: Fork): boolean {
    const { status, erasedUntil } = this.ledger.task(fork.namespace, idIn(fork, "join")) ?? this.#parentOf(fork) ?? {};
    if (erasedUntil) return false;
    if (status?.state === "completed" && (fork.joined || status.result?.form !== "children"))
      return fork.join !== undefined && !fork.joined;
    return status !== undefined && !(status.expiresAt <= this.world.now + this.allowance.skewMs);
  }

  /** A child whose end must fail its parent. */
  #failureIn({ onFailure, steps }: Fork): Task | undefined {
    return onFailure === "cancel" ? [...steps.values()].find(didNotComplete) : undefined;
  }

  *#owedBy(fork: Fork): Generator<Complaint> {
    const { parent, children, concurrency, steps, unfinished } = fork;
    if (!this.#isAwaited(fork)) {
      const orphans = [...unfinished].map((index) => idIn(fork, index));
      if (orphans.length > 0) yield [6, `task ${parent} no longer waits, and its children ${orphans} go on`];
      return;
    }
    const failure = this.#failureIn(fork);
    const hasRoom = concurrency <= SHARE && unfinished.size < concurrency && steps.size < children.length;
    if (failure) yield [5, `task ${parent} still waits, though its child ${failure.id} is ${failure.status.state}`];
    else if (unfinished.size === 0) yield [5, `task ${parent} still waits, and none of its children is unfinished`];
    else if (hasRoom) yield [5, `task ${parent} has room for another child, and does not start it`];
  }

  /** A fork must react promptly to its latest change, except during a fault and the recovery from it. */
  #expectReaction(fork: Fork): void {
    const { world, allowance } = this;
    const change = ++fork.changes;
    const shares = Math.max(1, Math.ceil(Math.min(fork.concurrency, fork.children.length) / SHARE));
    const promptMs = shares * promptMsFor(allowance, CALLS_PER_STEP);
    world.timeline.after(promptMs, () => {
      const [complaint] = fork.changes === change ? this.#owedBy(fork) : [];
      if (!complaint || isRecovering(world, allowance, promptMs)) return;
      world.fail(new BrokenPromise(complaint[0], `${complaint[1]}, after ${promptMs} ms`));
    });
  }
}

/** What is left of forks: their own items, and the tasks that they keep beyond the retention. */
export function* strayForks(ledger: Ledger): Generator<Complaint> {
  for (const { item } of [...ledger.all("FK"), ...ledger.all("FL")]) {
    yield [6, `the item ${item.pk.S} ${item.sk.S} of a fork remains`];
  }
  for (const { doc } of ledger.all("T")) {
    const isKept = (doc.fork || doc.joins || doc.childIndex !== undefined) && doc.status.expiresAt === undefined;
    if (isKept && !doc.erasedUntil) yield [6, `task ${doc.id} is kept for ever`];
  }
}
