import { queueConfig } from "../../../shared/protocol/config.ts";
import { queueId } from "../../../shared/tasks/address.rules.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { World } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import { type Ledger, startedBy, tokensOf } from "./ledger.ts";

/** Holds every queue to its concurrency. It goes by the slots of the tasks that started, and not by the queue's permits. */
export class QueueLimits {
  /** For each queue with a concurrency, the workers of the runs that count, by token. */
  readonly #runs = new Map<string, Map<string, string>>();
  readonly #lastFullAt = new Map<string, number>();

  constructor(
    private readonly world: World,
    private readonly ledger: Ledger,
  ) {
    ledger.listeners.push((change) => {
      const started = startedBy(change);
      if (started && this.capOf(started) !== undefined) this.#starts(started);
    });
  }

  /** The concurrency that binds a task, if any does. */
  capOf({ namespace, queue, request }: Task): number | undefined {
    return request?.kind === "query" ? undefined : queueConfig(this.world.config, namespace, queue).concurrency;
  }

  /** When the task's queue was last seen to have as many runs as it allows. */
  lastFullAt(task: Task): number {
    if (this.capOf(task) === undefined) return 0;
    if (this.#atWork(task).size >= this.capOf(task)) this.#lastFullAt.set(queueId(task), this.world.now);
    return this.#lastFullAt.get(queueId(task)) ?? 0;
  }

  /** Whether the queue's own item says that no permit is free. */
  hasNoPermitFor(task: Task): boolean {
    const item = this.ledger.get({ pk: `QP#${task.namespace}#${task.queue}`, sk: "QP" })?.item;
    return (item?.holders?.SS.length ?? 0) >= this.capOf(task);
  }

  #atWork(task: Task): Map<string, string> {
    const runs = this.#runs.get(queueId(task)) ?? new Map<string, string>();
    for (const [token, worker] of runs) if (!tokensOf(this.ledger.worker(worker)).includes(token)) runs.delete(token);
    this.#runs.set(queueId(task), runs);
    return runs;
  }

  #starts(task: Task): void {
    const { size } = this.#atWork(task).set(task.status.token, task.status.worker);
    this.lastFullAt(task);
    if (size <= this.capOf(task)) return;
    this.world.fail(new BrokenPromise(7, `the queue ${task.queue} runs ${size} tasks, and allows ${this.capOf(task)}`));
  }
}
