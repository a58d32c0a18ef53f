// A move changes what a waiting task asks for, and nothing else about it.

import { followForks } from "../../features/forks/members.rules.ts";
import { parkedClocks } from "../../matching/waiting.rules.ts";
import { type Config, queueConfig } from "../../protocol/config.ts";
import { canonicalJson } from "../../protocol/json.ts";
import type { Move } from "../../protocol/tasks.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import { type Draft, isIn, mergeOptions, type Task } from "../../tasks/task.rules.ts";

const PLACEMENT = ["node", "requires", "needs", "priority"] as const;

/** On another queue, that queue's defaults take the place of the first one's, where they decide who runs the task. */
function withQueue(task: Task, queue: string, config: Config): Task {
  if (queue === task.queue) return task;
  const { defaults } = queueConfig(config, task.namespace, queue);
  const { options, defaulted = [] } = task;
  const open = PLACEMENT.filter((name) => options[name] === undefined || defaulted.includes(name));
  const kept = defaulted.filter((name) => !open.some((one) => one === name));
  return {
    ...task,
    queue,
    movedFrom: task.movedFrom ?? task.queue,
    options: mergeOptions(options, Object.fromEntries(open.map((name) => [name, defaults[name] ?? null]))),
    defaulted: [...kept, ...open.filter((name) => defaults[name] !== undefined)],
  };
}

/** The task with its new queue and options, or undefined where it has those already. */
export function withMove(task: Task, { queue = task.queue, ...changes }: Move, config: Config): Task | undefined {
  const onQueue = withQueue(task, queue, config);
  const options = mergeOptions(onQueue.options, changes);
  if (queue === task.queue && canonicalJson(options) === canonicalJson(task.options)) return undefined;
  const given = PLACEMENT.filter((name) => changes[name] !== undefined);
  const defaulted = onQueue.defaulted?.filter((name) => !given.some((one) => one === name));
  const { defaults } = queueConfig(config, task.namespace, queue);
  const names = PLACEMENT.filter((name) => defaults[name] !== undefined && options[name] === undefined);
  const cleared = names.length > 0 ? { queue, names } : undefined;
  return { ...onQueue, options, cleared, defaulted: defaulted?.length ? defaulted : undefined };
}

/**
 * A task that waits for a worker is placed afresh, by its age. One in a group's line stays where it is, unless its priority
 * decides that. A parent tells its fork. `pausedMs` is how long the new queue has been paused in all.
 */
export function afterMove(before: Task, moved: Task, pausedMs: number, rules: RuleContext): Draft {
  if (!isIn(before, "parked")) return moved.fork ? followForks(moved, rules) : moved;
  const { priority, group } = moved.options;
  const keepsPlace = before.status.forGroup && (group?.ordered || priority === before.options.priority);
  if (!keepsPlace) return { ...moved, status: { state: "ready" } };
  return { ...moved, status: { ...before.status, ...parkedClocks(before, moved.queue, rules.now, pausedMs) } };
}
