import type { WorkerDescription } from "../../../../shared/protocol/queues.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import type { Remedy } from "../../../explain/finding.ts";
import { count, pairsOf, unitsOf, withoutEscapedBreaks } from "../../../output/words.ts";
import { takesTasks } from "../../capacity.ts";
import { ChangeButton } from "../buttons.tsx";
import { Filters } from "../filters.tsx";
import { Badge, Heading, Meter, Note, Panel, QueueLink, Remedies, type Tone, Unanswered, When } from "../parts.tsx";
import { usePlace } from "../place.ts";
import { type Column, Table } from "../table.tsx";

const TONES: Record<string, Tone> = { active: "fine", unreachable: "stuck", silent: "stuck" };

/** Puts the few workers that need attention before the hundreds that do not. */
function rankOf({ status, quarantined }: WorkerDescription): number {
  if (TONES[status] === "stuck") return 0;
  if (quarantined) return 1;
  return status === "active" ? 3 : 2;
}

/** A heartbeat's age is that at the reading, or sound workers would seem to fall silent between two readings. */
const Seen = ({ time }: { time: string }) => <When time={time} asOf={usePlace().overview.value?.now} />;

/** A quarantined worker is never green, and is called active only if it still takes some tasks. */
function statusOf(worker: WorkerDescription) {
  const { status, quarantined } = worker;
  const isSetAside = status === "active" && !takesTasks(worker);
  const tone = status === "active" && quarantined ? "plain" : (TONES[status] ?? "held");
  return (
    <span class="tags">
      {!isSetAside && <Badge tone={tone}>{status}</Badge>}
      {quarantined && <Badge tone="slow">quarantined</Badge>}
    </span>
  );
}

function inUse(worker: WorkerDescription) {
  return (
    <>
      <span class="inline slots">
        <Meter part={worker.slotsInUse} whole={worker.concurrency} />
        {worker.slotsInUse} of {worker.concurrency}
      </span>
      {worker.resources && <Note text={unitsOf(worker).join(", ")} />}
    </>
  );
}

function activitiesOf({ activities, quarantined = [] }: WorkerDescription) {
  return (
    <>
      <Note text={activities.join(", ")} />
      {quarantined.map(({ queue, activity, summary }) => (
        <p key={JSON.stringify([queue, activity])}>
          Set aside for {quote(activity)} on {quote(queue)}: {withoutEscapedBreaks(summary)}.
        </p>
      ))}
    </>
  );
}

const COLUMNS: Column<WorkerDescription>[] = [
  { name: "Worker", kind: "name", sortBy: ({ id }) => id, cell: ({ id }) => <span class="id">{id}</span> },
  {
    name: "Status",
    sortBy: (worker) => `${rankOf(worker)} ${worker.status}`,
    cell: statusOf,
  },
  {
    name: "Node and labels",
    kind: "name",
    sortBy: ({ node }) => node ?? "",
    cell: ({ node, labels, warmKeys }) => (
      <>
        {node && <div>{node}</div>}
        {labels && <Note text={pairsOf(labels).join(", ")} />}
        {warmKeys !== undefined && <Note text={`keeps ${count(warmKeys, "key")} warm`} />}
      </>
    ),
  },
  { name: "In use", kind: "name", sortBy: ({ slotsInUse }) => slotsInUse, cell: inUse },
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
  { name: "Activities", kind: "name", cell: activitiesOf },
  { name: "Seen", sortBy: ({ lastSeenAt }) => lastSeenAt, cell: ({ lastSeenAt }) => <Seen time={lastSeenAt} /> },
];

function actions({ id: name, status, quarantined }: WorkerDescription) {
  const worker = `the worker ${quote(name)}`;
  return (
    <>
      {quarantined && (
        <ChangeButton
          label="Restore"
          name="workers.restore"
          args={{ name }}
          question={`End the quarantine of ${worker}? If it is still broken, it fails more tasks.`}
        />
      )}
      {status === "cordoned" ? (
        <ChangeButton label="Uncordon" name="workers.uncordon" args={{ name }} />
      ) : (
        <ChangeButton label="Cordon" name="workers.cordon" args={{ name }} question={`Give ${worker} nothing new?`} />
      )}
    </>
  );
}

function searchableTexts({ id, status, node, labels, queues, activities, quarantined }: WorkerDescription): string[] {
  return [id, status, quarantined ? "quarantined" : "", node ?? "", ...pairsOf(labels), ...queues, ...activities];
}

export function WorkersTable({ workers, ifNone }: { workers: WorkerDescription[]; ifNone?: Remedy[] }) {
  const empty = ifNone ? <Remedies remedies={ifNone} /> : "No worker matches.";
  const rows = workers.toSorted((a, b) => rankOf(a) - rankOf(b));
  return <Table rows={rows} keyOf={({ id }) => id} columns={COLUMNS} actions={actions} empty={empty} />;
}

export function WorkersPage() {
  const { overview, parameters, status } = usePlace();
  const firstWorker = [
    { advice: "No worker is registered. To try one, write an activity", command: status.examples.write },
    { advice: "Start a worker for it", command: status.examples.work },
  ];
  const { search = "" } = parameters;
  const matches = (worker: WorkerDescription) => searchableTexts(worker).some((text) => text.includes(search));
  return (
    <>
      <Heading title="Workers" />
      <Filters page="workers" fields={[{ name: "search", label: "Id, status, node, label, queue or activity" }]} />
      {overview.value ? (
        <Panel>
          <WorkersTable
            key={search}
            workers={overview.value.workers.filter(matches)}
            ifNone={search ? undefined : firstWorker}
          />
        </Panel>
      ) : (
        <Unanswered polled={overview} />
      )}
    </>
  );
}
