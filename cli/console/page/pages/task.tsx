import type { ErrorData } from "../../../../shared/protocol/errors.ts";
import type { TextMap } from "../../../../shared/protocol/metadata.ts";
import { describeRequirement } from "../../../../shared/protocol/offers.ts";
import type { TaskDescription } from "../../../../shared/protocol/tasks.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import { affinityName, cleanupName, groupLimits, pairsOf } from "../../../output/words.ts";
import { ChangeButton } from "../buttons.tsx";
import {
  Facts,
  FindingCard,
  Heading,
  JsonPanel,
  NamedLink,
  Panel,
  QueueLink,
  TaskLink,
  TextPanel,
  Unanswered,
  When,
  WorkerLink,
} from "../parts.tsx";
import { usePlace } from "../place.ts";
import { usePoll } from "../polls.ts";
import type { Answer } from "../server.ts";
import { type Column, Table } from "../table.tsx";
import { JobPanel } from "./job.tsx";
import { MoveButton } from "./move.tsx";
import { PayloadPanel } from "./payload.tsx";
import { RunsPanel } from "./runs.tsx";
import { StreamPanel } from "./stream.tsx";
import { TaskBadge, taskActions } from "./task-parts.tsx";
import { TimelinePanel } from "./timeline.tsx";

type StoredStep = NonNullable<TaskDescription["steps"]>[number];

const STEP_COLUMNS: Column<StoredStep>[] = [
  { name: "Step", kind: "prose", cell: ({ name }) => name },
  { name: "Stored", cell: ({ storedAt }) => <When time={storedAt} /> },
];

export function TaskPage() {
  const { namespace, parameters } = usePlace();
  const { id = "" } = parameters;
  const polled = usePoll("task", { namespace, id });
  return (
    <>
      <Heading title={id || "Task"}>
        {polled.value && taskActions(polled.value.latest)}
        {polled.value && <MoveButton {...polled.value} />}
        {polled.value && <DeleteButton {...polled.value} />}
      </Heading>
      {polled.value ? <Body {...polled.value} /> : <Unanswered polled={polled} />}
    </>
  );
}

/** A child or a cleanup is deleted only with its job. */
function DeleteButton({ task: { id, isChild, isCleanup }, latest }: Answer<"task">) {
  if (isChild || isCleanup) return null;
  const first = latest.finishedAt === undefined ? " It is cancelled first." : "";
  const question = `Delete the job of ${quote(id)}?${first} All its tasks, payloads and streams are erased, and that cannot be undone.`;
  return <ChangeButton label="Delete" name="tasks.delete" args={{ id }} question={question} />;
}

/** `latest` is the task itself or, where it was continued, the task that its job has reached. */
function Body({ task, latest, outline, timeline, finding, streamCommand }: Answer<"task">) {
  const { namespace, id } = task;
  const ofLatest = latest.id === task.id ? "" : " of the latest task";
  return (
    <>
      {finding.level !== "fine" && <FindingCard finding={finding} />}
      <TaskFacts task={task} latest={latest} />
      {outline && <JobPanel entries={outline} root={task.root} current={task.id} />}
      <TimelinePanel timeline={timeline} current={task.id} />
      {streamCommand && (
        <StreamPanel
          key={streamCommand}
          namespace={namespace}
          id={id}
          finishedAt={latest.finishedAt}
          command={streamCommand}
        />
      )}
      <div class="pair">
        <PayloadPanel title="Input" payload={task.input} size={task.large?.input} origin={{ id, part: "input" }} />
        <PayloadPanel title={`Progress${ofLatest}`} payload={latest.progress} />
        <PayloadPanel
          title={`Result${ofLatest}`}
          payload={latest.result}
          size={latest.large?.result}
          origin={{ id: latest.id, part: "result" }}
        />
      </div>
      {latest.error && <ErrorPanels error={latest.error} whose={ofLatest} />}
      {latest.steps && (
        <Panel title={`${latest.moreSteps ? "Some stored steps" : "Stored steps"}${ofLatest}`}>
          <Table
            rows={latest.steps}
            keyOf={({ name }) => name}
            columns={STEP_COLUMNS}
            empty="It has stored no steps."
          />
        </Panel>
      )}
      <RunsPanel title={`Runs${ofLatest}`} task={latest} />
      {latest.id !== task.id && <RunsPanel title="Runs of this task" task={task} />}
    </>
  );
}

function ErrorPanels({ error: { code, message, details }, whose }: { error: ErrorData; whose: string }) {
  const { stack, ...others } = details;
  return (
    <>
      <TextPanel title={`Error${whose}: ${code}`} text={message} />
      {typeof stack === "string" && <TextPanel title={`Stack${whose}`} text={stack} />}
      {Object.keys(others).length > 0 && <JsonPanel title="Details of the error" value={others} />}
    </>
  );
}

function TaskFacts({ task, latest }: Pick<Answer<"task">, "task" | "latest">) {
  const when = (time?: string) => time && <When time={time} />;
  const { group } = task.options;
  const { cleanup } = latest;
  const facts = {
    State: <TaskBadge task={task} />,
    "Latest task":
      latest.id === task.id ? undefined : (
        <span class="tags">
          <TaskBadge task={latest} /> {latest.activity}
        </span>
      ),
    Queue: <QueueLink queue={task.queue} />,
    Activity: task.activity,
    Parent: task.parent && <TaskLink id={task.parent} />,
    Schedule: task.schedule && <NamedLink page="schedule" name={task.schedule} />,
    Sequence: task.sequence && <NamedLink page="sequence" name={task.sequence} />,
    Item: task.index,
    Attempt: task.attempt,
    Node: task.options.node,
    Needs: describeRequirement(task.options) || undefined,
    Affinity: task.options.affinity && affinityName(task.options.affinity),
    Tags: task.tags && <TagLinks tags={task.tags} />,
    Priority: task.options.priority,
    Group: group && (
      <span class="tags">
        <NamedLink page="group" name={group.key} /> ({groupLimits(group)})
      </span>
    ),
    "Unique key": task.uniqueKey,
    "Debounce key": task.debounceKey,
    "Waits for": task.waitsForTask && <TaskLink id={task.waitsForTask} />,
    "Waits in step": latest.waitsInStep,
    Cleanup: cleanup && (cleanup.id === undefined ? cleanupName(cleanup) : <TaskLink id={cleanup.id} />),
    "Cleans up": task.ended && <TaskLink id={task.ended.id} />,
    Worker: task.worker && <WorkerLink id={task.worker} />,
    "Workers lost": task.workerLosses || undefined,
    Submitted: when(task.createdAt),
    Started: when(task.startedAt),
    "Next run": when(task.nextRunAt),
    "Times out": when(latest.timesOutAt),
    Finished: when(task.finishedAt),
    "Continued as": task.continuedAs && <TaskLink id={task.continuedAs} />,
  };
  return <Facts facts={facts} />;
}

function TagLinks({ tags }: { tags: TextMap }) {
  const { href } = usePlace();
  return (
    <span class="tags">
      {pairsOf(tags).map((tag) => (
        <a key={tag} href={href("tasks", { tag })}>
          {tag}
        </a>
      ))}
    </span>
  );
}
