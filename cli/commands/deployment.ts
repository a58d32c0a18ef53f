import { sumOf } from "../../shared/protocol/collections.ts";
import type { ClusterEvent } from "../../shared/protocol/events.ts";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import type { DeploymentStatus } from "../../shared/protocol/queues.ts";
import { quote } from "../../shared/protocol/text.ts";
import { commandWriter } from "../explain/finding.ts";
import { surveyGroupWaits } from "../explain/group-survey.ts";
import { explainDeployment, lookAround, surveyQueues } from "../explain/survey.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { answerList, collect, TABLE_ROWS } from "../output/listing.ts";
import { record, table } from "../output/table.ts";
import { safeJson, styled, type Text } from "../output/text.ts";
import { atLevel, findingsView, queuesTable } from "../output/views.ts";
import { count, names, relative } from "../output/words.ts";

function standingOf({ accepting, throttledAt, cutOffAt }: DeploymentStatus): Text {
  if (!accepting) return atLevel("held", "drained");
  if (throttledAt) return atLevel("slow", "throttled by DynamoDB");
  return cutOffAt ? atLevel("slow", "failing to reach workers") : atLevel("fine", "accepting tasks");
}

export async function status(cli: Invocation): Promise<void> {
  const client = await cli.client();
  const around = await lookAround(client, cli.target);
  const { status, workers, now, command } = around;
  const { groups, more, waits } = await surveyGroupWaits(client, around);
  const reports = await surveyQueues(client, around, waits);
  const inGroups = count(
    sumOf(groups, ({ waiting }) => waiting),
    "task",
  );
  const namespace = cli.target.namespace ?? DEFAULT_NAMESPACE;
  const others = status.namespaces.filter((other) => other !== namespace);
  const used = sumOf(workers, (worker) => worker.slotsInUse);
  const slots = sumOf(workers, (worker) => worker.concurrency);
  const stuck = reports.filter(({ level }) => level === "stuck").map(({ queue }) => queue.name);
  const ask = styled("cyan", command("why", stuck.length === 1 ? stuck : []));

  cli.terminal.answer({ ...status, namespace, queues: reports.map(({ queue }) => queue), workers }, [
    ...record({
      Deployment: [status.deployment, ", ", standingOf(status)],
      Namespace: [namespace, others.length > 0 ? [`; "npx taskberth why" also covers ${names(others)}`] : ""],
      Workers: workers.length > 0 ? `${workers.length}, using ${used} of ${count(slots, "slot")}` : "none",
      "Waiting in groups":
        groups.length > 0 ? [`${more ? "over " : ""}${inGroups}: `, styled("cyan", command("group list"))] : null,
      "Last sweep": status.lastSweepAt ? relative(status.lastSweepAt, now) : "none yet",
    }),
    "",
    ...(reports.length > 0 ? queuesTable(reports) : ["No queues."]),
    ...(stuck.length > 0
      ? ["", [`${count(stuck.length, "queue")} ${stuck.length === 1 ? "is" : "are"} stuck. Ask why: `, ask]]
      : []),
    ...findingsView(explainDeployment(status, around), cli.terminal.width),
  ]);
}

interface EventFlags {
  since?: string;
  type?: string;
  queue?: string;
  limit?: number;
}

export async function events(cli: Invocation, { since, type, queue, limit }: EventFlags): Promise<void> {
  const client = await cli.client();
  const matching = (await collect(client.events.list({ since }))).filter(
    (event) => (!type || event.type.toLowerCase() === type.toLowerCase()) && (!queue || concerns(event, queue)),
  );
  const latest = matching.slice(-(limit ?? (cli.terminal.json ? matching.length : TABLE_ROWS)));
  answerList(cli.terminal, "event", latest, (rows) =>
    table(rows, {
      TIME: ({ time }) => time.replace(/\.\d+Z$/, "Z"),
      TYPE: ({ type }) => type,
      DETAIL: ({ detail }) => (typeof detail.summary === "string" ? detail.summary : safeJson(detail, 0)),
    }),
  );
  if (latest.length < matching.length && !cli.terminal.json) {
    cli.terminal.note(`Showing the latest ${latest.length} of ${matching.length}; raise --limit for more.`);
  }
}

function concerns({ detail }: ClusterEvent, queue: string): boolean {
  return detail.queue === queue || (Array.isArray(detail.queues) && detail.queues.includes(queue));
}

export async function drain(cli: Invocation, { yes }: { yes?: boolean }): Promise<void> {
  const client = await cli.client();
  const { deployment } = await client.status();
  await cli.terminal.confirm(`Make ${quote(deployment)} refuse new tasks, in every namespace?`, yes);
  await client.drain();
  cli.terminal.answer({ accepting: false }, [
    `${quote(deployment)} now refuses new tasks; accepted work goes on.`,
    ["To undo: ", styled("cyan", commandWriter(cli.target)("undrain"))],
  ]);
}

export async function undrain(cli: Invocation): Promise<void> {
  await (await cli.client()).undrain();
  cli.terminal.answer({ accepting: true }, ["New tasks are accepted."]);
}
