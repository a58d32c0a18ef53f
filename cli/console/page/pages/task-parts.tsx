import type { ComponentChildren } from "preact";
import type { TaskState } from "../../../../shared/protocol/tasks.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import { childProgress } from "../../../output/words.ts";
import type { ListedTask, TaskRow } from "../../jobs.ts";
import { ChangeButton } from "../buttons.tsx";
import { Badge, Note, QueueLink, TaskLink, type Tone, When } from "../parts.tsx";
import { usePlace } from "../place.ts";
import type { Column } from "../table.tsx";

export const STATE_TONES: Record<TaskState, Tone> = {
  delayed: "held",
  parked: "slow",
  running: "busy",
  suspended: "held",
  completed: "fine",
  failed: "failed",
  cancelled: "plain",
};

/** A task that was continued is stored as completed, which says nothing of how its job ended. */
export function TaskBadge({ task: { state, stuck, continuedAs } }: { task: TaskRow }) {
  if (continuedAs !== undefined) return <Badge tone="plain">continued</Badge>;
  return <Badge tone={stuck ? "stuck" : STATE_TONES[state]}>{state}</Badge>;
}

export function taskNote(task: ListedTask): ComponentChildren {
  const { continuedAs, latest, timesOutAt } = task;
  if (latest) {
    return (
      <>
        <div class="note">
          now <TaskBadge task={latest} /> at <LatestLink task={latest} />
        </div>
        {taskNote(latest)}
      </>
    );
  }
  if (continuedAs !== undefined) {
    return (
      <span class="note">
        as <TaskLink id={continuedAs} />
      </span>
    );
  }
  const text = causeOf(task);
  return (
    <>
      {text && <Note text={text} />}
      {timesOutAt && (
        <div class="note">
          times out <When time={timesOutAt} />
        </div>
      )}
    </>
  );
}

const LatestLink = ({ task }: { task: TaskRow }) => (
  <a href={usePlace().href("task", { id: task.id })}>{task.activity}</a>
);

function causeOf(task: TaskRow): string | undefined {
  const { reason, error, children, hasChildrenToWaitFor, waitsInStep } = task;
  if (task.waitsForWarmUntil !== undefined) return "waits for a warm worker";
  if (waitsInStep !== undefined) return `in the step ${quote(waitsInStep)}`;
  return reason ?? (hasChildrenToWaitFor && children ? childProgress(children) : error?.message);
}

export const TASK_COLUMNS: Column<ListedTask>[] = [
  { name: "Task", kind: "name", cell: ({ id }) => <TaskLink id={id} /> },
  { name: "State", cell: (task) => <TaskBadge task={task} /> },
  { name: "Queue", kind: "name", cell: ({ queue }) => <QueueLink queue={queue} /> },
  { name: "Activity", kind: "name", cell: ({ activity }) => activity },
  { name: "Attempt", kind: "figure", cell: ({ attempt }) => attempt },
  { name: "Submitted", cell: ({ createdAt }) => <When time={createdAt} /> },
  { name: "Note", kind: "prose", cell: taskNote },
];

/** A child is retried only with its job. */
const JobLink = ({ root }: { root: string }) => <a href={usePlace().href("task", { id: root })}>See its job</a>;

function RetryButton(task: TaskRow) {
  const { id, run, cleanup } = task;
  if (cleanup?.id !== undefined && !cleanup.hasEnded) return <span>Retry waits for its cleanup</span>;
  return <ChangeButton label="Retry" name="tasks.retry" args={{ id, run }} question={questionOnRetry(task)} />;
}

function questionOnRetry({ id, state, cleanup }: TaskRow): string | undefined {
  if (cleanup?.id !== undefined) {
    return `Retry ${quote(id)}? Its cleanup has ended, so the job begins again from its first task, with no stored steps.`;
  }
  return state === "cancelled" ? `Retry ${quote(id)}, though it was cancelled?` : undefined;
}

function effectOfCancel({ hasChildrenToWaitFor, isChild, cleanup }: TaskRow): string {
  const own = hasChildrenToWaitFor ? "Its unfinished children are cancelled too." : "A running handler is aborted.";
  if (cleanup) return `${own} Its cleanup, ${quote(cleanup.activity)}, then runs.`;
  return isChild ? `${own} Its job then fails, unless the fork's onFailure is "continue".` : own;
}

export function taskActions(task: TaskRow) {
  const { id, root, run, state, nextRunAt, suspendedOn, suspension, isChild, skipped } = task;
  const canBeRetried = (state === "failed" || state === "cancelled") && !skipped;
  const key = suspendedOn === undefined ? "" : `, which waits for ${quote(suspendedOn)}`;
  return (
    <>
      {skipped && <span>Skipped by its sequence</span>}
      {canBeRetried && (isChild ? <JobLink root={root} /> : <RetryButton {...task} />)}
      {nextRunAt !== undefined && (
        <ChangeButton
          label="Run now"
          name="tasks.runNow"
          args={{ id, run }}
          question={`Run ${quote(id)} now, ahead of its time?`}
        />
      )}
      {suspension !== undefined && (
        <ChangeButton
          label="Resume"
          name="tasks.resume"
          args={{ id, suspension, json: "" }}
          question={`Resume ${quote(id)}${key}?`}
          inputs={[{ name: "json", label: "Value, as JSON (optional)", kind: "json" }]}
        />
      )}
      {!["completed", "failed", "cancelled"].includes(state) && (
        <ChangeButton
          label="Cancel"
          name="tasks.cancel"
          args={{ id }}
          question={`Cancel ${quote(id)}? ${effectOfCancel(task)}`}
        />
      )}
    </>
  );
}
