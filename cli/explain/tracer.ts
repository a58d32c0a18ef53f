import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import type { GroupDescription } from "../../shared/protocol/groups.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { findTask, stepsOf } from "../chains.ts";
import type { Finding, Surroundings } from "./finding.ts";
import { explainGroup, explainWaitInGroup, type GroupCase } from "./group.ts";
import type { Blocker } from "./holders.ts";
import { explainTask, explainWaitForTask } from "./task.ts";

const HOLDERS_READ = 5;

/**
 * Follows a wait to its root: from a debounced task to the one before it, from a group to the tasks that hold its permits
 * or its turn, and from those to their queues. The holder of a permit waits for no other task, so the trail ends there.
 */
export class Tracer {
  /** How many invocations it has made. */
  calls = 0;
  readonly #client: Client;
  readonly #around: Surroundings;
  readonly #queues = new Map<string, Promise<QueueDescription>>();

  constructor(client: Client, around: Surroundings) {
    this.#client = client;
    this.#around = around;
  }

  async explainTask(task: TaskDescription): Promise<Finding> {
    const earlier = task.waitsForTask === undefined ? undefined : await this.#latestStep(task, task.waitsForTask);
    if (!earlier) return this.#explainOwnWait(task);
    return explainWaitForTask(task, await this.#explainOwnWait(earlier), this.#around);
  }

  async explainGroup(group: GroupDescription): Promise<Finding> {
    return explainGroup(await this.#caseOf(group), this.#around);
  }

  async #explainOwnWait(task: TaskDescription): Promise<Finding> {
    const key = task.options.group?.key;
    if (!task.waitsForGroup || key === undefined) return explainTask(task, await this.#queueOf(task), this.#around);
    this.calls += 1;
    const group = await this.#client.groups.describe(key, { namespace: task.namespace });
    return explainWaitInGroup(task, await this.#caseOf(group), this.#around);
  }

  async #caseOf(group: GroupDescription): Promise<GroupCase> {
    if (group.paused) return { group, holders: [] };
    if (group.permits === 0 && group.turn !== null) {
      const step = await this.#latestStep(group, group.turn);
      return { group, holders: [], turn: step && (await this.#withQueue(step)) };
    }
    const ids = group.holders.slice(0, HOLDERS_READ);
    this.calls += ids.length;
    const tasks = await inParallel(ids, (id) => findTask(this.#client, group.namespace, id));
    const found = tasks.filter((task) => task !== undefined);
    return { group, holders: await inParallel(found, (task) => this.#withQueue(task)) };
  }

  async #latestStep({ namespace }: { namespace: string }, id: string): Promise<TaskDescription | undefined> {
    const first = await findTask(this.#client, namespace, id);
    const steps = first ? await stepsOf(this.#client, first) : [];
    this.calls += Math.max(1, steps.length);
    return steps.at(-1);
  }

  async #withQueue(task: TaskDescription): Promise<Blocker> {
    return { task, queue: await this.#queueOf(task) };
  }

  #queueOf({ queue, namespace }: TaskDescription): Promise<QueueDescription> {
    const known = this.#queues.get(queue);
    if (known) return known;
    this.calls += 1;
    const described = this.#client.queues.describe(queue, { namespace });
    this.#queues.set(queue, described);
    return described;
  }
}
