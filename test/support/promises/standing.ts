import { addressKey } from "../../../shared/matching/queues.store.ts";
import { upTo } from "../../../shared/protocol/collections.ts";
import { MINUTE } from "../../../shared/protocol/limits.ts";
import { requirementId, waitingAddressOf } from "../../../shared/tasks/address.rules.ts";
import { DEFAULT_OPTIONS, type Task } from "../../../shared/tasks/task.rules.ts";
import { wishOf } from "../../../shared/workers/warmth.rules.ts";
import type { World } from "../world/index.ts";
import { type Change, type Entry, type Ledger, offers, reportedOutcome, serves, tokensOf } from "./ledger.ts";

/** A task that has lost this many workers waits for a worker that has no other like it. */
export const SUSPECT_LOSSES = 2;
/** A task remembers this many of its failed runs. */
const FAILURES_REMEMBERED = 10;
const GOOD_OUTCOMES = ["completed", "continued", "forked", "slept", "suspended"];

const idOf = ({ namespace, id, createdAt }: Task) => JSON.stringify([namespace, id, createdAt]);
const holdsSuspect = ({ item }: Entry) => Object.values(item.slots.M).some(({ S }) => S.split("#")[2].endsWith("s"));

export const isOpen = (worker?: Entry) => worker?.item.phase.S === "open" && !worker.item.cordoned.BOOL;
export const isLive = (worker: Entry | undefined, now: number) =>
  isOpen(worker) && Number(worker.item.leaseUntil.N) > now;

/** The queues and activities for which a worker is set aside. */
export function quarantinesOf(worker?: Entry): { queue: string; activity: string }[] {
  return worker?.item.conduct ? JSON.parse(worker.item.conduct.S).filter(({ streak }) => streak?.quarantine) : [];
}

export const isQuarantined = (worker: Entry | undefined, work: { queue: string; activity: string }) =>
  quarantinesOf(worker).some(({ queue, activity }) => queue === work.queue && activity === work.activity);

/** A slot's entry ends in a mask of bits for each of the worker's resources, in the order of their names. */
export function unitsHeldOn({ doc, item }: Entry, name: string): number[] {
  const position = Object.keys(doc.resources).sort().indexOf(name);
  const masks = Object.values(item.slots.M).map(({ S }) => BigInt(`0x${S.split("#")[4]?.split(".")[position] ?? 0}`));
  return masks.flatMap((mask) => upTo(doc.resources[name]).filter((unit) => (mask >> BigInt(unit)) & 1n));
}

/** How each task stands with each worker that could run it: whether it shuns that worker, and whether it fits there. */
export class Standing {
  /** The workers that each task has failed on since a run of it last went well. */
  readonly #failedOn = new Map<string, string[]>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
  ) {
    ledger.listeners.push((change) => change.kind === "T" && this.#taskChanged(change));
  }

  failedOn(task: Task): string[] {
    return this.#failedOn.get(idOf(task)) ?? [];
  }

  /** Those of them that it still avoids. It gives that up after a minute in the backlog, or 15 before its last attempt. */
  avoided(task: Task, now: number): string[] {
    const { status, attempt, options, retryUntil = Number.POSITIVE_INFINITY } = task;
    if (status.state !== "parked") return this.failedOn(task);
    const unlessGiven = options.retry?.for === undefined ? DEFAULT_OPTIONS.retry.maxAttempts : Number.POSITIVE_INFINITY;
    const isLast = attempt >= (options.retry?.maxAttempts ?? unlessGiven) || status.since + MINUTE >= retryUntil;
    return now < status.since + (isLast ? 15 : 1) * MINUTE ? this.failedOn(task) : [];
  }

  /** The workers that could run a task, pick up what they are sent, and are not quarantined for it. */
  inGoodStanding(task: Task, now: number): Entry[] {
    const couldRun = (worker: Entry) => serves(worker.doc, task) && offers(worker.doc, task) && isLive(worker, now);
    return this.ledger.all("W").filter((one) => couldRun(one) && !one.item.probe && !isQuarantined(one, task));
  }

  /** The workers that a task would rather wait for than run on this one. */
  preferredTo(worker: Entry, task: Task, now: number, failedOn = this.avoided(task, now)): Entry[] {
    if (isQuarantined(worker, task)) return this.inGoodStanding(task, now);
    if (!failedOn.includes(worker.doc.id)) return [];
    return this.inGoodStanding(task, now).filter(({ doc }) => !failedOn.includes(doc.id));
  }

  /** Whether a task still waits for its affinity key, for which another worker is warm and this one is not. */
  awaitsWarmer(worker: Entry, task: Task, now: number): boolean {
    const wish = wishOf(task);
    const isWarm = ({ item }: Entry) => item.warm?.S.includes(`"${wish.key}"`);
    return now < wish?.until && !isWarm(worker) && this.inGoodStanding(task, now).some(isWarm);
  }

  /** Whether a worker has a slot and units for a task, leaving aside whom they are kept for. */
  hasRoomFor(worker: Entry, task: Task): boolean {
    if (tokensOf(worker).length >= worker.doc.concurrency) return false;
    if (task.losses >= SUSPECT_LOSSES && holdsSuspect(worker)) return false;
    const free = (name: string) => worker.doc.resources[name] - unitsHeldOn(worker, name).length;
    return Object.entries(task.options.needs ?? {}).every(([name, count]) => free(name) >= count);
  }

  /** The earmark of a worker, if it is for another address and has a resource that this task needs. */
  rivalEarmark(worker: Entry, task: Task) {
    const earmark = worker.item.earmark && JSON.parse(worker.item.earmark.S);
    const isRival = earmark?.resources.some((name) => task.options.needs?.[name]);
    return isRival && earmark.requirement !== requirementId(waitingAddressOf(task)) ? earmark : undefined;
  }

  /** Whether a worker is rightly kept from a task: for one that waits, is not behind it, and keeps no other worker. */
  isKeptFrom(worker: Entry, task: Task): boolean {
    const earmark = this.rivalEarmark(worker, task);
    if (!earmark) return false;
    const { queues, id } = worker.doc;
    const ahead = queues.indexOf(task.queue) - queues.indexOf(earmark.queue);
    const { priority = DEFAULT_OPTIONS.priority } = task.options;
    if (ahead < 0 || (ahead === 0 && priority < earmark.priority)) return false;
    const isWaiting = ({ doc }: Entry<Task>) =>
      doc.status.state === "parked" && requirementId(waitingAddressOf(doc)) === earmark.requirement;
    const large = [...this.ledger.unfinished.values()].find(isWaiting)?.doc;
    if (!large || this.ledger.restraint(large).paused) return false;
    return this.ledger.get(addressKey(waitingAddressOf(large)))?.doc.earmarked === id;
  }

  #taskChanged({ before, after, call }: Change): void {
    const run = before?.doc.status;
    if (run?.state !== "running" || !after?.doc.status || after.doc.status.token === run.token) return;
    const task: Task = after.doc;
    const last = task.history?.at(-1);
    if (last?.run === before.doc.run && ["ACTIVITY_FAILED", "TIMED_OUT"].includes(last.error.code)) {
      this.#failedOn.set(idOf(task), [...this.failedOn(task), run.worker].slice(-FAILURES_REMEMBERED));
    } else if (GOOD_OUTCOMES.includes(reportedOutcome(this.world, call, run.token)?.type)) {
      this.#failedOn.delete(idOf(task));
    }
  }
}
