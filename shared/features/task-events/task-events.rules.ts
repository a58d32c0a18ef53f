import type { Event } from "../../diagnosis/events.rules.ts";
import { queueConfig } from "../../protocol/config.ts";
import { digest } from "../../table/digest.rules.ts";
import { owe } from "../../table/outbox.rules.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import { rootOf } from "../../tasks/jobs.rules.ts";
import { runsOf } from "../../tasks/runs.rules.ts";
import { type Draft, hasEnded, originFields } from "../../tasks/task.rules.ts";
import { traitsOf } from "../../tasks/traits.rules.ts";

const TYPES = { completed: "TaskCompleted", failed: "TaskFailed", cancelled: "TaskCancelled" } as const;

/** The event that tells of a task's end. `endsJob` is false for a child, a cleanup, and a task that has been continued. */
export function taskEvent(task: Draft): Event | undefined {
  if (!hasEnded(task)) return undefined;
  const { namespace, queue, activity, id: taskId, attempt, status, options } = task;
  const continuedAs = status.state === "completed" ? status.continuedAs : undefined;
  const error = status.state === "failed" ? { code: status.error.code, message: status.error.message } : undefined;
  const job = { root: rootOf(task), tags: options.tags, endsJob: !task.root && !continuedAs };
  const outcome = { continuedAs, error, cleanup: task.cleanupTask?.id };
  const { worker, node } = runsOf(task).at(-1) ?? {};
  const detail = {
    namespace,
    queue,
    activity,
    taskId,
    attempt,
    worker,
    node,
    ...job,
    ...originFields(task),
    ...outcome,
  };
  const type = TYPES[status.state];
  return { id: digest([type, namespace, taskId, status.at]), namespace, type, time: status.at, detail };
}

/** The end of a task is published if its queue asks for that. */
export function followWithEvent(task: Draft, { now, config }: RuleContext): Draft {
  const wanted = traitsOf(task).onRecord && queueConfig(config, task.namespace, task.queue).taskEvents;
  const event = wanted ? taskEvent(task) : undefined;
  return event ? owe(task, [{ type: "publishEvent", event }], now) : task;
}
