import type { Client } from "../../sdk/index.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";

/** With `follow`, the step that the task has reached. Undefined where it is past its retention, or is still to be made. */
export async function findTask(
  client: Client,
  namespace: string | undefined,
  id: string,
  { follow = false } = {},
): Promise<TaskDescription | undefined> {
  try {
    return await client.task(id, { namespace }).describe({ follow });
  } catch (error) {
    if (error instanceof TaskberthError && error.code === "NOT_FOUND") return undefined;
    throw error;
  }
}

/** The task itself or, where it was continued, the step that it has reached. */
export async function latestStep(client: Client, task: TaskDescription): Promise<TaskDescription> {
  if (task.continuedAs === undefined) return task;
  return (await findTask(client, task.namespace, task.id, { follow: true })) ?? task;
}

/** Whether it is a child of a fork, or a later step of one. Such a task is retried only with its job. */
export const isChild = ({ childIndex }: Pick<TaskDescription, "childIndex">): boolean => childIndex !== undefined;

/** The child that made a task fail. */
export function failedChildOf({ state, error }: TaskDescription): string | undefined {
  const id = state === "failed" && error?.code === "CHILD_FAILED" ? error.details.childId : undefined;
  return typeof id === "string" ? id : undefined;
}
