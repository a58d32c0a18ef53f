import type { WorkerDescription } from "../../../../shared/protocol/queues.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import { ChangeButton } from "../buttons.tsx";
import { Filters } from "../filters.tsx";
import { Badge, Heading, Meter, Note, Panel, QueueLink, Remedies, type Tone, Unanswered, When } from "../parts.tsx";
import { usePlace } from "../place.ts";
import { type Column, Table } from "../table.tsx";

const TONES: Record<string, Tone> = { active: "fine", unreachable: "stuck", silent: "stuck" };

const COLUMNS: Column<WorkerDescription>[] = [
  { name: "Worker", kind: "name", sortBy: ({ id }) => id, cell: ({ id }) => <span class="id">{id}</span> },
  {
    name: "Status",
    sortBy: ({ status }) => status,
    cell: ({ status }) => <Badge tone={TONES[status] ?? "held"}>{status}</Badge>,
  },
  { name: "Node", kind: "name", sortBy: ({ node }) => node ?? "", cell: ({ node }) => node },
  {
    name: "Slots",
    sortBy: ({ slotsInUse }) => slotsInUse,
    cell: ({ slotsInUse, concurrency }) => (
      <span class="inline">
        <Meter part={slotsInUse} whole={concurrency} />
        {slotsInUse} of {concurrency}
      </span>
    ),
  },
  {
    name: "Queues",
    kind: "name",
    cell: ({ queues }) => (
      <span class="tags">
        {queues.map((queue) => (
          <QueueLink key={queue} queue={queue} />
        ))}
      </span>
    ),
  },
  { name: "Activities", kind: "name", cell: ({ activities }) => <Note text={activities.join(", ")} /> },
  { name: "Seen", sortBy: ({ lastSeenAt }) => lastSeenAt, cell: ({ lastSeenAt }) => <When time={lastSeenAt} /> },
];

function actions({ id: name, status }: WorkerDescription) {
  if (status === "cordoned") return <ChangeButton label="Uncordon" name="workers.uncordon" args={{ name }} />;
  const question = `Give the worker ${quote(name)} nothing new?`;
  return <ChangeButton label="Cordon" name="workers.cordon" args={{ name }} question={question} />;
}

export function WorkersTable({ workers, searched }: { workers: WorkerDescription[]; searched?: boolean }) {
  const { work } = usePlace().status.firstSteps;
  const empty = searched ? (
    "No worker matches."
  ) : (
    <Remedies remedies={[{ advice: "No worker is registered. Start one", command: work }]} />
  );
  return <Table rows={workers} keyOf={({ id }) => id} columns={COLUMNS} actions={actions} empty={empty} />;
}

export function WorkersPage() {
  const { overview, parameters } = usePlace();
  const { search = "" } = parameters;
  const matches = ({ id, status, node, queues, activities }: WorkerDescription) =>
    [id, status, node ?? "", ...queues, ...activities].some((text) => text.includes(search));
  return (
    <>
      <Heading title="Workers" />
      <Filters page="workers" fields={[{ name: "search", label: "Id, status, node, queue or activity" }]} />
      {overview.value ? (
        <Panel>
          <WorkersTable key={search} workers={overview.value.workers.filter(matches)} searched={search !== ""} />
        </Panel>
      ) : (
        <Unanswered polled={overview} />
      )}
    </>
  );
}
