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
  TaskLink,
  type Tone,
  Unanswered,
} from "../parts.tsx";
import { usePlace } from "../place.ts";
import { usePoll } from "../polls.ts";
import type { Answer } from "../server.ts";
import { type Column, Table } from "../table.tsx";
import { ExampleSteps } from "./first-steps.tsx";

type Sequence = Answer<"sequence">["sequence"];
type Blocked = Answer<"sequence">["blocked"][number];

/** One thing that keeps a sequence from moving. */
interface Obstacle {
  tone: Tone;
  label: string;
  sentence: string;
  /** The queue whose page has the cause and its remedies. */
  queue?: string;
}

/** All that hold, since removing one leaves the others. */
function obstaclesOf({ blockedAt, blocked, stopped, hindrance, queue, activity }: Sequence): Obstacle[] {
  const obstacles: Obstacle[] = [];
  if (blockedAt !== undefined) {
    const more = blocked.length > 1 ? ` and ${blocked.length - 1} more` : "";
    const sentence = `Item ${blockedAt} failed or was cancelled. The checkpoint stays behind it until it is retried or skipped.`;
    obstacles.push({ tone: "stuck", label: `blocked at ${blockedAt}${more}`, sentence });
  }
  if (stopped) {
    const sentence = "An operator stopped this sequence. No further item starts until it is started again.";
    obstacles.push({ tone: "held", label: "stopped", sentence });
  }
  if (hindrance?.isUnserved) {
    const sentence = `No worker can run ${quote(activity)} on ${quote(queue)}, so its items wait (${hindrance.reason}).`;
    obstacles.push({ tone: "stuck", label: "no worker can run it", sentence, queue });
  } else if (hindrance) {
    obstacles.push({ tone: hindrance.level, label: hindrance.reason, sentence: "Its items have to wait.", queue });
  }
  return obstacles;
}

function SequenceState({ sequence }: { sequence: Sequence }) {
  const obstacles = obstaclesOf(sequence);
  const isBehind = sequence.checkpoint < sequence.head;
  if (obstacles.length === 0)
    return isBehind ? <Badge tone="busy">running</Badge> : <Badge tone="fine">caught up</Badge>;
  return (
    <span class="tags">
      {obstacles.map(({ tone, label }) => (
        <Badge key={label} tone={tone}>
          {label}
        </Badge>
      ))}
    </span>
  );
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
  const { namespace } = usePlace();
  const polled = usePoll("sequences", { namespace });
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
            empty={<ExampleSteps preface="There are no sequences. To try one:" last="sequence" />}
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
  const { href } = usePlace();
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
      {obstaclesOf(sequence).map(({ tone, label, sentence, queue }) => (
        <p key={label} class={`banner ${tone}`}>
          {sentence} {queue && <a href={href("", { queue })}>See why, and what to do</a>}
        </p>
      ))}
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
