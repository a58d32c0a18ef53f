import { DEFAULT_OPTIONS, type Task } from "../../../shared/tasks/task.rules.ts";
import type { Call, World, WorldWorker } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import { type Change, type Entry, invocationOf, type Ledger, offers, reportedOutcome, serves } from "./ledger.ts";
import { isOpen } from "./standing.ts";

const isAvailable = (worker?: Entry) => isOpen(worker) && !worker.item.probe;

/**
 * Holds every expiry, timeout and refusal to what the workers' processes really did. One that has been running all along
 * was not silent, whatever the control plane heard of it.
 */
export class Blame {
  /** Since when each worker has been open for work. */
  readonly #availableSince = new Map<string, number>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
  ) {
    ledger.listeners.push((change) => {
      if (change.kind === "W" && change.after) this.#workerChanged(change);
      if (change.kind === "T" && change.before?.doc.status && change.after?.doc.status) this.#taskChanged(change);
    });
  }

  #fail(what: string): void {
    this.world.fail(new BrokenPromise(8, what));
  }

  #hasRunSince({ actor, stopped }: WorldWorker, time: number): boolean {
    return actor.state === "running" && !stopped && actor.thawedAt < time;
  }

  /** The process of a worker, if it has been running for a lease before the maker of a call began, and ever since. */
  #healthyProcess(id: string, call: Call | undefined): WorldWorker | undefined {
    const since = invocationOf(this.world, call)?.startedAt - this.world.config.workerLease;
    return this.world.workers.find((worker) => worker.id === id && this.#hasRunSince(worker, since));
  }

  #workerChanged({ before, after, call }: Change): void {
    const { id } = after.doc;
    if (!isAvailable(before)) this.#availableSince.set(id, this.world.now);
    const isClosed = before?.item.phase.S !== "closed" && after.item.phase.S === "closed";
    if (isClosed && this.#healthyProcess(id, call)) this.#fail(`worker ${id} was expired, though it kept heartbeating`);
  }

  #taskChanged({ before, after, call }: Change): void {
    const [old, task]: Task[] = [before.doc, after.doc];
    if (old.status.state === "parked" && task.status.error?.details?.clock === "availabilityTimeout") {
      this.#refused(task, call);
    }
    const last = task.history?.at(-1);
    const hasTimedOut = old.status.state === "running" && last?.run === old.run && last.error.code === "TIMED_OUT";
    if (hasTimedOut && old.history?.at(-1)?.run !== old.run) this.#timedOut(old, last.error.message, call);
  }

  #refused(task: Task, call: Call | undefined): void {
    const began = invocationOf(this.world, call).startedAt - this.world.config.workerLease;
    const wasThere = (worker: Entry) =>
      isAvailable(worker) &&
      this.#availableSince.get(worker.doc.id) < began &&
      this.#healthyProcess(worker.doc.id, call);
    const able = this.ledger.all("W").filter(({ doc }) => serves(doc, task) && offers(doc, task));
    const there = able.find(wasThere);
    if (there) this.#fail(`task ${task.id} failed for want of a worker, though ${there.doc.id} kept heartbeating`);
  }

  #timedOut(task: Task, message: string, call: Call | undefined): void {
    const { id, status, options } = task;
    const run = this.world.runs.findLast((one) => one.taskId === id && one.run === task.run);
    // A caller's deadline holds whatever the trouble.
    if (!run || task.request || !this.#hasRunSince(run.worker, run.startedAt)) return;
    const endedAt = run.endedAt ?? this.world.now;
    if (message.includes("progressTimeout")) {
      const isItsReport = ({ actor, body, sentAt }: Call) =>
        actor === run.worker.actor &&
        sentAt <= endedAt &&
        body.includes('"op":"progress"') &&
        body.includes(status.token);
      const report = this.world.calls.findLast(isItsReport);
      const isSpeaking = report?.sentAt > endedAt - options.progressTimeout && !report.response?.ok;
      if (isSpeaking) this.#fail(`task ${id} timed out for silence while its progress report was held up`);
    } else if (!reportedOutcome(this.world, call, status.token)) {
      const isInTime = run.endedAt - run.startedAt < (options.timeout ?? DEFAULT_OPTIONS.timeout);
      if (isInTime) this.#fail(`task ${id} was timed out, though its handler had ended in time`);
    }
  }
}
