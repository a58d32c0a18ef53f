import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { present } from "../../shared/protocol/collections.ts";
import type { GroupDescription } from "../../shared/protocol/groups.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { REQUESTS_AT_ONCE } from "../output/listing.ts";
import { failedChildOf, findTask } from "../tasks/jobs.ts";
import {
  type ChildCase,
  casesOf,
  explainCircle,
  explainFailureOfChild,
  explainUnfollowed,
  explainWaitForChildren,
} from "./children.ts";
import { asCleanup, withCleanup } from "./cleanup.ts";
import type { Finding, Surroundings } from "./finding.ts";
import { explainGroup, explainWaitInGroup, type GroupCase } from "./group.ts";
import { type Blocker, idleHolderReason, isParkedOnQueue } from "./holders.ts";
import { type Alike, explainParked, explainTask, explainWaitForTask } from "./task.ts";

const HOLDERS_READ = 5;
const CHILDREN_READ = { first: 10, deeper: 3 };
/** After this many invocations, no wait is followed further. */
const MOST_CALLS = 60;

/** The tasks whose waits have led to this one, starting with the one that was asked about. */
type Trail = TaskDescription[];

/**
 * Follows a wait to its root: from a parent to its children, from a job to its cleanup, from a debounced task to
 * the one before it, from a group to the tasks that hold its permits or its turn, and from those to their queues.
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

  async explainTask(task: TaskDescription, trail: Trail = []): Promise<Finding> {
    const own = await this.#explainAlone(task, trail);
    const id = task.cleanup?.id;
    const cleanup = id === undefined || this.calls >= MOST_CALLS ? undefined : await this.#find(id);
    if (!cleanup) return asCleanup(task, own);
    return withCleanup(task, own, { task: cleanup, finding: await this.#explainAlone(cleanup, [...trail, task]) });
  }

  async #explainAlone(task: TaskDescription, trail: Trail): Promise<Finding> {
    const metAt = trail.findIndex(({ id }) => id === task.id);
    if (metAt >= 0) return explainCircle([task, ...trail.slice(metAt + 1)], this.#around);
    const waitsForOthers = task.waitsForChildren ?? task.waitsForTask ?? task.waitsForGroup;
    if (waitsForOthers && this.calls >= MOST_CALLS) return explainUnfollowed(task, this.#around);

    const onward = [...trail, task];
    if (task.waitsForChildren) return this.#explainParent(task, task.waitsForChildren, onward);
    const earlier = task.waitsForTask === undefined ? undefined : await this.#find(task.waitsForTask);
    if (earlier) return explainWaitForTask(task, await this.explainTask(earlier, onward), this.#around);
    const key = task.options.group?.key;
    if (task.waitsForGroup && key !== undefined) return this.#explainWaitInGroup(task, key, onward);

    const own = explainTask(task, await this.#queueOf(task), this.#around);
    const culprit = await this.#firstToFail(task);
    if (culprit === task) return own;
    return explainFailureOfChild(own, explainTask(culprit, await this.#queueOf(culprit), this.#around));
  }

  async explainGroup(group: GroupDescription): Promise<Finding> {
    return explainGroup(await this.#caseOf(group, []), this.#around);
  }

  async #explainParent(task: TaskDescription, ids: string[], trail: Trail): Promise<Finding> {
    const sample = ids.slice(0, trail.length === 1 ? CHILDREN_READ.first : CHILDREN_READ.deeper);
    const children = await inParallel(sample, (id) => this.#find(id), REQUESTS_AT_ONCE);
    const unfinished = children.filter(present).filter(({ finishedAt }) => finishedAt === undefined);
    const cases: ChildCase[] = [];
    // One case at a time, so that the likeliest cause is followed before the calls run out.
    for (const alike of casesOf(unfinished)) cases.push({ alike, finding: await this.#explainAlike(alike, trail) });
    return explainWaitForChildren(task, sample.length, cases);
  }

  async #explainAlike(alike: Alike, trail: Trail): Promise<Finding> {
    const [first] = alike;
    if (!isParkedOnQueue(first)) return this.explainTask(first, trail);
    return explainParked(alike, await this.#queueOf(first), this.#around);
  }

  /** The descendant whose failure has made this task fail, or else the task itself. Forks are at most 32 deep. */
  async #firstToFail(task: TaskDescription): Promise<TaskDescription> {
    const id = failedChildOf(task);
    const child = id === undefined ? undefined : await this.#find(id);
    return child?.error && child.finishedAt ? this.#firstToFail(child) : task;
  }

  async #explainWaitInGroup(task: TaskDescription, key: string, trail: Trail): Promise<Finding> {
    this.calls += 1;
    const group = await this.#client.groups.describe(key, { namespace: task.namespace });
    // With any other reason, the turn is that of the task's own job.
    const turn = task.reason === "GROUP_AT_LIMIT" ? group.turn : null;
    return explainWaitInGroup(task, await this.#caseOf({ ...group, turn }, trail), this.#around);
  }

  async #caseOf(group: GroupDescription, trail: Trail): Promise<GroupCase> {
    if (group.paused) return { group, holders: [], late: [] };
    if (group.permits === 0 && group.turn !== null) {
      const task = await this.#find(group.turn);
      const waitsHere = task?.waitsForGroup && task.options.group?.key === group.key;
      if (!task || waitsHere) return { group, holders: [], late: [] };
      return { group, holders: [], late: [], turn: { task, finding: await this.explainTask(task, trail) } };
    }
    const read = await inParallel(group.holders.slice(0, HOLDERS_READ), async (id) => {
      const task = await this.#find(id, false);
      return { id, task, isLate: idleHolderReason(group, id, task) === "DISPATCH_DELAYED" };
    });
    const late = read.filter(({ isLate }) => isLate).map(({ id }) => id);
    const others = read.flatMap(({ task, isLate }) => (task && !isLate ? [task] : []));
    return { group, holders: await inParallel(others, (task) => this.#withQueue(task)), late };
  }

  #find(id: string, follow = true): Promise<TaskDescription | undefined> {
    this.calls += 1;
    return findTask(this.#client, this.#around.namespace, id, { follow });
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
