import type { Client } from "../../sdk/index.ts";
import { nobodyServes } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { findTask, stepsOf } from "../chains.ts";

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

/** Where the job that began as `id` stands, and how many invocations it took to find that out. */
export async function jobOf(client: Client, namespace: string, id: string): Promise<{ task?: TaskRow; calls: number }> {
  const first = await findTask(client, namespace, id);
  const steps = first ? await stepsOf(client, first) : [];
  const last = steps.at(-1);
  return { task: last && taskRow(last), calls: Math.max(1, steps.length) };
}
