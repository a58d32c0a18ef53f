import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import { MINUTE } from "../../shared/protocol/limits.ts";
import type { DeploymentStatus, QueueDescription } from "../../shared/protocol/queues.ts";
import type { SequenceDescription } from "../../shared/protocol/sequences.ts";
import { quote } from "../../shared/protocol/text.ts";
import type { TargetFlags } from "../grammar/invocation.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";
import { count, names, relative } from "../output/words.ts";
import { explainAddress, paused } from "./address.ts";
import { commandWriter, type Finding, type Level, type Surroundings, worstFirst } from "./finding.ts";
import type { GroupWait } from "./group-survey.ts";
import { explainQuarantines } from "./quarantine.ts";
import { startingWorker } from "./remedies.ts";
import { explainStreaks } from "./streaks.ts";
import { blameTrouble, explainTrouble } from "./trouble.ts";

/** The sweep runs once a minute, anywhere within it. */
const SWEEP_OVERDUE_MS = 5 * MINUTE;

export interface QueueReport {
  queue: QueueDescription;
  /** Those of its worst finding or, if it has none, of the control plane's trouble. */
  level: Level;
  reason?: string;
  findings: Finding[];
  /** How many of its tasks were seen waiting in groups, and whether there may be more. */
  inGroups?: { size: number; isPartial: boolean };
}

export async function lookAround(
  client: Client,
  target: TargetFlags,
): Promise<Surroundings & { status: DeploymentStatus }> {
  const { namespace } = target;
  const [status, workers] = await Promise.all([client.status(), collect(client.workers.list({ namespace }))]);
  const command = commandWriter(target);
  return { namespace, status, workers, now: Date.parse(status.now), command, trouble: explainTrouble(status, command) };
}

/** Every queue of the namespace, worst first. */
export async function surveyQueues(
  client: Client,
  around: Surroundings,
  waits: GroupWait[] = [],
): Promise<QueueReport[]> {
  const queues = await describeQueues(client);
  return queues.map((queue) => reportQueue(queue, around, waits)).sort(worstFirst);
}

export async function describeQueues(client: Client, namespace?: string): Promise<QueueDescription[]> {
  const listed = await collect(client.queues.list({ namespace }));
  return inParallel(listed, ({ name }) => client.queues.describe(name, { namespace }), REQUESTS_AT_ONCE);
}

export function reportQueue(queue: QueueDescription, around: Surroundings, waits: GroupWait[] = []): QueueReport {
  const findings = queue.unserved.map((address) => explainAddress(queue, address, around)).sort(worstFirst);
  if (findings.length === 0) findings.push(...explainSilence(queue, around));
  if (queue.paused && !findings.some(({ reason }) => reason === "QUEUE_PAUSED")) {
    const headline = `${quote(queue.name)} is paused.`;
    findings.push({
      level: "held",
      reason: "QUEUE_PAUSED",
      queue: queue.name,
      headline,
      ...paused({ ...around, queue }),
    });
  }
  const own = waits.filter((wait) => wait.queue === queue.name);
  const ofWorkers = [...explainQuarantines(queue, around), ...explainStreaks(queue, around)];
  const all = [...findings, ...ofWorkers, ...own.map(({ finding }) => finding)].sort(worstFirst);
  const inGroups = { size: sumOf(own, ({ size }) => size), isPartial: own.some(({ isWhole }) => !isWhole) };
  const { level = "fine", reason } = all[0] ?? around.trouble ?? {};
  return { queue, level, reason, findings: all, inGroups: own.length > 0 ? inGroups : undefined };
}

/** A dead worker keeps its tasks until it is expired, so nothing need be parked for its queue to be stuck. */
function explainSilence(queue: QueueDescription, { now, command, trouble }: Surroundings): Finding[] {
  const silent = queue.workers.filter(({ status }) => status === "silent");
  const lastSeenAt = silent
    .map((worker) => worker.lastSeenAt)
    .sort()
    .at(-1);
  if (lastSeenAt === undefined) return [];
  const served = queue.workers.some(({ status }) => status === "active");
  const level = served ? "slow" : "stuck";
  if (trouble) {
    const headline = `Heartbeats from the workers of ${quote(queue.name)} are not getting through.`;
    return [{ level, queue: queue.name, headline, ...blameTrouble(trouble, silent) }];
  }
  return [
    {
      level,
      reason: "WORKERS_SILENT",
      queue: queue.name,
      headline: `${count(silent.length, "worker")} of ${quote(queue.name)} stopped sending heartbeats${served ? "" : ", and no other takes its tasks"}.`,
      facts: [
        `The last heartbeat of ${names(silent.map(({ id }) => id))} came ${relative(lastSeenAt, now)}.`,
        "A silent worker's tasks go back to the queue once it is expired.",
      ],
      remedies: [startingWorker("Start another worker", command, { queue: queue.name })],
    },
  ];
}

export function explainDeployment(
  status: DeploymentStatus,
  { now, command, trouble }: Omit<Surroundings, "workers">,
): Finding[] {
  const findings: Finding[] = trouble ? [trouble] : [];
  if (!status.accepting) {
    findings.push({
      level: "held",
      reason: "NOT_ACCEPTING",
      headline: `The deployment ${quote(status.deployment)} is drained.`,
      facts: ["It refuses new tasks in every namespace. Accepted work goes on, and intake messages wait."],
      remedies: [{ advice: "Accept tasks again", command: command("undrain") }],
    });
  }
  if (status.lastSweepAt !== null && now - Date.parse(status.lastSweepAt) > SWEEP_OVERDUE_MS) {
    findings.push({
      level: "stuck",
      reason: "SWEEP_STOPPED",
      headline: `The sweep, which should run every minute, last finished ${relative(status.lastSweepAt, now)}.`,
      facts: ["Until it runs, lost timers are not repaired, and the metrics behind most alarms are not sent."],
      remedies: [
        {
          advice: `Check that the EventBridge schedule of ${status.deployment}-expiry is enabled, and read that function's log`,
        },
      ],
    });
  }
  return findings;
}

export function explainBlockage(sequence: SequenceDescription, { command }: Pick<Surroundings, "command">): Finding[] {
  const [first, ...others] = sequence.blocked;
  if (!first) return [];
  const item = [sequence.name, String(first.index)];
  return [
    {
      level: "stuck",
      reason: "SEQUENCE_BLOCKED",
      queue: sequence.queue,
      headline: `The sequence ${quote(sequence.name)} is blocked at item ${first.index}.`,
      facts: [
        `That item failed for good or was cancelled, and is never passed over. The checkpoint is ${sequence.checkpoint}, and the head ${sequence.head}.`,
        ...(others.length > 0 ? [`Also blocked: ${count(others.length, "later item")}.`] : []),
        ...(sequence.stopped ? ["It is also stopped, so no further item starts even once this one is done."] : []),
      ],
      remedies: [
        { advice: "See how it ended", command: command("why --task", [first.taskId]) },
        { advice: "Remove the cause, then run it again", command: command("sequence retry", item) },
        { advice: "Or go on without it", command: command("sequence skip", item) },
        ...(sequence.stopped ? [{ advice: "Then start it", command: command("sequence start", [sequence.name]) }] : []),
      ],
    },
  ];
}
