import { SECOND } from "../../../shared/protocol/limits.ts";
import { addressId, waitingAddressOf } from "../../../shared/tasks/address.rules.ts";
import type { World } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import type { Groups } from "./groups.ts";
import { type Entry, isAddressOf, type Ledger, offers, serves } from "./ledger.ts";
import type { QueueLimits } from "./queue-limits.ts";
import { isLive, type Standing } from "./standing.ts";

export const isUndeclared = ({ config: { queues } }: World, { namespace, queue }) =>
  queues.length > 0 && !queues.some((declared) => declared.namespace === namespace && declared.name === queue);

/** Checks the reasons that descriptions give against the table, as it was at each instant while they were made. */
export class Reasons {
  /** How often each reason was checked. */
  readonly checked: Record<string, number> = {};
  readonly #observers = new Set<() => void>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
    private readonly groups: Groups,
    private readonly standing: Standing,
    private readonly queueLimits: QueueLimits,
    /** How far the clock of a function may be off. */
    private readonly skewMs: number,
  ) {
    const observe = () => {
      for (const observer of this.#observers) observer();
    };
    ledger.listeners.push(({ kind }) => ["W", "Q", "QP", "R", "GR"].includes(kind) && observe());
    // Leases lapse and configurations change without a write, so it also looks whenever a function makes a call.
    world.intercept(({ actor }) => void (actor.isFunction && observe()));
  }

  /** Describes a waiting task, and its queue, and throws if either gives a reason that was never true meanwhile. */
  async check(task): Promise<void> {
    const { namespace, queue, id } = task;
    const client = this.world.client({ namespace });
    await this.#hold(`task ${id}`, this.#truthsOf(task), async () => {
      const description = await client.task(id).describe();
      return description.state === "parked" ? (description.reason ?? "no reason") : undefined;
    });
    // An address has the reason of its oldest task, which may wait for another worker than those that are free.
    const address = addressId(waitingAddressOf(task));
    const ofAddress = (now: number) => {
      const waiting = [...this.ledger.unfinished.values()]
        .map(({ doc }) => doc)
        .filter(({ status }) => status.state === "parked");
      const alike = waiting.filter((other) => addressId(waitingAddressOf(other)) === address);
      const retries = alike.map((other) => this.standing.avoided(other, now)).filter(({ length }) => length > 0);
      const ofWishers = alike
        .filter(({ options }) => options.affinity)
        .flatMap((other) => [...this.#trueAt(other, now, [])]);
      return [...ofWishers, ...[[], ...retries].flatMap((failedOn) => [...this.#trueAt(task, now, failedOn)])];
    };
    await this.#hold(`the address of task ${id}`, ofAddress, async () => {
      const { unserved } = await client.queues.describe(queue);
      return unserved.find((entry) => isAddressOf(task, { namespace, queue, ...entry }))?.reason;
    });
  }

  async #hold(
    subject: string,
    trueAt: (now: number) => Iterable<string>,
    describe: () => Promise<string | undefined>,
  ): Promise<void> {
    const truths = new Set<string>();
    const observe = () => {
      for (const offset of new Set([0, -this.skewMs, this.skewMs])) {
        for (const reason of trueAt(this.world.now + offset)) truths.add(reason);
      }
    };
    observe();
    this.#observers.add(observe);
    const given = await describe().finally(() => this.#observers.delete(observe));
    observe();
    if (given === undefined) return;
    this.checked[given] = (this.checked[given] ?? 0) + 1;
    if (truths.has(given)) return;
    throw new BrokenPromise(4, `${subject} is described as ${given}, when only ${[...truths].join(" or ")} was true`);
  }

  /**
   * Follows a task through one description. Its group's reasons count once it has been seen in the line, and those of
   * its address once it has been seen outside it, or with nothing but a rate between it and a permit.
   */
  #truthsOf(task) {
    const ofAddress = new Set<string>();
    let wasInLine = false;
    let wasAdmissible = false;
    return (now: number): string[] => {
      const current = this.ledger.task(task.namespace, task.id);
      const isInLine = Boolean(current.status.forGroup);
      // It may have been moved, or have parked again with a new wait.
      if (current.status.state === "parked") task = current;
      wasInLine ||= isInLine;
      const ofGroup = wasInLine ? [...this.groups.storedReasons(task, now)] : [];
      wasAdmissible ||= !isInLine || ofGroup.every((reason) => reason === "GROUP_RATE_LIMITED");
      for (const reason of this.#trueAt(task, now, this.standing.avoided(task, now))) ofAddress.add(reason);
      return wasAdmissible ? [...ofGroup, ...ofAddress] : ofGroup;
    };
  }

  /** Several reasons can be true at once, such as a pause and an empty pool. */
  *#trueAt(task, now: number, failedOn: string[]): Generator<string> {
    const { paused, rateLimit } = this.ledger.restraint(task);
    const bucket = this.#bucket(task, now);
    if (paused) yield "QUEUE_PAUSED";
    if (bucket.spent) yield "RATE_LIMITED";
    const isAtLimit = this.queueLimits.hasNoPermitFor(task);
    if (isAtLimit) yield "QUEUE_AT_LIMIT";

    const pool = this.ledger.all("W").filter((worker) => isLive(worker, now) && serves(worker.doc, task));
    const compatible = pool.filter(({ doc }) => offers(doc, task));
    const reachable = compatible.filter(({ item }) => !item.probe);
    if (compatible.length === 0 && isUndeclared(this.world, task)) yield "NO_QUEUE_DECLARATION";
    if (pool.length === 0) return yield "NO_LIVE_POLLERS";
    if (compatible.length === 0) return yield "POLLERS_INCOMPATIBLE";
    if (reachable.length === 0) return yield "POLLERS_UNREACHABLE";

    const { standing } = this;
    const wouldTake = (worker: Entry) =>
      standing.hasRoomFor(worker, task) && standing.preferredTo(worker, task, now, failedOn).length === 0;
    const takers = reachable.filter(wouldTake);
    // A reason is that of all the tasks at an address, so it does not go into which of them could pass an earmark.
    if (takers.every((worker) => standing.rivalEarmark(worker, task))) yield "POLLERS_AT_CAPACITY";
    if (takers.every((worker) => standing.awaitsWarmer(worker, task, now))) yield "POLLERS_AT_CAPACITY";
    const hasTaker = takers.some((worker) => !standing.isKeptFrom(worker, task));
    if (hasTaker && !paused && !isAtLimit && (!rateLimit || bucket.hasStart)) yield "DISPATCH_DELAYED";
  }

  /** Near the time of its next token, or after its rate has changed, a bucket can fairly be read either way. */
  #bucket(task, now: number) {
    const { rateLimit } = this.ledger.restraint(task);
    if (rateLimit?.perSecond === 0) return { spent: true, hasStart: false };
    const bucket = this.ledger.get({ pk: `R#${task.namespace}#${task.queue}`, sk: "R" })?.doc;
    if (!rateLimit || !bucket) return { spent: false, hasStart: true };
    const nextTokenAt = bucket.fullAt - (((rateLimit.burst ?? 1) - 1) * SECOND) / rateLimit.perSecond;
    const unsettled = bucket.perSecond !== rateLimit.perSecond || bucket.spare.some((time) => time >= now);
    return { spent: nextTokenAt > now, hasStart: unsettled || nextTokenAt <= now + SECOND / 10 };
  }
}
