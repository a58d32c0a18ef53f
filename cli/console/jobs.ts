import { nobodyServes } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";

/** A task as a list shows it. */
export type TaskRow = ReturnType<typeof taskRow>;

export function taskRow(task: TaskDescription) {
  const { id, queue, activity, state, reason, attempt, run, createdAt, suspendedOn, suspension, continuedAs } = task;
  const error = task.error && { code: task.error.code, message: task.error.message };
  const stuck = nobodyServes(reason);
  return {
    id,
    queue,
    activity,
    state,
    reason,
    stuck,
    attempt,
    run,
    createdAt,
    suspendedOn,
    suspension,
    continuedAs,
    error,
  };
}

/** A task as its own page shows it. */
export const detailed = (task: TaskDescription) => ({ ...taskRow(task), ...task, error: task.error });
