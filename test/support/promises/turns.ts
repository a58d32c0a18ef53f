import { jobOf } from "../../../shared/tasks/jobs.rules.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { Invocation } from "../world/functions.ts";
import type { World } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import { type Ledger, startedBy } from "./ledger.ts";

const submittedIn = ({ function: id, event }: Invocation) =>
  id === "submit" && event.includes('"op":"submit"') ? JSON.parse(event).args.tasks : [];

/**
 * Holds jobs to taking turns: those of an ordered group, in the order submitted, and those of a unique or debounce key.
 * A job that is retried by hand has given up its turn, its place and any debounce key. It takes a new turn, and its unique key again.
 */
export class Turns {
  /** For each group or key, the jobs that have had it. */
  readonly #holders = new Map<string, Set<string>>();
  readonly #retried = new Set<string>();
  /** For each task, how many invocations had begun when a submit of it was first answered. */
  readonly #acceptedAt = new Map<string, number>();
  /** Tasks that were created with a delay. They join their groups when they are due. */
  readonly #delayed = new Set<string>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
  ) {
    world.functions.watchers.add((invocation) => this.#answered(invocation));
    ledger.listeners.push((change) => {
      const { kind, before, after } = change;
      if (kind !== "T" || !after?.doc.status) return;
      if (!before?.doc.status) this.#created(after.doc);
      else if (after.doc.retriedBy !== before.doc.retriedBy) this.#retriedByHand(after.doc);
      const started = startedBy(change);
      if (started) this.#starts(started);
    });
  }

  #answered(invocation: Invocation): void {
    if (!invocation.result?.ok || submittedIn(invocation).length === 0) return;
    for (const { ok, id } of invocation.result.value) {
      if (ok && !this.#acceptedAt.has(id)) this.#acceptedAt.set(id, this.world.invocations.length);
    }
  }

  #created(task: Task): void {
    if (task.status.state === "delayed") this.#delayed.add(task.id);
    if (task.unique) this.#take(task, `the unique key ${task.unique.key}`);
  }

  #retriedByHand(task: Task): void {
    const job = jobOf(task);
    this.#retried.add(job);
    for (const holders of this.#holders.values()) holders.delete(job);
    const first = this.ledger.task(task.namespace, task.chain?.root ?? task.id);
    if (first?.unique) this.#take(first, `the unique key ${first.unique.key}`);
  }

  #starts(task: Task): void {
    const { debounce, options } = task;
    const wasRetried = this.#retried.has(jobOf(task));
    if (debounce && !wasRetried) this.#take(task, `the debounce key ${debounce.key}`);
    if (!options.group?.ordered) return;
    const { key } = options.group;
    const earlier = this.#take(task, `the turn in the group ${key}`, (other) => other.options.group?.key === key);
    if (task.run > 1 || task.chain || wasRetried || this.#delayed.has(task.id)) return;
    const overtaker = earlier.find((job) => this.#wasSubmittedBefore(task.id, job));
    if (overtaker) this.#fail(`task ${task.id} was submitted before ${overtaker}, and starts after it`);
  }

  /** Notes that a task's job has `what`, which no unfinished job may still keep. Gives the jobs that had it before. */
  #take(task: Task, what: string, keeps = (_current: Task) => true): string[] {
    const id = JSON.stringify([task.namespace, what]);
    const holders = this.#holders.get(id) ?? new Set<string>();
    const others = [...holders].filter((job) => job !== jobOf(task));
    this.#holders.set(id, holders.add(jobOf(task)));
    for (const job of others) {
      const current = this.ledger.currentOf(task.namespace, job);
      if (current && keeps(current)) this.#fail(`both ${job} and ${task.id} have ${what}`);
    }
    return others;
  }

  /** One was accepted before the other was sent, or came before it in the same request. */
  #wasSubmittedBefore(one: string, other: string): boolean {
    const [first, second] = [this.#firstSent(one), this.#firstSent(other)];
    if (!first || !second) return false;
    if (first.invocation === second.invocation) return first.index < second.index;
    return this.#acceptedAt.get(one) <= second.invocation;
  }

  #firstSent(id: string) {
    const { invocations } = this.world;
    const indexIn = (invocation: Invocation) => submittedIn(invocation).findIndex((task) => task.id === id);
    const invocation = invocations.findIndex((candidate) => candidate.event.includes(id) && indexIn(candidate) >= 0);
    return invocation < 0 ? undefined : { invocation, index: indexIn(invocations[invocation]) };
  }

  #fail(what: string): void {
    this.world.fail(new BrokenPromise(7, what));
  }
}
