import { MINUTE } from "../../../shared/protocol/limits.ts";
import { rootOf } from "../../../shared/tasks/jobs.rules.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { World } from "../world/index.ts";
import { BrokenPromise, type Complaint, type PromiseNumber } from "./broken.ts";
import { type Change, hasEnded, type Ledger, startedBy, tokensOf } from "./ledger.ts";

/** A job that was submitted with a cleanup, and what the table has shown of it since. */
interface Job {
  badEnds: number;
  cleanups: string[];
  /** The runs that were ended by a cancel, whose handlers may have gone on. */
  cancelledRuns: { worker: string; token: string }[];
}

/** Holds a job to one cleanup for each bad end, which overlaps neither its cancelled handlers nor its retry. */
export class Cleanups {
  readonly #jobs = new Map<string, Job>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
    private readonly skewMs: number,
  ) {
    ledger.listeners.push((change) => {
      if (change.kind === "T" && change.after?.doc.status) this.#changed(change);
    });
  }

  *unrest(): Generator<Complaint> {
    for (const [id, { badEnds, cleanups }] of this.#jobs) {
      if (cleanups.length < badEnds) yield [1, `the job ${id} has ended badly, and has no cleanup`];
    }
  }

  #require(holds: unknown, promise: PromiseNumber, what: string): void {
    if (!holds) this.world.fail(new BrokenPromise(promise, what));
  }

  #changed(change: Change): void {
    const before: Task | undefined = change.before?.doc.status && change.before.doc;
    const task: Task = change.after.doc;
    const id = rootOf(task);
    if (!before && task.id === id && task.cleanup) this.#jobs.set(id, { badEnds: 0, cleanups: [], cancelledRuns: [] });
    const job = this.#jobs.get(id);
    if (!job) return;

    const { state } = task.status;
    if (before?.status.state === "running" && state === "cancelled") job.cancelledRuns.push(before.status);
    if (task.cleansUp && !task.chain) this.#cleanupChanged(job, change, !before);
    if (task.root || !before || hasEnded(before) === hasEnded(task)) return;
    if (hasEnded(task)) job.badEnds += state === "completed" ? 0 : 1;
    else {
      const isCleanedUp = job.cleanups.length === job.badEnds;
      const isAtWork = job.cleanups.some((cleanup) => this.ledger.currentOf(task.namespace, cleanup));
      this.#require(isCleanedUp && !isAtWork, 3, `the job ${id} was retried before its cleanup had ended`);
      this.#require(task.id === id && !task.stepsSince, 3, `the job ${id} did not begin again from nothing`);
    }
  }

  #cleanupChanged(job: Job, change: Change, isNew: boolean): void {
    const { id, root, createdAt, run } = change.after.doc;
    if (isNew) job.cleanups.push(id);
    this.#require(job.cleanups.length <= job.badEnds, 3, `the job ${root} has more cleanups than bad ends`);
    if (!startedBy(change) || run > 1 || this.world.now + 2 * this.skewMs >= createdAt + 5 * MINUTE) return;
    const isHeld = job.cancelledRuns.some(({ worker, token }) => tokensOf(this.ledger.worker(worker)).includes(token));
    this.#require(!isHeld, 2, `the cleanup of ${root} starts beside one of its handlers`);
  }
}
