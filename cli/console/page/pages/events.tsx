import type { ComponentChildren } from "preact";
import type { ClusterEvent } from "../../../../shared/protocol/events.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import { count } from "../../../output/words.ts";
import { type Field, Filters } from "../filters.tsx";
import {
  Badge,
  Heading,
  NamedLink,
  Panel,
  QueueLink,
  TaskLink,
  type Tone,
  Unanswered,
  When,
  WorkerLink,
} from "../parts.tsx";
import { usePlace } from "../place.ts";
import { usePoll } from "../polls.ts";
import { type Column, Table } from "../table.tsx";
import { skipCause } from "./schedules.tsx";

const TONES: Record<string, Tone> = {
  DispatchParked: "slow",
  DispatchOverdue: "stuck",
  DispatchRefused: "failed",
  DispatchRestored: "fine",
  WorkerExpired: "slow",
  WorkerQuarantined: "slow",
  WorkerRestored: "fine",
  ScheduleSkipped: "slow",
  SequenceBlocked: "stuck",
};

const FIELDS: Field[] = [
  { name: "queue", label: "Queue" },
  { name: "since", label: "From (default: a day ago)", time: true },
  { name: "until", label: "Until", time: true },
];

/** An event names one queue or, where it is about a worker, several. */
function queuesOf({ detail: { queue, queues } }: ClusterEvent): string[] {
  return [queue, queues].flat().filter((each) => typeof each === "string");
}

/** Event types are an open set, so one that is not known here is told by its summary, or else field by field. */
function inWords({ type, detail }: ClusterEvent): ComponentChildren {
  const text = (field: string) => String(detail[field]);
  if (type === "WorkerExpired") {
    const held = count(Number(detail.tasks), "task");
    return `The worker ${text("worker")} stopped sending heartbeats and was expired. It held ${held}.`;
  }
  if (type === "WorkerQuarantined" || type === "WorkerRestored") {
    const change = type === "WorkerRestored" ? "takes" : "was set aside for";
    const again = type === "WorkerRestored" ? " again" : "";
    return (
      <>
        The worker <WorkerLink id={text("worker")} /> {change} {quote(detail.activity)} tasks{again}: {text("summary")}.
      </>
    );
  }
  if (type === "ScheduleSkipped") {
    const times = [...new Set([text("from"), text("to")])].join(" to ");
    return (
      <>
        The schedule <NamedLink page="schedule" name={text("schedule")} /> skipped {times}: {skipCause(text("reason"))}.
      </>
    );
  }
  if (type === "SequenceBlocked") {
    return (
      <>
        The sequence <NamedLink page="sequence" name={text("sequence")} /> was blocked at item {text("index")}, whose
        task <TaskLink id={text("taskId")} /> ended in {text("code")}.
      </>
    );
  }
  if (typeof detail.summary === "string") return detail.summary;
  const fields = Object.entries(detail).filter(([field]) => !["namespace", "queue", "queues"].includes(field));
  return fields.map(([field, value]) => `${field}: ${JSON.stringify(value)}`).join(", ");
}

const COLUMNS: Column<ClusterEvent>[] = [
  { name: "When", sortBy: ({ time }) => time, cell: ({ time }) => <When time={time} /> },
  {
    name: "Event",
    sortBy: ({ type }) => type,
    cell: ({ type }) => <Badge tone={TONES[type] ?? "plain"}>{type}</Badge>,
  },
  {
    name: "Queue",
    kind: "name",
    cell: (event) => (
      <span class="tags">
        {queuesOf(event).map((queue) => (
          <QueueLink key={queue} queue={queue} />
        ))}
      </span>
    ),
  },
  { name: "What happened", kind: "prose", cell: inWords },
];

export function EventsPage() {
  const { namespace, parameters, href } = usePlace();
  const { queue, since, until } = parameters;
  const polled = usePoll("events", { namespace, since });
  const matches = (event: ClusterEvent) =>
    (!queue || queuesOf(event).includes(queue)) && (!until || Date.parse(event.time) <= Date.parse(until));
  return (
    <>
      <Heading title="Events" />
      <Filters page="events" fields={FIELDS} />
      {polled.value ? (
        <Panel>
          <Table
            key={href("events", parameters)}
            rows={polled.value.events.filter(matches)}
            keyOf={({ id }) => id}
            columns={COLUMNS}
            empty="No event matches."
          />
        </Panel>
      ) : (
        <Unanswered polled={polled} />
      )}
    </>
  );
}
