import type { Client } from "../../sdk/index.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";

/** With `follow`, the latest task of its chain. Undefined where it is past its retention, or is still to be made. */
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

/** The task itself or, where it was continued, the task that it has reached. */
export async function latestTask(client: Client, task: TaskDescription): Promise<TaskDescription> {
  if (task.continuedAs === undefined) return task;
  return (await findTask(client, task.namespace, task.id, { follow: true })) ?? task;
}

/** Whether it is a child of a fork, or a continuation of one. Such a task is retried only with its job. */
export const isChild = ({ childIndex }: Pick<TaskDescription, "childIndex">): boolean => childIndex !== undefined;

/** The id of the cleanup that a job which has ended with this task is still kept for. */
export function unfinishedCleanupOf({ cleanup }: Pick<TaskDescription, "cleanup">): string | undefined {
  return cleanup?.hasEnded ? undefined : cleanup?.id;
}

/** The child that made a task fail. */
export function failedChildOf({ state, error }: TaskDescription): string | undefined {
  const id = state === "failed" && error?.code === "CHILD_FAILED" ? error.details.childId : undefined;
  return typeof id === "string" ? id : undefined;
}
