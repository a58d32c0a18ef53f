import type { Client } from "../../sdk/index.ts";
import { nobodyServes } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { type Entry, outlineOf, readJob } from "../tasks/job-tree.ts";
import { isChild } from "../tasks/jobs.ts";
import { timelineOf } from "../tasks/timeline.ts";
import { shown } from "./payloads.ts";

/** With the one more that shows whether the job goes on, these fill two pages of a listing. */
const TASKS_READ = 199;
/** What it costs, at most, to list a job and to find where it stands if it has more tasks than are read. */
const CALLS = { whole: 2, cutShort: 20 };

/** A task as a list shows it. */
export type TaskRow = ReturnType<typeof taskRow>;

export type ListedTask = TaskRow & { latest?: TaskRow };

export function taskRow(task: TaskDescription) {
  const { id, root, queue, activity, state, reason, attempt, run, createdAt, nextRunAt, continuedAs, children } = task;
  const hasChildrenToWaitFor = task.waitsForChildren !== undefined;
  return {
    id,
    root,
    queue,
    activity,
    state,
    reason,
    stuck: nobodyServes(reason),
    waitsForWarmUntil: task.waitsForWarmUntil,
    attempt,
    run,
    createdAt,
    nextRunAt,
    suspendedOn: task.suspendedOn,
    // A resume does not wake a task that waits for its children.
    suspension: hasChildrenToWaitFor ? undefined : task.suspension,
    timesOutAt: task.timesOutAt,
    skipped: task.skipped,
    continuedAs,
    children,
    hasChildrenToWaitFor,
    isChild: isChild(task),
    waitsInStep: task.waitsInStep,
    cleanup: task.cleanup,
    isCleanup: task.ended !== undefined,
    error: task.error && { code: task.error.code, message: task.error.message },
  };
}

/** A task as its own page shows it. */
export function detailed(task: TaskDescription) {
  const row = taskRow(task);
  const payloads = { input: shown(task.input), progress: shown(task.progress), result: shown(task.result) };
  return { ...row, ...task, ...payloads, suspension: row.suspension, error: task.error };
}

function withRows(entry: Entry): Entry<TaskRow> {
  return "task" in entry ? { ...entry, task: taskRow(entry.task), children: entry.children.map(withRows) } : entry;
}

/** The timeline of a task's job, its outline unless the task is all there is to it, and about how many invocations that took. */
export async function outlineJob(client: Client, task: TaskDescription, now: number) {
  const isAlone = (task.parent ?? task.continuedAs ?? task.children ?? task.cleanup?.id) === undefined;
  const job = isAlone ? { tasks: [task], isWhole: true } : await readJob(client, task, TASKS_READ);
  const outline = outlineOf(job, task.id);
  const timeline = timelineOf(job.tasks, outline, now);
  if (isAlone) return { timeline, calls: 0 };
  return { timeline, outline: outline.map(withRows), calls: job.isWhole ? CALLS.whole : CALLS.cutShort };
}
