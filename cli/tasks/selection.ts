// Which tasks a change by filter is made to. A fork's children are retried, and where possible cancelled, with their job.
import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { groupBy, sumOf } from "../../shared/protocol/collections.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { REQUESTS_AT_ONCE } from "../output/listing.ts";
import { childCount, count, names } from "../output/words.ts";
import { failedChildOf, findTask, isChild, unfinishedCleanupOf } from "./jobs.ts";

/** What is kept of each task that matches, since there may be millions. */
export type Match = Pick<TaskDescription, "id" | "queue" | "root" | "childIndex" | "cleanup" | "ended">;

export const matchOf = ({ id, queue, root, childIndex, cleanup, ended }: Match): Match => ({
  id,
  queue,
  root,
  childIndex,
  cleanup,
  ended,
});

export interface Selection {
  ids: string[];
  queues: string[];
  /** Sentences on the matches that are left out, or are changed through their jobs. */
  notes: string[];
}

export function selectionOf(tasks: Match[], notes: string[] = []): Selection {
  return { ids: [...new Set(tasks.map(({ id }) => id))], queues: [...new Set(tasks.map(({ queue }) => queue))], notes };
}

/** A failed child stands for its job, where a child's failure is what ended that. Any other child is left out. */
export async function selectForRetry(client: Client, namespace: string | undefined, matches: Match[]) {
  const jobs = await inParallel(
    groupBy(matches.filter(isChild), ({ root }) => root),
    async (children) => {
      const latest = await findTask(client, namespace, children[0].root, { follow: true });
      return { children: children.length, failedJob: latest && failedChildOf(latest) ? [matchOf(latest)] : [] };
    },
    REQUESTS_AT_ONCE,
  );
  const failedJobs = jobs.flatMap(({ failedJob }) => failedJob);
  const leftOut = sumOf(jobs, ({ children, failedJob }) => (failedJob.length > 0 ? 0 : children));
  const throughJobs = `Children are retried through ${count(failedJobs.length, "failed job")}, of which only what did not complete runs again.`;
  const alone = `Left out: ${childCount(leftOut)}, since a child is retried only with a job that has failed because of one.`;
  return afterCleanups(
    [...matches.filter((task) => !isChild(task)), ...failedJobs],
    [...(failedJobs.length > 0 ? [throughJobs] : []), ...(leftOut > 0 ? [alone] : [])],
  );
}

/** Leaves out each job whose cleanup has not ended, or is itself about to be retried, since its retry would be refused. */
function afterCleanups(tasks: Match[], notes: string[]): Selection {
  const ids = new Set<string | undefined>(tasks.map(({ id }) => id));
  const mustWait = (task: Match) => unfinishedCleanupOf(task) !== undefined || ids.has(task.cleanup?.id);
  const ready = tasks.filter((task) => !mustWait(task));
  const waiting = selectionOf(tasks.filter(mustWait)).ids;
  const beginning = selectionOf(ready.filter(({ cleanup }) => cleanup?.id !== undefined)).ids;
  const leftOut = `Left out: ${count(waiting.length, "job")} whose cleanup must end first (${names(waiting)}). Retry again after that.`;
  const again = `To begin again from the first task, with no stored steps: ${count(beginning.length, "job")} whose cleanup has ended.`;
  return selectionOf(ready, [
    ...notes,
    ...(beginning.length > 0 ? [again] : []),
    ...(waiting.length > 0 ? [leftOut] : []),
  ]);
}

/**
 * A child that was cancelled ahead of its job would make the job fail, so it is left to the job's own cancel.
 * A cleanup has its job's queue and tags, and is cancelled only by its id.
 */
export function selectForCancel(all: Match[]): Selection {
  const matches = all.filter(({ ended }) => !ended);
  const cleanups = all.length - matches.length;
  const jobs = new Set(matches.filter((task) => !isChild(task)).map(({ root }) => root));
  const tasks = matches.filter((task) => !isChild(task) || !jobs.has(task.root));
  const [withJob, alone] = [matches.length - tasks.length, tasks.filter(isChild).length];
  return selectionOf(tasks, [
    ...(cleanups > 0 ? [`Left out: ${count(cleanups, "cleanup")}. To cancel a cleanup, give its id.`] : []),
    ...(withJob > 0 ? [`Cancelled with their jobs, and not counted: ${childCount(withJob)}.`] : []),
    ...(alone > 0
      ? [
          `The matches include ${childCount(alone)}. A cancelled child fails its job, unless the fork's onFailure is "continue".`,
        ]
      : []),
  ]);
}
