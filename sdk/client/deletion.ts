import { groupBy } from "../../shared/protocol/collections.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { type Deleted, isAnotherJob, type TaskDescription, type TaskFilter } from "../../shared/protocol/tasks.ts";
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
export async function deleteJob(
  connection: Connection,
  args: { id: string; ifEnded?: boolean; ifCurrent?: boolean },
  options: CallOptions,
) {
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

/** A job's latest task is neither a child nor a cleanup, and has not been continued. Nor has its job begun again. */
export const seemsLatest = ({ childIndex, ended, continuedAs }: TaskDescription) =>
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
  const matches: Match[] = [];
  for await (const task of tasks()) {
    const { id, root, createdAt } = task;
    if (isByTagsAlone || seemsLatest(task)) matches.push({ id, root, createdAt, seemsLatest: seemsLatest(task) });
  }

  const counts: DeleteCounts = { deleted: 0 };
  const refusals = new Map<string, TaskberthError>();
  await inLanes(
    groupBy(matches, ({ root }) => root),
    async (ofJob) => {
      const state = await deleteMatches(connection, ofJob, { hasTags, isByTagsAlone }, limits).catch(
        (error: unknown) => {
          if (!isRefusal(error, "INVALID_STATE")) throw error;
          refusals.set(ofJob[0].root, error);
        },
      );
      if (state === "deleted" || state === "deleting") counts.deleted++;
      if (state === "deleting") counts.pending = (counts.pending ?? 0) + 1;
      if (state === "unfinished") counts.unfinished = (counts.unfinished ?? 0) + 1;
      onProgress?.({ ...counts });
    },
  );

  const [first] = refusals.values();
  if (!first) return counts;
  const message = `${counts.deleted} of the jobs were deleted, and ${refusals.size} refused. ${first.message}`;
  throw new TaskberthError("INVALID_STATE", message, {
    details: { ...first.details, ...counts, refused: [...refusals.keys()] },
  });
}

const isRefusal = (error: unknown, code: string): error is TaskberthError =>
  error instanceof TaskberthError && error.code === code;

function unlessGone(error: unknown): undefined {
  if (!isRefusal(error, "NOT_FOUND")) throw error;
}

type Match = Pick<TaskDescription, "id" | "root" | "createdAt"> & { seemsLatest: boolean };

/** Deletes what a filter has matched under one `root`. That id may have been used again, so each match is named itself. */
async function deleteMatches(
  connection: Connection,
  matches: Match[],
  { hasTags, isByTagsAlone }: { hasTags: boolean; isByTagsAlone: boolean },
  options: CallOptions,
) {
  let outcome: Deleted["state"] | undefined;
  for (const { id } of matches.filter((match) => match.seemsLatest)) {
    const state = await deleteJob(connection, { id, ifEnded: !hasTags, ifCurrent: true }, options).catch(unlessGone);
    if (state !== "superseded") outcome ??= state;
  }
  if (outcome || !isByTagsAlone) return outcome;

  // A search by tags is for all of somebody's data, so a part that has them must not be passed over in silence.
  for (const { id, root, createdAt } of matches) {
    const first = await connection.producer("describe", { id: root }, options).catch(unlessGone);
    if (first && !isAnotherJob(Date.parse(first.createdAt), Date.parse(createdAt))) {
      const message =
        `Task ${quote(id)} has the tags, but it is only a part of the job ${quote(root)}, whose latest task lacks them. ` +
        "Delete that job by its id.";
      throw new TaskberthError("INVALID_STATE", message, { details: { root } });
    }
    outcome = (await deleteJob(connection, { id }, options).catch(unlessGone)) ?? outcome;
  }
  return outcome;
}
