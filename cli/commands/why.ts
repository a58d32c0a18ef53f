import type { Client } from "../../sdk/index.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { name as queueName } from "../../shared/protocol/fields.ts";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { nearest, quote } from "../../shared/protocol/text.ts";
import { type Finding, type Surroundings, worstFirst } from "../explain/finding.ts";
import { surveyGroups, surveyGroupsOn } from "../explain/group-survey.ts";
import { explainRetries, readDelayed } from "../explain/retries.ts";
import { explainBlockage, explainDeployment, lookAround, reportQueue, surveyQueues } from "../explain/survey.ts";
import { explainFailures } from "../explain/task.ts";
import { Tracer } from "../explain/tracer.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { collect } from "../output/listing.ts";
import { findingsView } from "../output/views.ts";
import { count, names } from "../output/words.ts";
import { latestTask } from "../tasks/jobs.ts";

const FAILURES_READ = 200;

interface Explanation {
  about:
    | { kind: "deployment"; namespaces: string[] }
    | { kind: "queue"; queue: string }
    | { kind: "task"; id: string; state: string };
  /** What to say first, where the findings do not say it. */
  preface?: string;
  findings: Finding[];
}

export async function why(cli: Invocation, subject: string | undefined, flags: { task?: boolean }): Promise<void> {
  if (flags.task && subject === undefined) throw badUsage("--task needs a task's id.");
  const client = await cli.client();
  const around = await lookAround(client, cli.target);
  const namespace = cli.target.namespace ?? DEFAULT_NAMESPACE;
  const explanation =
    subject === undefined
      ? await aboutEverything(cli, namespace, around)
      : flags.task
        ? await aboutTask(client, await client.task(subject).describe(), around)
        : await aboutName(client, subject, namespace, around);

  const { about, preface } = explanation;
  const { trouble } = around;
  // The control plane's trouble casts doubt on all else, so it leads, unless the question was about one task.
  const leading = trouble && about.kind !== "task" ? [trouble, ...explanation.findings] : explanation.findings;
  const findings = [...new Set([...leading, ...explainDeployment(around.status, around)])];
  const [worst] = leading;
  const summary = [preface, worst?.headline, ...(worst?.facts ?? [])].filter(Boolean).join(" ");
  const view = findingsView(findings, cli.terminal.width);
  cli.terminal.answer(
    { ...about, reason: worst?.reason ?? null, summary, findings },
    preface ? [preface, ...view] : view.slice(1),
  );
}

/** An alarm covers the whole deployment, so this does too, unless a namespace was named. */
async function aboutEverything(
  cli: Invocation,
  home: string,
  here: Awaited<ReturnType<typeof lookAround>>,
): Promise<Explanation> {
  const namespaces = [...new Set([home, ...(cli.target.namespace === undefined ? here.status.namespaces : [])])];
  const findings: Finding[] = [];
  const queues: QueueDescription[] = [];
  let groupsHoldTasks = false;
  for (const namespace of namespaces) {
    cli.terminal.progress(`Looking at ${quote(namespace)}…`);
    const client = await cli.client(namespace);
    const around = namespace === home ? here : await lookAround(client, { ...cli.target, namespace });
    const [reports, inGroups, troubles] = await Promise.all([
      surveyQueues(client, around),
      surveyGroups(client, around),
      pastTroubles(client, around),
    ]);
    groupsHoldTasks ||= inGroups.length > 0;
    queues.push(...reports.map(({ queue }) => queue));
    const found = [...reports.flatMap((report) => report.findings), ...inGroups, ...troubles];
    findings.push(...(namespace === home ? found : found.map((finding) => ({ ...finding, namespace }))));
  }
  const calm = `Nothing is waiting for a worker, on ${count(queues.length, "queue")} in ${names(namespaces)}.`;
  return {
    about: { kind: "deployment", namespaces },
    preface: groupsHoldTasks || queues.some(({ unserved }) => unserved.length > 0) ? undefined : calm,
    findings: findings.sort(worstFirst),
  };
}

async function aboutName(client: Client, name: string, namespace: string, around: Surroundings): Promise<Explanation> {
  const queue = queueName.safeParse(name).success ? await client.queues.describe(name).catch(ifNotFound) : undefined;
  if (queue && isInUse(queue)) return aboutQueue(client, queue, around);
  const task = await client.task(name).describe().catch(ifNotFound);
  if (task) return aboutTask(client, task, around);

  const queues = (await collect(client.queues.list())).map((each) => each.name);
  if (queue && (queues.includes(name) || (await collect(client.tasks.list({ queue: name }), 1)).length > 0)) {
    return aboutQueue(client, queue, around);
  }
  const hint = queues.length > 0 ? ` The nearest queue is ${quote(nearest(name, queues))}.` : "";
  throw new TaskberthError(
    "NOT_FOUND",
    `The namespace ${quote(namespace)} has no queue or task ${quote(name)}.${hint}`,
  );
}

async function aboutQueue(client: Client, queue: QueueDescription, around: Surroundings): Promise<Explanation> {
  const { name, workers, running, unserved } = queue;
  const staffing =
    workers.length > 0
      ? `It has ${count(workers.length, "worker")}, and ${count(running, "task")} running.`
      : "It has no workers, so a new task would wait.";
  const [inGroups, troubles] = await Promise.all([
    surveyGroupsOn(client, name, around),
    pastTroubles(client, around, name),
  ]);
  const waits = [...reportQueue(queue, around).findings, ...inGroups].sort(worstFirst);
  // The cause of a wait comes before older failures, however mild it is: it is what was asked.
  const findings = [...waits, ...troubles];
  return {
    about: { kind: "queue", queue: name },
    preface:
      unserved.length > 0
        ? undefined
        : `Nothing is waiting${inGroups.length > 0 ? " for a worker" : ""} on ${quote(name)}. ${staffing}`,
    findings,
  };
}

async function aboutTask(client: Client, first: TaskDescription, around: Surroundings): Promise<Explanation> {
  const task = await latestTask(client, first);
  const finding = await new Tracer(client, around).explainTask(task);
  const seeStream = { advice: "See what it has emitted", command: around.command("tasks stream", [first.id]) };
  return {
    about: { kind: "task", id: task.id, state: task.state },
    preface: task.id === first.id ? undefined : `${quote(first.id)} was continued, and has reached the task below.`,
    findings: [task.streamed ? { ...finding, remedies: [...finding.remedies, seeStream] } : finding],
  };
}

/** Blocked sequences, and tasks that have failed or wait to retry. A sequence's failed item is told once, as its blockage. */
async function pastTroubles(client: Client, around: Surroundings, queue?: string): Promise<Finding[]> {
  const [sequences, failed, delayed] = await Promise.all([
    collect(client.sequences.list()),
    collect(client.tasks.list({ queue, state: "failed" }), FAILURES_READ),
    readDelayed(client, { queue }),
  ]);
  return [
    ...sequences.filter((each) => !queue || each.queue === queue).flatMap((each) => explainBlockage(each, around)),
    ...explainFailures(
      failed.filter((task) => task.sequence === undefined),
      failed.length === FAILURES_READ,
      around,
    ),
    ...explainRetries(delayed, around),
  ];
}

function isInUse({ declared, paused, workers, unserved, rateLimit }: QueueDescription): boolean {
  return declared || paused || workers.length > 0 || unserved.length > 0 || rateLimit !== null;
}

function ifNotFound(error: unknown): undefined {
  if (error instanceof TaskberthError && error.code === "NOT_FOUND") return undefined;
  throw error;
}
