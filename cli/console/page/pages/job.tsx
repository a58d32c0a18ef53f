import type { ChildCounts } from "../../../../shared/protocol/tasks.ts";
import { childProgress, unfinishedOf } from "../../../output/words.ts";
import type { Entry } from "../../../tasks/job-tree.ts";
import type { TaskRow } from "../../jobs.ts";
import { Meter, Note, Panel, QueueLink, TaskLink } from "../parts.tsx";
import { usePlace } from "../place.ts";
import { TaskBadge } from "./task-parts.tsx";

interface Props {
  entries: Entry<TaskRow>[];
  /** The task whose page this is. */
  current: string;
}

/** A job's tasks, each with its children beneath it, and then its cleanup. */
export function JobPanel({ root, ...props }: Props & { root: string }) {
  return (
    <Panel title="Job">
      <div class="job">
        <Entries {...props} />
        <a href={usePlace().href("tasks", { root })}>All tasks of this job</a>
      </div>
    </Panel>
  );
}

function Entries({ entries, current }: Props) {
  return (
    <ul>
      {entries.map((entry, at) =>
        "task" in entry ? (
          <li key={entry.task.id}>
            <JobTask {...entry} isCurrent={entry.task.id === current} hasForked={entry.children.length > 0} />
            {entry.children.length > 0 && <Entries entries={entry.children} current={current} />}
          </li>
        ) : (
          <Folded key={at} {...entry} />
        ),
      )}
    </ul>
  );
}

function JobTask(props: { task: TaskRow; followsAnother: boolean; isCurrent: boolean; hasForked: boolean }) {
  const { task, followsAnother, isCurrent, hasForked } = props;
  const counts = hasForked ? task.children : undefined;
  const note = task.reason ?? task.error?.message;
  return (
    <div class="job-task" aria-current={isCurrent ? "true" : undefined}>
      {followsAnother && <span class="muted">{task.isCleanup ? "cleanup" : "then"}</span>}
      <TaskBadge task={task} />
      <span>
        <strong>{task.activity}</strong> on <QueueLink queue={task.queue} />
      </span>
      <TaskLink id={task.id} />
      {counts ? <ChildProgress counts={counts} /> : note && <Note text={note} />}
    </div>
  );
}

function ChildProgress({ counts }: { counts: ChildCounts }) {
  const { total, completed } = counts;
  // While a job goes on, the bar shows what has ended. Once a failure has ended it, it shows what completed.
  const unfinished = unfinishedOf(counts);
  return (
    <span class="inline">
      <Meter part={unfinished > 0 ? total - unfinished : completed} whole={total} />
      {childProgress(counts)}
    </span>
  );
}

function Folded({ folded, parent }: { folded: string; parent?: string }) {
  const { href } = usePlace();
  return <li class="job-task muted">{parent ? <a href={href("tasks", { parent })}>… {folded}</a> : `… ${folded}`}</li>;
}
