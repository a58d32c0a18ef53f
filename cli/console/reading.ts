import type { Client } from "../../sdk/index.ts";
import { inParallel } from "../../shared/parallel.ts";
import { HOUR } from "../../shared/protocol/limits.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { type Finding, worstFirst } from "../explain/finding.ts";
import { explainUnread, surveyGroupWaits, usesUnreadGroup } from "../explain/group-survey.ts";
import { startingWorker } from "../explain/remedies.ts";
import { type Delayed, explainRetries, readDelayed, waitsToRetry } from "../explain/retries.ts";
import {
  describeQueues,
  explainBlockage,
  explainDeployment,
  lookAround,
  type QueueReport,
  reportQueue,
} from "../explain/survey.ts";
import { explainFailures } from "../explain/task.ts";
import type { TargetFlags } from "../grammar/invocation.ts";
import { collect, REQUESTS_AT_ONCE } from "../output/listing.ts";
import { takesTasks } from "./capacity.ts";
import { paceOf } from "./pace.ts";

const FAILURES_READ = 100;
const WORKERS_PER_CALL = 40;
/** About what a listing of delayed tasks costs if it is given up among suspended ones. */
const CALLS_PAST_SUSPENDED = 16;
/** A failure sets its queue's state for this long. It stays among the findings until it is retried or expires. */
const RECENT_FAILURE_MS = HOUR;

export type Reading = Awaited<ReturnType<typeof takeReading>>;

/** Finds out all that `why` would say of the target's namespace. `wasUsed` says that it is known to have had a task. */
export async function takeReading(client: Client, target: TargetFlags, wasUsed: boolean) {
  const { namespace } = target;
  const startedAt = Date.now();
  const [around, queues, sequences] = await Promise.all([
    lookAround(client, target),
    describeQueues(client, namespace),
    collect(client.sequences.list({ namespace })),
  ]);
  const [failures, delays, inGroups, hasTasks] = await Promise.all([
    readFailures(client, namespace, queues),
    readDelayed(client, { namespace }),
    surveyGroupWaits(client, around),
    wasUsed || collect(client.tasks.list({ namespace }), 1).then((tasks) => tasks.length > 0),
  ]);

  async function reportOn(queue: QueueDescription) {
    const where = { namespace, queue: queue.name };
    // Where the namespace has more delayed tasks than were read, other queues' may have crowded this one's out.
    const delayed = delays.isWhole
      ? { isWhole: true, tasks: delays.tasks.filter((task) => task.queue === queue.name) }
      : await readDelayed(client, where);
    const failed = failures.tasks.filter((task) => task.queue === queue.name);
    // A sequence's failed item is told once, as its blockage.
    const ordinary = failed.filter((task) => task.sequence === undefined);
    const report = reportQueue(queue, around, inGroups.waits);
    const waits = report.findings;
    const blockages = sequences
      .filter((sequence) => sequence.queue === queue.name)
      .flatMap((sequence) => explainBlockage(sequence, around));
    const failing = explainFailures(ordinary, failures.partial, around);
    const failedLately = ordinary.some(
      ({ finishedAt = "" }) => around.now - Date.parse(finishedAt) < RECENT_FAILURE_MS,
    );
    const retries = explainRetries(delayed, around);
    const [worst] = [...waits, ...retries, ...blockages, ...(failedLately ? failing : [])].sort(worstFirst);
    // A group may hold back several queues, and is told once.
    const ownWaits = waits.filter(({ group }) => group === undefined);
    const hasKnownWaits = report.inGroups !== undefined;
    const isInDoubt = !inGroups.isWhole && (hasKnownWaits || (await usesUnreadGroup(client, where, inGroups.isUnread)));
    const row = {
      ...queueRow(report, failed.length, worst ?? around.trouble),
      delayed: delayedFigures(delayed),
      unreadGroups: isInDoubt ? explainUnread(queue.name, hasKnownWaits, around) : undefined,
      startWorker: startingWorker("No worker is registered. Start one", around.command, { queue: queue.name }),
    };
    return { row, findings: [...ownWaits, ...retries, ...blockages, ...failing] };
  }
  const reports = await inParallel(queues, reportOn, REQUESTS_AT_ONCE);
  const callsPerQueue = 1 + Number(!delays.isWhole) + Number(!inGroups.isWhole);
  const delayedCalls = delays.isWhole ? 1 : CALLS_PAST_SUSPENDED;
  const otherCalls = delayedCalls + around.workers.length / WORKERS_PER_CALL + failures.calls + inGroups.calls;

  return {
    startedAt,
    /** The deployment's clock at this reading. */
    now: around.now,
    namespaces: around.status.namespaces,
    workers: around.workers,
    queues: reports.map(({ row }) => row).sort(worstFirst),
    findings: [...reports.flatMap(({ findings }) => findings), ...inGroups.findings].sort(worstFirst),
    deploymentFindings: explainDeployment(around.status, around),
    moreFailures: failures.partial,
    /** Whether the namespace has yet to be given a task. */
    isUnused: !hasTasks && queues.every(({ rates, backlog }) => rates.dispatched + backlog.size === 0),
    refreshMs: paceOf(callsPerQueue * queues.length + otherCalls),
  };
}

function delayedFigures({ tasks, isWhole }: Delayed) {
  return { size: tasks.length, toRetry: tasks.filter(waitsToRetry).length, isWhole };
}

function queueRow({ queue, findings, inGroups }: QueueReport, failed: number, worst: Finding | undefined) {
  return {
    ...queue,
    // Workers are sent once, not with each of their queues.
    workers: queue.workers.filter((worker) => takesTasks(worker, [queue.name])).length,
    silentWorkers: queue.workers.filter(({ status }) => status === "silent").length,
    // The average takes a minute to fall after a pause, but a paused queue is known to start nothing.
    startRate: queue.paused ? 0 : queue.rates.dispatched,
    inGroups,
    groupFindings: findings.filter(({ group }) => group !== undefined),
    failed,
    level: worst?.level ?? "fine",
    reason: worst?.reason,
  };
}

/** The newest failures. Where they fill the listing, the queues that they crowded out are asked one by one. */
async function readFailures(client: Client, namespace: string | undefined, queues: QueueDescription[]) {
  const newest = (queue?: string): Promise<TaskDescription[]> =>
    collect(client.tasks.list({ namespace, queue, state: "failed" }), FAILURES_READ);
  const tasks = await newest();
  const partial = tasks.length === FAILURES_READ;
  const unheard = partial ? queues.filter(({ name }) => !tasks.some(({ queue }) => queue === name)) : [];
  const others = await inParallel(unheard, ({ name }) => newest(name), REQUESTS_AT_ONCE);
  return { tasks: [...tasks, ...others.flat()], partial, calls: 1 + unheard.length };
}
