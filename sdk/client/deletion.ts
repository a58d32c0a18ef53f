import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { Deleted, TaskDescription, TaskFilter } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import type { CallOptions, Connection } from "../connection/connection.ts";
import { inLanes } from "./lanes.ts";

export interface DeleteCounts {
  /** The jobs that are gone, and those that are `pending`. */
  deleted: number;
  /** How many of them are erased only once their cleanups have ended. It is left out where there are none. */
  pending?: number;
  /** Jobs that were left alone, since only a filter with tags deletes an unfinished one. It is left out where there are none. */
  unfinished?: number;
}

/** Asks until the job is gone, or has to wait for its cleanup. */
export async function deleteJob(connection: Connection, args: { id: string; ifEnded?: boolean }, options: CallOptions) {
  let answer: Deleted;
  do answer = await connection.producer("delete", args, options);
  while (answer.more);
  return answer.state;
}

function refuseFilter({ state, tags = {}, order: _, ...others }: TaskFilter): void {
  const refuse = (why: string) => new TaskberthError("INVALID_REQUEST", `Invalid filter: ${why}.`);
  const hasTags = Object.keys(tags).length > 0;
  if (!hasTags && state === undefined && Object.values(others).every((value) => value === undefined)) {
    throw refuse("it is empty, and would delete every job. Give at least a queue, a state or a tag");
  }
  if (!hasTags && state !== undefined && !["completed", "failed", "cancelled"].includes(state)) {
    throw refuse(`a ${state} job is unfinished, and is deleted only by its id or by a tag. Cancel it first`);
  }
}

/** A job's latest task is neither a child nor a cleanup, and has not been continued. */
const isLatest = ({ childIndex, ended, continuedAs }: TaskDescription) =>
  childIndex === undefined && ended === undefined && continuedAs === undefined;

/** Deletes every job whose latest task is among `tasks`. A refusal stops no other job, and is thrown at the end. */
export async function deleteJobs(
  connection: Connection,
  filter: TaskFilter,
  tasks: () => AsyncIterable<TaskDescription>,
  options: CallOptions & { onProgress?: (counts: DeleteCounts) => void },
): Promise<DeleteCounts> {
  refuseFilter(filter);
  const { onProgress, ...limits } = options;
  const { tags = {}, order: _, ...others } = filter;
  const hasTags = Object.keys(tags).length > 0;
  const isByTagsAlone = hasTags && Object.values(others).every((value) => value === undefined);

  // All are listed first, since a listing by `root` or `parent` follows the very tasks that are being erased.
  const jobs = new Set<string>();
  const parts: { id: string; root: string }[] = [];
  for await (const task of tasks()) {
    if (isLatest(task)) jobs.add(task.root);
    else if (isByTagsAlone) parts.push({ id: task.id, root: task.root });
  }

  const counts: DeleteCounts = { deleted: 0 };
  const refusals = new Map<string, TaskberthError>();
  await inLanes(jobs, async (id) => {
    const state = await deleteJob(connection, { id, ifEnded: !hasTags }, limits).catch((error: unknown) => {
      if (isRefusal(error, "INVALID_STATE")) refusals.set(id, error);
      else if (!isRefusal(error, "NOT_FOUND")) throw error;
    });
    if (state === "deleted" || state === "deleting") counts.deleted++;
    if (state === "deleting") counts.pending = (counts.pending ?? 0) + 1;
    if (state === "unfinished") counts.unfinished = (counts.unfinished ?? 0) + 1;
    onProgress?.({ ...counts });
  });

  // A search by tags is for all of somebody's data, so a part that has them must not be passed over in silence.
  const strays = parts.filter(({ root }) => !jobs.has(root));
  for (const { id, root } of strays) {
    if (refusals.has(root)) continue;
    const refusal = await deletePart(connection, { id, root }, limits);
    if (refusal) refusals.set(root, refusal);
  }
  const [first] = refusals.values();
  if (!first) return counts;
  const message = `${counts.deleted} of the jobs were deleted, and ${refusals.size} refused. ${first.message}`;
  throw new TaskberthError("INVALID_STATE", message, {
    details: { ...first.details, ...counts, refused: [...refusals.keys()] },
  });
}

const isRefusal = (error: unknown, code: string): error is TaskberthError =>
  error instanceof TaskberthError && error.code === code;

/** Deletes a task whose job has otherwise gone. Where the job is still there, it gives the refusal. */
async function deletePart(connection: Connection, { id, root }: { id: string; root: string }, options: CallOptions) {
  const unlessGone = (error: unknown) => {
    if (!isRefusal(error, "NOT_FOUND")) throw error;
  };
  if (!(await connection.producer("describe", { id: root }, options).catch(unlessGone))) {
    return void (await deleteJob(connection, { id }, options).catch(unlessGone));
  }
  const message =
    `Task ${quote(id)} has the tags, but it is only a part of the job ${quote(root)}, whose latest task lacks them. ` +
    "Delete that job by its id.";
  return new TaskberthError("INVALID_STATE", message, { details: { root } });
}
