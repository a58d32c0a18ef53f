import { quote } from "../../../../shared/protocol/text.ts";
import { ChangeButton } from "../buttons.tsx";
import { amount } from "../format.ts";
import {
  Badge,
  Facts,
  Heading,
  Meter,
  NamedLink,
  Note,
  Panel,
  QueueLink,
  Remedies,
  TaskLink,
  Unanswered,
} from "../parts.tsx";
import { usePlace } from "../place.ts";
import { usePoll } from "../polls.ts";
import type { Answer } from "../server.ts";
import { type Column, Table } from "../table.tsx";

type Sequence = Answer<"sequence">["sequence"];
type Blocked = Answer<"sequence">["blocked"][number];

function SequenceState({ sequence }: { sequence: Sequence }) {
  const { blockedAt, blocked, stopped, hindrance, checkpoint, head } = sequence;
  const more = blocked.length > 1 ? ` and ${blocked.length - 1} more` : "";
  if (blockedAt !== undefined) return <Badge tone="stuck">{`blocked at ${blockedAt}${more}`}</Badge>;
  if (stopped) return <Badge tone="held">stopped</Badge>;
  if (hindrance) return <Badge tone={hindrance.level}>{hindrance.reason}</Badge>;
  return checkpoint < head ? <Badge tone="busy">running</Badge> : <Badge tone="fine">caught up</Badge>;
}

function Checkpoint({ sequence: { checkpoint, head, startAfter } }: { sequence: Sequence }) {
  return (
    <span class="inline">
      <Meter part={checkpoint - startAfter} whole={head - startAfter} />
      {amount(checkpoint)} of {amount(head)}
    </span>
  );
}

const COLUMNS: Column<Sequence>[] = [
  {
    name: "Sequence",
    kind: "name",
    sortBy: ({ name }) => name,
    cell: ({ name }) => <NamedLink page="sequence" name={name} />,
  },
  { name: "State", cell: (sequence) => <SequenceState sequence={sequence} /> },
  { name: "Checkpoint", cell: (sequence) => <Checkpoint sequence={sequence} /> },
  { name: "Under way", kind: "figure", cell: ({ running }) => running },
  { name: "Queue", kind: "name", sortBy: ({ queue }) => queue, cell: ({ queue }) => <QueueLink queue={queue} /> },
  { name: "Activity", kind: "name", cell: ({ activity }) => activity },
];

const BLOCKED_COLUMNS: Column<Blocked>[] = [
  { name: "Item", cell: ({ index }) => index },
  { name: "Task", kind: "name", cell: ({ taskId }) => <TaskLink id={taskId} /> },
  { name: "Error", kind: "prose", cell: ({ error }) => <Note text={error?.message ?? "See its task."} /> },
];

function itemActions(name: string, index: number) {
  const question = `Let ${quote(name)} go on without item ${index}? This cannot be undone.`;
  return (
    <>
      <ChangeButton label="Retry" name="sequences.retry" args={{ name, index }} />
      <ChangeButton label="Skip" name="sequences.skip" args={{ name, index }} question={question} />
    </>
  );
}

function stopOrStart({ name, stopped }: Sequence) {
  if (stopped) return <ChangeButton label="Start" name="sequences.start" args={{ name }} />;
  const question = `Stop the sequence ${quote(name)}? Items under way go on, and no more start.`;
  return <ChangeButton label="Stop" name="sequences.stop" args={{ name }} question={question} />;
}

const actions = (sequence: Sequence) => (
  <>
    {sequence.blockedAt !== undefined && itemActions(sequence.name, sequence.blockedAt)}
    {stopOrStart(sequence)}
  </>
);

export function SequencesPage() {
  const { namespace, status } = usePlace();
  const polled = usePoll("sequences", { namespace });
  const remedies = [{ advice: "There are no sequences. Make one", command: status.firstSteps.sequence }];
  return (
    <>
      <Heading title="Sequences" />
      {polled.value ? (
        <Panel>
          <Table
            rows={polled.value.sequences}
            keyOf={({ name }) => name}
            columns={COLUMNS}
            actions={actions}
            empty={<Remedies remedies={remedies} />}
          />
        </Panel>
      ) : (
        <Unanswered polled={polled} />
      )}
    </>
  );
}

export function SequencePage() {
  const { namespace, parameters } = usePlace();
  const polled = usePoll("sequence", { namespace, name: parameters.name });
  return (
    <>
      <Heading title={parameters.name || "Sequence"}>{polled.value && stopOrStart(polled.value.sequence)}</Heading>
      {polled.value ? <Body {...polled.value} /> : <Unanswered polled={polled} />}
    </>
  );
}

function Body({ sequence, blocked }: Answer<"sequence">) {
  const facts = {
    State: <SequenceState sequence={sequence} />,
    Checkpoint: <Checkpoint sequence={sequence} />,
    "Under way": sequence.running,
    Concurrency: sequence.concurrency,
    Queue: <QueueLink queue={sequence.queue} />,
    Activity: sequence.activity,
  };
  return (
    <>
      <Facts facts={facts} />
      <Panel title="Blocked items">
        <Table
          rows={blocked}
          keyOf={({ index }) => String(index)}
          columns={BLOCKED_COLUMNS}
          actions={({ index }) => itemActions(sequence.name, index)}
          empty="No item is blocked."
        />
      </Panel>
    </>
  );
}
