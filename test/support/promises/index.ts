import { DAY } from "../../../shared/protocol/limits.ts";
import type { World } from "../world/index.ts";
import { Blame } from "./blame.ts";
import { BrokenPromise, type Complaint } from "./broken.ts";
import { Cleanups } from "./cleanups.ts";
import { Forks, strayForks } from "./forks.ts";
import { GroupLimits } from "./group-limits.ts";
import { Groups } from "./groups.ts";
import { hasEnded, Ledger } from "./ledger.ts";
import { strayObjects, watchObjects } from "./objects.ts";
import { Placement } from "./placement.ts";
import { RECOVERY_MS, SETTLE_MS, watchLines, watchPromptness } from "./promptness.ts";
import { QueueLimits } from "./queue-limits.ts";
import { Reasons } from "./reasons.ts";
import { leftovers, strayInputs, strayPayloads, trueReason, unrest } from "./rest.ts";
import { watchRuns } from "./runs.ts";
import { Safety } from "./safety.ts";
import { Standing } from "./standing.ts";
import { Turns } from "./turns.ts";

export { BrokenPromise };

/** Skips of 15 minutes, which is SQS's longest delay. */
const WIND_DOWN_SKIPS = 12;

/** Holds a world to the eight promises of docs/contributing/architecture.md, from now on. A breach ends the test at once. */
export class Promises {
  readonly #ledger: Ledger;
  readonly #groups: Groups;
  readonly #forks: Forks;
  readonly #cleanups: Cleanups;
  readonly reasons: Reasons;
  #disturbedUntil = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly world: World,
    { slowCallMs = 0, skewMs = 0 } = {},
  ) {
    this.#ledger = new Ledger(world);
    new Safety(world, this.#ledger);
    new Blame(world, this.#ledger);
    watchObjects(world, this.#ledger);
    watchRuns(world, this.#ledger, skewMs);
    this.#groups = new Groups(this.#ledger);
    new GroupLimits(world, this.#ledger, this.#groups, skewMs);
    new Turns(world, this.#ledger);
    const allowance = { healedAt: () => this.#healedAt(), slowCallMs, skewMs };
    const standing = new Standing(world, this.#ledger);
    new Placement(world, this.#ledger, standing, allowance);
    const queueLimits = new QueueLimits(world, this.#ledger);
    watchPromptness(world, this.#ledger, standing, queueLimits, allowance);
    watchLines(world, this.#ledger, this.#groups, allowance);
    this.#forks = new Forks(world, this.#ledger, allowance);
    this.#cleanups = new Cleanups(world, this.#ledger, skewMs);
    this.reasons = new Reasons(world, this.#ledger, this.#groups, standing, queueLimits, skewMs);
  }

  /** The tasks that wait for a worker or for their group. */
  get parked() {
    return [...this.#ledger.unfinished.values()]
      .map(({ doc }) => doc)
      .filter(({ status }) => status.state === "parked");
  }

  #healedAt(): number {
    if (this.#disturbedUntil > this.world.now) return this.#disturbedUntil;
    return this.world.calls
      .filter(({ fault, reply, error }) => fault || reply?.status >= 429 || error === "ThrottlingException")
      .map(({ sentAt, arrivedAt, fault }) => arrivedAt ?? sentAt + (fault.stallMs ?? fault.lateMs ?? 0))
      .reduce((latest, at) => Math.max(latest, at), this.#disturbedUntil);
  }

  #troubled(): boolean {
    return this.#healedAt() > Number.NEGATIVE_INFINITY;
  }

  /** Says that messages or clocks may be off, so that a wake-up may take until the next check. */
  disturb(): void {
    this.#disturbedUntil = Number.POSITIVE_INFINITY;
  }

  /** Says that what `disturb` announced is over. */
  heal(): void {
    this.#disturbedUntil = Math.min(this.#disturbedUntil, this.world.now);
  }

  /** Waits, after `heal`, until new tasks are held to promptness again. */
  async settle(): Promise<void> {
    await this.world.sleep(Math.max(0, this.#healedAt() + SETTLE_MS - this.world.now));
  }

  /** Waits until all that can happen has happened, and no caller `isActing`. Whatever still waits must say why, truly and aloud. */
  async atRest(isActing = () => false): Promise<void> {
    const { world } = this;
    const ledger = this.#ledger;
    const complaint = () =>
      first(unrest(world, ledger, this.#groups)) ?? first(this.#forks.unrest()) ?? first(this.#cleanups.unrest());
    await world.until(() => !isActing() && !complaint(), { within: RECOVERY_MS }).catch(() => raise(complaint()));
    for (const task of this.parked) {
      await this.reasons.check(task);
      const { reason } = await world.client({ namespace: task.namespace }).task(task.id).describe();
      if (reason !== trueReason(world, ledger, this.#groups, task))
        raise([4, `task ${task.id} is described as ${reason}`]);
    }
  }

  /** Ends all work as an operator would, and sees that nothing is left behind. */
  async afterWork(): Promise<void> {
    const { world } = this;
    const ledger = this.#ledger;
    if (ledger.draining) await world.client().undrain();
    for (const { namespace, name } of ledger.schedules) await world.client({ namespace }).schedules.pause(name);
    for (const { doc } of ledger.all("GR")) {
      const { groups } = world.client({ namespace: doc.namespace });
      if (doc.paused) await groups.resume(doc.key);
      if (doc.override) await groups.setLimits(doc.key, null);
    }
    const serving = world.workers.filter(({ actor, stopped }) => actor.state === "running" && !stopped);
    await Promise.all(serving.map((worker) => worker.stop({ grace: 0 })));

    // A sweep is dear, and most worlds wind down without one.
    const resumeTicks = world.outage("scheduler");
    for (let skips = 0; ; skips++) {
      if (skips === 2) resumeTicks();
      const live = [...ledger.unfinished.values()].filter(({ doc }) => !hasEnded(doc));
      await Promise.all(live.map(({ doc }) => world.client({ namespace: doc.namespace }).task(doc.id).cancel()));
      await world.sleep("1s");
      await world.until(() => world.functions.running === 0);
      const complaint = first(leftovers(world, ledger, this.#groups));
      if (!complaint) break;
      if (skips === WIND_DOWN_SKIPS) raise(complaint);
      await world.skip("15m");
    }

    // Only a fault leaves a payload behind, but any append may lose a race.
    if (!this.#troubled()) raise(first(strayPayloads(world, ledger)));
    if (first(strayForks(ledger))) {
      resumeTicks();
      await this.#outlastForks();
    }
    const stray = () => first(strayPayloads(world, ledger)) ?? first(strayInputs(ledger));
    if (stray()) {
      resumeTicks();
      await world.skip(world.config.retention + 2 * DAY);
      await world.until(() => !stray()).catch(() => {});
    }
    raise(stray());
    await this.#outlastAnnexes();
    await this.#outlastReplyQueues();
    resumeTicks();
    await this.#outlastObjects();
  }

  /** Lets every audit come that a function which died may have left something to. */
  async outlastAudits(): Promise<void> {
    await this.world.skip(this.world.config.retention + 3 * DAY);
    await this.world.tick("expiry");
    await this.world.sleep("30s");
  }

  /** An object is kept for as long as its task, and its record for a day more. A crash may leave it to its next audit. */
  async #outlastObjects(): Promise<void> {
    const { world } = this;
    const stray = () => first(strayObjects(world, this.#ledger));
    for (let rounds = 0; rounds < 3 && stray(); rounds++) {
      await world.skip(Math.max(world.config.retention, world.config.failedRetention) + DAY);
      await world.tick("expiry");
      await world.until(() => !stray(), { within: "1m" }).catch(() => {});
    }
    raise(stray());
  }

  /** A stream and steps are kept for as long as their task, which may have failed. */
  async #outlastAnnexes(): Promise<void> {
    const { world } = this;
    const left = () => [...this.#ledger.all("ST"), ...this.#ledger.all("SP")][0]?.item;
    if (!left()) return;
    await world.skip(Math.max(world.config.retention, world.config.failedRetention) + DAY);
    await world.tick("expiry");
    await world.until(() => !left()).catch(() => raise([6, `${left().pk.S} ${left().sk.S} has outlasted its task`]));
  }

  async #outlastReplyQueues(): Promise<void> {
    const { world } = this;
    if (world.replyQueues.length === 0) return;
    await world.skip("16m");
    await world.tick("expiry");
    for (const { name } of world.replyQueues) raise([6, `the reply queue ${name} remains`]);
  }

  /** The fork of a job that did not complete is kept for a retry, and each level of nesting for one more retention. */
  async #outlastForks(): Promise<void> {
    const { world } = this;
    const forks = () => this.#ledger.all("FK").filter(({ item }) => item.sk.S === "F");
    const nextCheck = () => Math.min(...forks().map(({ doc }) => doc.checkAt ?? Number.POSITIVE_INFINITY));
    const isQuiet = () => world.functions.running === 0 && this.#ledger.unfinished.size === 0;
    for (let due = nextCheck(); Number.isFinite(due); due = nextCheck()) {
      await world.skip(Math.max(0, due - world.now));
      const hasMovedOn = () => nextCheck() > due && isQuiet();
      await world.until(hasMovedOn).catch(() => raise(first(strayForks(this.#ledger))));
    }
    raise(first(strayForks(this.#ledger)));
  }
}

function first(complaints: Iterable<Complaint>): Complaint | undefined {
  const [complaint] = complaints;
  return complaint;
}

function raise(complaint: Complaint | undefined): void {
  if (complaint) throw new BrokenPromise(...complaint);
}
