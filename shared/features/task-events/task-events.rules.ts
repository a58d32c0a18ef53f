import type { Event } from "../../diagnosis/events.rules.ts";
import { queueConfig } from "../../protocol/config.ts";
import { digest } from "../../table/digest.rules.ts";
import { owe } from "../../table/outbox.rules.ts";
import type { RuleContext } from "../../tasks/endings.rules.ts";
import { type Draft, hasEnded, originFields } from "../../tasks/task.rules.ts";
import { traitsOf } from "../../tasks/traits.rules.ts";

/** TaskCompleted or TaskFailed, for a task that has ended in one of those ways. */
export function taskEvent(task: Draft): Event | undefined {
  if (!hasEnded(task) || task.status.state === "cancelled") return undefined;
  const { namespace, queue, activity, id: taskId, attempt, status } = task;
  const outcome =
    status.state === "completed"
      ? { continuedAs: status.continuedAs }
      : { error: { code: status.error.code, message: status.error.message } };
  const detail = { namespace, queue, activity, taskId, attempt, ...originFields(task), ...outcome };
  const type = status.state === "completed" ? "TaskCompleted" : "TaskFailed";
  return { id: digest([type, namespace, taskId, status.at]), namespace, type, time: status.at, detail };
}

/** The end of a task is published if its queue asks for that. */
export function followWithEvent(task: Draft, { now, config }: RuleContext): Draft {
  const wanted = traitsOf(task).onRecord && queueConfig(config, task.namespace, task.queue).taskEvents;
  const event = wanted ? taskEvent(task) : undefined;
  return event ? owe(task, [{ type: "publishEvent", event }], now) : task;
}
