import type { RunDescription, TaskDescription } from "../../../../shared/protocol/tasks.ts";
import { count } from "../../../output/words.ts";
import { briefSpan } from "../format.ts";
import { Panel, When, WorkerLink } from "../parts.tsx";
import { type Column, Table } from "../table.tsx";

const between = (from: string, to: string) => briefSpan(Date.parse(to) - Date.parse(from));

const COLUMNS: Column<RunDescription>[] = [
  { name: "Run", cell: ({ run }) => run },
  { name: "Attempt", cell: ({ attempt }) => attempt },
  { name: "Waited", cell: ({ readyAt, startedAt }) => between(readyAt, startedAt) },
  { name: "Started", cell: ({ startedAt }) => <When time={startedAt} /> },
  { name: "Took", cell: ({ startedAt, endedAt }) => endedAt && between(startedAt, endedAt) },
  { name: "Worker", kind: "name", cell: (run) => <Place {...run} /> },
  { name: "Outcome", kind: "prose", cell: (run) => <Outcome {...run} /> },
];

export function RunsPanel({ title, task }: { title: string; task: Pick<TaskDescription, "runs" | "runsDropped"> }) {
  const { runs, runsDropped } = task;
  const empty = runsDropped > 0 ? "None of its runs is on record." : "It has not run yet.";
  return (
    <Panel title={title}>
      <Table rows={runs} keyOf={({ run }) => String(run)} columns={COLUMNS} empty={empty} />
      {runsDropped > 0 && runs.length > 0 && (
        <p class="empty">{count(runsDropped, "other run is", "other runs are")} no longer kept.</p>
      )}
    </Panel>
  );
}

function Place({ worker, node }: RunDescription) {
  return (
    <>
      <WorkerLink id={worker} />
      {node !== undefined && <div class="note">on {node}</div>}
    </>
  );
}

function Outcome({ outcome, error }: RunDescription) {
  if (!error) return <>{outcome === "handedBack" ? "handed back" : (outcome ?? "running")}</>;
  const { stack } = error.details;
  return (
    <>
      <span class="muted">{error.code}</span> <span class="lines">{error.message}</span>
      {typeof stack === "string" && (
        <details class="stack">
          <summary>Stack and causes</summary>
          <pre>{stack}</pre>
        </details>
      )}
    </>
  );
}
