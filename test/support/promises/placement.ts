import { MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { Call, Run, World } from "../world/index.ts";
import { BrokenPromise, type PromiseNumber } from "./broken.ts";
import { type Change, type Entry, invocationOf, type Ledger, offers, serves, startedBy } from "./ledger.ts";
import type { Allowance } from "./promptness.ts";
import { isLive, isOpen, isQuarantined, quarantinesOf, type Standing, unitsHeldOn } from "./standing.ts";

const SHORTEST_TRIAL_WAIT_MS = 30 * SECOND;
const LONG_OVERDUE_MS = 10 * MINUTE;

/** All that decides whether a worker is in good standing, apart from its lease. */
const standingOf = (worker: Entry) =>
  JSON.stringify([isOpen(worker), worker.item.probe, quarantinesOf(worker).map((one) => [one.queue, one.activity])]);

/**
 * Holds every start to the task's requirement and to the workers that it should avoid, and every quarantine to its share.
 * A function decides on what it read earlier, so it answers only for what has been true since its invocation began.
 */
export class Placement {
  /** When each worker's registration was first answered. Until then, its item may exist and not be on its roster. */
  readonly #registeredAt = new Map<string, number>();
  /** For each worker, since when its standing has been as it is, with no lapse of its lease. */
  readonly #steadySince = new Map<string, number>();
  /** For each worker, its latest stretch of being live, which may end in the future. */
  readonly #lives = new Map<string, { doc: Entry["doc"]; from: number; until: number }>();
  /** For each worker, queue and activity, the earliest time of its next trial. */
  readonly #nextTrials = new Map<string, number>();
  /** The tokens of trials, whose failure must cost no attempt. */
  readonly #trials = new Set<string>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
    private readonly standing: Standing,
    private readonly allowance: Allowance,
  ) {
    ledger.listeners.push((change) => {
      const started = startedBy(change);
      if (change.kind === "W") this.#workerChanged(change);
      if (change.kind === "T") this.#requireFreeTrial(change);
      if (started) this.#taskStarts(started, change);
    });
    world.functions.watchers.add(({ event, result }) => {
      const id = result?.ok && event.includes('"op":"register"') ? JSON.parse(event).args.worker : undefined;
      if (id && !this.#registeredAt.has(id)) this.#registeredAt.set(id, world.now);
    });
    world.runWatchers.add((run) => this.#handlerStarts(run));
  }

  #require(holds: unknown, promise: PromiseNumber, what: string): void {
    if (!holds) this.world.fail(new BrokenPromise(promise, what));
  }

  /** The earliest that the maker of a call can have read what it went by. */
  #readFrom(call: Call | undefined): number {
    return (invocationOf(this.world, call)?.startedAt ?? 0) - this.allowance.skewMs;
  }

  /** Whether a worker has been live since then, by any function's clock. */
  #wasLive(worker: Entry, since: number): boolean {
    return this.#lives.get(worker.doc.id)?.from < since && isLive(worker, this.world.now + this.allowance.skewMs);
  }

  /** Whether it has also been registered, and as it is now. */
  #isSteady(worker: Entry, since: number): boolean {
    const { id } = worker.doc;
    return this.#registeredAt.get(id) < since && this.#steadySince.get(id) < since && this.#wasLive(worker, since);
  }

  #workerChanged({ before, after, call }: Change): void {
    const { now } = this.world;
    const { doc } = after ?? before;
    const life = this.#lives.get(doc.id) ?? { from: now, until: 0 };
    const wasLive = isLive(before, now + this.allowance.skewMs);
    const until = isOpen(after) ? Number(after.item.leaseUntil.N) : Math.min(now, life.until);
    this.#lives.set(doc.id, { doc, from: wasLive ? life.from : now, until });
    if (!after) return;
    for (const name of Object.keys(doc.resources ?? {})) {
      const held = unitsHeldOn(after, name);
      this.#require(new Set(held).size === held.length, 2, `the slots of ${doc.id} hold the units ${held} of ${name}`);
    }
    if (!wasLive || standingOf(before) !== standingOf(after)) this.#steadySince.set(doc.id, now);
    for (const work of quarantinesOf(after)) if (!isQuarantined(before, work)) this.#quarantined(after, work, call);
  }

  #quarantined({ doc: { id, namespace } }: Entry, { queue, activity }, call: Call | undefined): void {
    const since = this.#readFrom(call);
    const work = { namespace, queue, activity, options: {} };
    const peers = [...this.#lives.values()].filter(
      ({ doc, until }) => until > since && serves(doc, work) && offers(doc, work),
    );
    // Those that were quarantined meanwhile count too, since no two may both take the last place.
    const isAside = (one: Entry) => one.doc.id === id || (isQuarantined(one, work) && this.#wasLive(one, since));
    const aside = this.ledger.all("W").filter(isAside).length;
    this.#require(2 * aside <= peers.length, 2, `${aside} of ${peers.length} workers are quarantined for ${activity}`);
    this.#nextTrials.set(JSON.stringify([id, queue, activity]), since + SHORTEST_TRIAL_WAIT_MS);
  }

  #taskStarts(task: Task, { before, call }: Change): void {
    const { id, queue, activity, status } = task;
    const worker = this.ledger.worker(status.worker);
    if (!worker) return;
    const isFit = serves(worker.doc, task) && offers(worker.doc, task);
    this.#require(isFit, 2, `task ${id} was given to ${status.worker}, which cannot run it`);

    const since = this.#readFrom(call);
    const waited = before?.doc.status?.state === "parked" ? before.doc : task;
    const avoided = this.standing.avoided(waited, this.world.now + 2 * this.allowance.skewMs);
    const preferred = this.standing.preferredTo(worker, task, this.world.now, avoided);
    const better = preferred.find((other) => this.#isSteady(other, since))?.doc.id;
    if (!better) return;
    if (!isQuarantined(worker, task)) {
      this.#require(false, 2, `task ${id} runs again on ${status.worker}, where it failed, though ${better} is live`);
    } else if (this.#isSteady(worker, since)) {
      const key = JSON.stringify([status.worker, queue, activity]);
      const hasOneAttempt = task.options.retry?.maxAttempts === 1;
      const dueAt = this.#nextTrials.get(key) + (hasOneAttempt ? LONG_OVERDUE_MS : 0);
      const isDue = this.world.now + this.allowance.skewMs >= dueAt;
      this.#require(isDue, 2, `task ${id} runs on ${status.worker}, which is quarantined and not due for a trial`);
      this.#nextTrials.set(key, since + SHORTEST_TRIAL_WAIT_MS);
      if (!hasOneAttempt) this.#trials.add(status.token);
    }
  }

  #requireFreeTrial({ before, after }: Change): void {
    if (!this.#trials.has(before?.doc.status?.token)) return;
    const { id, attempt, status } = after.doc;
    const wasCharged = attempt > before.doc.attempt || status.error?.code === "ACTIVITY_FAILED";
    this.#require(!wasCharged, 1, `task ${id} lost an attempt in the trial of a quarantined worker`);
  }

  /** A handler has the units that its task needs, and no other handler of its process has any of them. */
  #handlerStarts(run: Run): void {
    const { worker, taskId, resources } = run;
    const { namespace = "default", resources: owned = {} } = worker.options;
    const needs = this.ledger.task(namespace, taskId)?.options.needs ?? {};
    if (Object.keys(needs).length + Object.keys(resources).length === 0) return;
    const others = this.world.runs.filter((one) => one !== run && one.worker === worker && one.endedAt === undefined);
    for (const name of Object.keys({ ...needs, ...resources })) {
      const units = resources[name] ?? [];
      const isAsNeeded = new Set(units).size === (needs[name] ?? 0) && units.every((unit) => unit < owned[name]);
      this.#require(isAsNeeded, 2, `task ${taskId} needs ${needs[name]} of ${name}, and was given [${units}]`);
      const rival = others.find((other) => other.resources[name]?.some((unit) => units.includes(unit)));
      this.#require(!rival, 2, `the handlers of ${rival?.taskId} and ${taskId} share a unit of ${name}`);
    }
  }
}
