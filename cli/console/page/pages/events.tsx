import type { ComponentChildren } from "preact";
import { quote } from "../../../../shared/protocol/text.ts";
import { count, withoutEscapedBreaks } from "../../../output/words.ts";
import type { EventRow } from "../../events.ts";
import { type Field, Filters } from "../filters.tsx";
import { dateAndTime } from "../format.ts";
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
  DispatchCleared: "plain",
  WorkerExpired: "slow",
  WorkerQuarantined: "slow",
  WorkerRestored: "fine",
  ScheduleSkipped: "slow",
  SequenceBlocked: "stuck",
};

/** A summary ends with a command for whoever is paged. It may not reach this deployment, and the queue's page says more. */
const PAGER_ADVICE = / Run: (npx )?taskberth why .*$/s;

const FIELDS: Field[] = [
  { name: "queue", label: "Queue" },
  { name: "since", label: "From (default: a day earlier)", time: true },
  { name: "until", label: "Until", time: true },
];

/** Event types are an open set, so one that is not known here is told by its summary, or else field by field. */
function inWords({ type, detail }: EventRow): ComponentChildren {
  const text = (field: string) => String(detail[field]);
  if (type === "WorkerExpired") {
    const onNode = typeof detail.node === "string" ? ` on ${quote(detail.node)}` : "";
    const held = count(Number(detail.tasks), "task");
    return `The worker ${text("worker")}${onNode} stopped sending heartbeats and was expired. It held ${held}.`;
  }
  if (type === "WorkerQuarantined" || type === "WorkerRestored") {
    const change = type === "WorkerRestored" ? "takes" : "was set aside for";
    const again = type === "WorkerRestored" ? " again" : "";
    return (
      <>
        The worker <WorkerLink id={text("worker")} /> {change} {quote(detail.activity)} tasks{again}:{" "}
        {withoutEscapedBreaks(text("summary"))}.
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
  if (typeof detail.summary === "string") return withoutEscapedBreaks(detail.summary.replace(PAGER_ADVICE, ""));
  const fields = Object.entries(detail).filter(([field]) => !["namespace", "queue", "queues"].includes(field));
  return fields.map(([field, value]) => `${field}: ${withoutEscapedBreaks(JSON.stringify(value))}`).join(", ");
}

const COLUMNS: Column<EventRow>[] = [
  { name: "When", sortBy: ({ time }) => time, cell: ({ time }) => <When time={time} /> },
  {
    name: "Event",
    sortBy: ({ type }) => type,
    cell: ({ type }) => <Badge tone={TONES[type] ?? "plain"}>{type}</Badge>,
  },
  {
    name: "Queue",
    kind: "name",
    cell: ({ queues }) => (
      <span class="tags">
        {queues.map((queue) => (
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
  const polled = usePoll("events", { namespace, queue, since, until });
  const unreadUntil = polled.value?.unreadUntil;
  return (
    <>
      <Heading title="Events" />
      <Filters page="events" fields={FIELDS} />
      {unreadUntil && (
        <p class="banner plain">
          Events before {dateAndTime(unreadUntil)} have not been read, since the period has so many.{" "}
          <a href={href("events", { queue, since, until: unreadUntil })}>Earlier events</a>
        </p>
      )}
      {polled.value ? (
        <Panel>
          <Table
            key={href("events", parameters)}
            rows={polled.value.events}
            keyOf={({ id }) => id}
            columns={COLUMNS}
            empty={unreadUntil ? "No event since then matches." : "No event matches."}
          />
        </Panel>
      ) : (
        <Unanswered polled={polled} />
      )}
    </>
  );
}
