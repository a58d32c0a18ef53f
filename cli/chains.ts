import type { Client } from "../sdk/index.ts";
import { TaskberthError } from "../shared/protocol/errors.ts";
import type { TaskDescription } from "../shared/protocol/tasks.ts";

/** A handler may continue for ever, and each step costs an invocation. */
const STEPS_FOLLOWED = 25;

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
