import type { Client } from "../../sdk/index.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { nobodyServes } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";

/** A handler may continue for ever, and each step costs an invocation. */
const STEPS_FOLLOWED = 25;

/** A task as a list shows it. */
export type TaskRow = ReturnType<typeof taskRow>;

export function taskRow(task: TaskDescription) {
  const { id, queue, activity, state, reason, attempt, run, createdAt, suspendedOn, continuedAs } = task;
  const error = task.error && { code: task.error.code, message: task.error.message };
  const stuck = nobodyServes(reason);
  return { id, queue, activity, state, reason, stuck, attempt, run, createdAt, suspendedOn, continuedAs, error };
}

/** A task as its own page shows it. */
export const detailed = (task: TaskDescription) => ({ ...taskRow(task), ...task, error: task.error });

/** Undefined where the task is past its retention, or is a continuation that is still to be made. */
export async function findTask(client: Client, namespace: string, id: string): Promise<TaskDescription | undefined> {
  try {
    return await client.task(id, { namespace }).describe();
  } catch (error) {
    if (error instanceof TaskberthError && error.code === "NOT_FOUND") return undefined;
    throw error;
  }
}

/** The task and those that it was continued as. The last has a `continuedAs` where the job's end was not reached. */
export async function stepsOf(client: Client, first: TaskDescription): Promise<TaskDescription[]> {
  const steps = [first];
  for (let id = first.continuedAs; id !== undefined && steps.length < STEPS_FOLLOWED; ) {
    const next = await findTask(client, first.namespace, id);
    if (next) steps.push(next);
    id = next?.continuedAs;
  }
  return steps;
}

/** Where the job that began as `id` stands, and how many invocations it took to find that out. */
export async function jobOf(client: Client, namespace: string, id: string): Promise<{ task?: TaskRow; calls: number }> {
  const first = await findTask(client, namespace, id);
  const steps = first ? await stepsOf(client, first) : [];
  const last = steps.at(-1);
  return { task: last && taskRow(last), calls: Math.max(1, steps.length) };
}
