import type { ComponentChildren } from "preact";
import { sumOf } from "../../../../shared/protocol/collections.ts";
import type { WorkerDescription } from "../../../../shared/protocol/queues.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import { takesTasks } from "../../capacity.ts";
import { ChangeButton } from "../buttons.tsx";
import { amount, briefSpan } from "../format.ts";
import { Badge, Heading, Meter, Panel, QueueLink, Unanswered } from "../parts.tsx";
import { usePlace } from "../place.ts";
import type { Answer } from "../server.ts";
import { type Column, Table } from "../table.tsx";
import { Attention } from "./attention.tsx";
import { Charts } from "./charts.tsx";
import { QueueLimitButton } from "./limits.tsx";
import { WorkersTable } from "./workers.tsx";

type Overview = Answer<"overview">;
type Queue = Overview["queues"][number];

const sizeText = (size: number, estimated: boolean) => `${estimated ? "≈ " : ""}${amount(size)}`;

function inGroupsText(queues: Queue[]): string {
  const size = sumOf(queues, ({ inGroups }) => inGroups?.size ?? 0);
  return `${amount(size)}${queues.some(({ unreadGroups }) => unreadGroups) ? "+" : ""}`;
}

function delayedText(queues: Queue[], figure: "size" | "toRetry"): string {
  const size = sumOf(queues, ({ delayed }) => delayed[figure]);
  return `${amount(size)}${queues.every(({ delayed }) => delayed.isWhole) ? "" : "+"}`;
}

/** The whole namespace or, given `queue`, one queue. */
export function OverviewPage() {
  const { overview, parameters, status, href } = usePlace();
  const { queue } = parameters;
  return (
    <>
      <Heading title={queue || "Overview"}>
        {queue && <a href={href("tasks", { queue })}>Tasks of this queue</a>}
        {queue && <a href={href("events", { queue })}>Events of this queue</a>}
        {status.dashboard && (
          <a href={status.dashboard} target="_blank" rel="noreferrer">
            Metrics in CloudWatch
          </a>
        )}
      </Heading>
      {overview.value ? <Body overview={overview.value} name={queue} /> : <Unanswered polled={overview} />}
    </>
  );
}

function Body({ overview, name }: { overview: Overview; name?: string }) {
  const queues = overview.queues.filter((queue) => !name || queue.name === name);
  const workers = overview.workers.filter((worker) => !name || worker.queues.includes(name));
  if (name && queues.length === 0) return <p class="panel empty">This queue is neither declared nor in use.</p>;
  return (
    <>
      <Attention overview={{ ...overview, queues }} queue={name} />
      <Tiles queues={queues} workers={workers} name={name} />
      <Charts waiting={sumOf(queues, ({ backlog }) => backlog.size)} />
      <Panel title={name ? "Queue" : "Queues"}>
        <QueuesTable queues={queues} moreFailures={overview.moreFailures} mayForget={!name} />
      </Panel>
      {name && (
        <Panel title="Workers">
          <WorkersTable workers={workers} ifNone={queues.map(({ startWorker }) => startWorker)} />
        </Panel>
      )}
    </>
  );
}

/** Only a worker that takes tasks is capacity. Given a queue's `name`, it must take that queue's. */
function Tiles({ queues, workers, name }: { queues: Queue[]; workers: WorkerDescription[]; name?: string }) {
  const active = workers.filter((worker) => takesTasks(worker, name ? [name] : undefined));
  const used = sumOf(active, (worker) => worker.slotsInUse);
  const slots = sumOf(active, (worker) => worker.concurrency);
  const waiting = sumOf(queues, ({ backlog }) => backlog.size);
  const estimated = queues.some(({ backlog }) => backlog.estimated);
  const oldest = Math.max(0, ...queues.map(({ backlog }) => backlog.oldestAgeMs));
  const ofAll = active.length < workers.length ? ` of ${amount(workers.length)}` : "";
  return (
    <div class="tiles">
      <Tile label="Waiting" value={sizeText(waiting, estimated)} />
      {queues.some(({ inGroups }) => inGroups) && <Tile label="Waiting in groups" value={inGroupsText(queues)} />}
      {queues.some(({ delayed }) => delayed.size > 0) && <Tile label="Delayed" value={delayedText(queues, "size")} />}
      <Tile label="Longest wait" value={oldest > 0 ? briefSpan(oldest) : "–"} />
      <Tile label="Workers taking tasks" value={`${amount(active.length)}${ofAll}`} />
      <Tile label="Their slots in use" value={`${amount(used)} of ${amount(slots)}`}>
        <Meter part={used} whole={slots} />
      </Tile>
    </div>
  );
}

function Tile({ label, value, children }: { label: string; value: string; children?: ComponentChildren }) {
  return (
    <div class="panel tile">
      <span>{label}</span>
      <strong>{value}</strong>
      {children}
    </div>
  );
}

function QueueState({ queue: { level, reason, workers, unreadGroups } }: { queue: Queue }) {
  if (reason === undefined && workers === 0) return <Badge tone="plain">no workers</Badge>;
  if (reason === undefined && unreadGroups) return <Badge tone="plain">may wait in groups</Badge>;
  return <Badge tone={level}>{reason ?? "ok"}</Badge>;
}

function figure(name: string, sortBy: (queue: Queue) => number, cell?: Column<Queue>["cell"]): Column<Queue> {
  return { name, kind: "figure", sortBy, cell: cell ?? ((queue) => amount(sortBy(queue))) };
}

/** Whether a queue is listed only because it was once used: nothing declares it, serves it or waits on it. */
function isRetired(queue: Queue): boolean {
  const { declared, paused, rateLimit, workers, silentWorkers, running, backlog, delayed, failed, inGroups } = queue;
  const isConfigured = declared || paused || rateLimit !== null;
  const hasWorkers = workers + silentWorkers > 0;
  const hasTasks = running + backlog.size + delayed.size + failed > 0 || inGroups !== undefined;
  return !isConfigured && !hasWorkers && !hasTasks;
}

interface QueuesProps {
  queues: Queue[];
  moreFailures: boolean;
  mayForget: boolean;
}

function QueuesTable({ queues, moreFailures, mayForget }: QueuesProps) {
  const { href } = usePlace();
  const delays = (queue: Queue) =>
    queue.delayed.size > 0 ? (
      <>
        <a href={href("tasks", { queue: queue.name, state: "delayed" })}>{delayedText([queue], "size")}</a>
        {queue.delayed.toRetry > 0 && <div class="muted">{delayedText([queue], "toRetry")} to retry</div>}
      </>
    ) : (
      delayedText([queue], "size")
    );
  const failures = ({ name, failed }: Queue) =>
    failed > 0 ? (
      <a href={href("tasks", { queue: name, state: "failed" })}>{`${failed}${moreFailures ? "+" : ""}`}</a>
    ) : (
      0
    );
  const runningOfLimit = ({ name, running, concurrency }: Queue) =>
    concurrency === null ? (
      amount(running)
    ) : (
      <a href={href("tasks", { queue: name, state: "running" })}>{`${amount(running)} of ${amount(concurrency)}`}</a>
    );
  const columns: Column<Queue>[] = [
    { name: "Queue", kind: "name", sortBy: ({ name }) => name, cell: ({ name }) => <QueueLink queue={name} /> },
    { name: "State", cell: (queue) => <QueueState queue={queue} /> },
    figure(
      "Waiting",
      ({ backlog }) => backlog.size,
      (queue) => (
        <>
          {sizeText(queue.backlog.size, queue.backlog.estimated)}
          {queue.inGroups && <div class="muted">{inGroupsText([queue])} in groups</div>}
        </>
      ),
    ),
    figure(
      "Oldest",
      ({ backlog }) => backlog.oldestAgeMs,
      ({ backlog }) => backlog.size > 0 && briefSpan(backlog.oldestAgeMs),
    ),
    figure("Running", ({ running }) => running, runningOfLimit),
    figure("Delayed", ({ delayed }) => delayed.size, delays),
    figure("Failed", ({ failed }) => failed, failures),
    figure("Workers", ({ workers }) => workers),
    figure("Started/s, 1 min avg", ({ startRate }) => startRate),
    { name: "Limit/s", kind: "figure", cell: ({ rateLimit }) => rateLimit && amount(rateLimit.perSecond) },
  ];
  const pauseOrResume = ({ name, paused }: Queue) =>
    paused ? (
      <ChangeButton label="Resume" name="queues.resume" args={{ name }} />
    ) : (
      <ChangeButton
        label="Pause"
        name="queues.pause"
        args={{ name }}
        question={`Pause the queue ${quote(name)}? Running tasks go on, and new ones wait.`}
      />
    );
  const actions = (queue: Queue) =>
    mayForget && isRetired(queue) ? (
      <ChangeButton
        label="Forget"
        name="queues.forget"
        args={{ name: queue.name }}
        question={`Forget the queue ${quote(queue.name)}? It leaves the overview for everybody, until it is used again.`}
      />
    ) : (
      <>
        <QueueLimitButton name={queue.name} rateLimit={queue.rateLimit} />
        {pauseOrResume(queue)}
      </>
    );
  const empty = "No queue is declared or in use.";
  return <Table rows={queues} keyOf={({ name }) => name} columns={columns} actions={actions} empty={empty} />;
}
