import type { ScheduleSkip } from "../../../../shared/protocol/schedules.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import { ChangeButton } from "../buttons.tsx";
import { briefRelative, dateAndTime } from "../format.ts";
import {
  Badge,
  Facts,
  Heading,
  NamedLink,
  Panel,
  QueueLink,
  TaskLink,
  TextPanel,
  Unanswered,
  When,
} from "../parts.tsx";
import { usePlace } from "../place.ts";
import { usePoll } from "../polls.ts";
import type { Answer } from "../server.ts";
import { type Column, Table } from "../table.tsx";
import { ExampleSteps } from "./first-steps.tsx";
import { PayloadPanel } from "./payload.tsx";
import { TaskBadge, taskNote } from "./task-parts.tsx";

type Schedule = Answer<"schedule">["schedule"];
type Run = Schedule["runs"][number];

const SKIP_CAUSES: Record<string, string> = {
  MISSED: "a later time was already due",
  OVERLAP: "the run before was unfinished",
  OVERFLOW: "too many were waiting to start",
};

export const skipCause = (reason: string): string => SKIP_CAUSES[reason] ?? reason;

/** A schedule is green only if it fires, and its last run is neither unfinished nor known to have gone wrong. */
function ScheduleState({ schedule: { enabled, paused, error, runs } }: { schedule: Schedule }) {
  const last = runs[0]?.task;
  if (error) return <Badge tone="stuck">{error.code}</Badge>;
  if (paused || !enabled) return <Badge tone="held">{paused ? "paused" : "disabled"}</Badge>;
  if (last?.state === "failed") return <Badge tone="failed">last run failed</Badge>;
  if (last?.stuck) return <Badge tone="stuck">{last.reason}</Badge>;
  const isWell = last === undefined || (last.state === "completed" && last.continuedAs === undefined);
  return <Badge tone={isWell ? "fine" : "plain"}>active</Badge>;
}

const Outcome = ({ run: { task } }: { run: Run }) =>
  task ? <TaskBadge task={task} /> : <span class="muted">no longer kept</span>;

const Cron = ({ schedule: { cron, timeZone } }: { schedule: Schedule }) => (
  <>
    <code>{cron}</code> <span class="muted">{timeZone}</span>
  </>
);

function LastRun({ run }: { run: Run }) {
  return (
    <span class="tags">
      <a href={usePlace().href("task", { id: run.taskId })}>
        <When time={run.startedAt} />
      </a>
      <Outcome run={run} />
    </span>
  );
}

const COLUMNS: Column<Schedule>[] = [
  {
    name: "Schedule",
    kind: "name",
    sortBy: ({ name }) => name,
    cell: ({ name }) => <NamedLink page="schedule" name={name} />,
  },
  { name: "State", cell: (schedule) => <ScheduleState schedule={schedule} /> },
  { name: "Cron", kind: "name", cell: (schedule) => <Cron schedule={schedule} /> },
  { name: "Queue", kind: "name", sortBy: ({ queue }) => queue, cell: ({ queue }) => <QueueLink queue={queue} /> },
  { name: "Activity", kind: "name", cell: ({ activity }) => activity },
  { name: "Last run", cell: ({ runs: [run] }) => run && <LastRun run={run} /> },
  { name: "Next", sortBy: ({ next }) => next[0] ?? "never", cell: ({ next: [time] }) => time && <When time={time} /> },
];

function actions({ name, paused }: Schedule) {
  const pause = `Pause the schedule ${quote(name)}? The times that it misses are not made up for.`;
  return (
    <>
      <ChangeButton label="Run now" name="schedules.trigger" args={{ name }} question={`Run ${quote(name)} now?`} />
      {paused ? (
        <ChangeButton label="Resume" name="schedules.resume" args={{ name }} />
      ) : (
        <ChangeButton label="Pause" name="schedules.pause" args={{ name }} question={pause} />
      )}
    </>
  );
}

export function SchedulesPage() {
  const { namespace } = usePlace();
  const polled = usePoll("schedules", { namespace });
  const preface = "There are no schedules. Declare one in the configuration, or try one:";
  return (
    <>
      <Heading title="Schedules" />
      {polled.value ? (
        <Panel>
          <Table
            rows={polled.value.schedules}
            keyOf={({ name }) => name}
            columns={COLUMNS}
            actions={actions}
            empty={<ExampleSteps preface={preface} last="schedule" />}
          />
        </Panel>
      ) : (
        <Unanswered polled={polled} />
      )}
    </>
  );
}

export function SchedulePage() {
  const { namespace, parameters } = usePlace();
  const polled = usePoll("schedule", { namespace, name: parameters.name });
  const schedule = polled.value?.schedule;
  return (
    <>
      <Heading title={parameters.name || "Schedule"}>{schedule && actions(schedule)}</Heading>
      {schedule ? <Body schedule={schedule} /> : <Unanswered polled={polled} />}
    </>
  );
}

function Body({ schedule }: { schedule: Schedule }) {
  const { queue, activity, overlap, waiting, error, runs, next, recentSkips, input } = schedule;
  const { now } = usePlace();
  const inZone = (time: string) => dateAndTime(time, schedule.timeZone);
  const runColumns: Column<Run>[] = [
    { name: "Task", kind: "name", cell: ({ taskId }) => <TaskLink id={taskId} /> },
    { name: "Outcome", cell: (run) => <Outcome run={run} /> },
    { name: "Due", cell: ({ manual, scheduledTime }) => (manual ? "run by hand" : inZone(scheduledTime)) },
    { name: "Submitted", cell: ({ startedAt }) => <When time={startedAt} /> },
    { name: "Note", kind: "prose", cell: ({ task }) => task && taskNote(task) },
  ];
  const nextColumns: Column<string>[] = [
    { name: "Time", cell: inZone },
    { name: "From now", cell: (time) => briefRelative(time, now) },
  ];
  const skipColumns: Column<ScheduleSkip>[] = [
    { name: "Times", kind: "name", cell: ({ from, to }) => [...new Set([from, to])].map(inZone).join(" to ") },
    { name: "Because", kind: "name", cell: ({ reason }) => skipCause(reason) },
  ];
  const facts = {
    State: <ScheduleState schedule={schedule} />,
    Cron: <Cron schedule={schedule} />,
    Queue: <QueueLink queue={queue} />,
    Activity: activity,
    Overlap: overlap,
    "Due and not yet submitted": waiting.length || undefined,
  };
  return (
    <>
      <Facts facts={facts} />
      {error && <TextPanel title={error.code} text={error.message} />}
      <Panel title="Recent runs">
        <Table rows={runs} keyOf={({ taskId }) => taskId} columns={runColumns} empty="It has not run yet." />
      </Panel>
      <div class="pair">
        <Panel title="Next runs">
          <Table rows={next} keyOf={(time) => time} columns={nextColumns} empty="No run is planned." />
        </Panel>
        <Panel title="Recent skips">
          <Table
            rows={recentSkips.toReversed()}
            keyOf={({ reason, from }) => reason + from}
            columns={skipColumns}
            empty="No run was skipped."
          />
        </Panel>
      </div>
      <PayloadPanel title="Input" payload={input} size={schedule.large?.input} />
    </>
  );
}
