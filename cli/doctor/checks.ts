import { DeleteMessageBatchCommand, ReceiveMessageCommand } from "@aws-sdk/client-sqs";
import { Connection } from "../../sdk/connection/connection.ts";
import { Client, Worker } from "../../sdk/index.ts";
import { formatDuration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { Role } from "../../shared/protocol/grants.ts";
import { randomId, systemRandom } from "../../shared/protocol/ids.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { commandWriter } from "../explain/finding.ts";
import { explainDeployment } from "../explain/survey.ts";
import type { TargetFlags } from "../grammar/invocation.ts";
import { relative } from "../output/words.ts";
import { checkBucket } from "./bucket.ts";
import { type Caveat, checkBus, checkTopic } from "./paging.ts";
import { checkReplies } from "./replies.ts";
import { checkTable } from "./table.ts";

/** The queue of the test tasks. Unless one is named, it is their namespace too, which keeps them out of all listings. */
const OWN_NAME = "taskberth-doctor";

export type Examination = ReturnType<typeof examine>;

interface Check {
  id: string;
  title: string;
  /** The grants that it needs. */
  roles: Role[];
  /** Checks without which it would only fail again for the same cause. */
  after: string[];
  /** Gives what it found, or throws what is wrong. */
  run(examination: Examination): Promise<string | Caveat>;
}

export const CHECKS: Check[] = [
  invoking("producer", "submit"),
  invoking("worker", "census"),
  invoking("operator", "admin"),
  {
    id: "inbox",
    title: "A worker can register and poll its inbox",
    roles: ["worker"],
    after: ["worker"],
    run: pollInbox,
  },
  {
    id: "replies",
    title: "Results are pushed to a producer",
    roles: ["producer"],
    after: ["producer"],
    run: checkReplies,
  },
  reachingBucket("producer"),
  reachingBucket("worker"),
  { id: "sweep", title: "The sweep runs every minute", roles: ["operator"], after: ["operator"], run: checkSweep },
  {
    id: "round-trip",
    title: "A task runs, and its result comes back",
    roles: ["producer", "worker"],
    after: ["producer", "inbox"],
    run: (examination) => roundTrip(examination, 0),
  },
  {
    id: "timer",
    title: "A delayed task starts",
    roles: ["producer", "worker"],
    after: ["round-trip"],
    run: (examination) => roundTrip(examination, SECOND),
  },
  ofAwsDeployment("table", "The table expires old items, and is backed up", checkTable),
  ofAwsDeployment("bus", "The bus has its paging rule", checkBus),
  { id: "topic", title: "The alarm topic has a subscriber", roles: ["operator"], after: ["bus"], run: checkTopic },
];

export function examine(target: TargetFlags, timeoutMs: number) {
  const options = { ...target, namespace: target.namespace ?? OWN_NAME };
  const client = new Client(options);
  const connection = new Connection(options);
  const close = () => Promise.all([client.close(), connection.close()]);
  return { target, options, client, connection, once: { attempts: 1, timeoutMs }, close };
}

function invoking(role: Role, functionId: string): Check {
  return {
    id: role,
    title: `${role === "operator" ? "An" : "A"} ${role} can invoke the ${functionId} function`,
    roles: [role],
    after: [],
    run: ({ connection, once }) => timed(() => connection.ping(role, once)),
  };
}

function reachingBucket(role: "producer" | "worker"): Check {
  return {
    id: `${role}-bucket`,
    title: `A ${role} can reach S3, for payloads over 256 KiB`,
    roles: [role],
    after: [role],
    run: (examination) => checkBucket(examination, role),
  };
}

/** A check of a part that only AWS has, and that all namespaces share. */
function ofAwsDeployment(id: string, title: string, check: Check["run"]): Check {
  const run: Check["run"] = async (examination) => {
    const { connection } = examination;
    if (connection.target.endpoint) return { status: "skipped", detail: "this is a local runtime" };
    if (connection.routeOf("operator")?.alias) return { status: "skipped", detail: "the grant is for one namespace" };
    return check(examination);
  };
  return { id, title, roles: ["operator"], after: ["operator"], run };
}

async function pollInbox({ connection, once }: Examination): Promise<string> {
  const worker = randomId(systemRandom);
  const profile = { worker, queues: [OWN_NAME], activities: ["nothing"], concurrency: 1 };
  const { inboxUrl } = await connection.worker("register", profile, once);
  try {
    const needing = (permission: string) => ({ permission, resource: "a worker's inbox", grant: "grantWork()" });
    const poll = new ReceiveMessageCommand({ QueueUrl: inboxUrl, WaitTimeSeconds: 1 });
    await connection.aws(needing("sqs:ReceiveMessage"), once, (abortSignal) =>
      connection.sqs.send(poll, { abortSignal }),
    );
    // There is nothing to delete, but SQS checks the permission before the receipt.
    const discard = new DeleteMessageBatchCommand({
      QueueUrl: inboxUrl,
      Entries: [{ Id: "0", ReceiptHandle: "none" }],
    });
    await connection
      .aws(needing("sqs:DeleteMessage"), once, (abortSignal) => connection.sqs.send(discard, { abortSignal }))
      .catch((error: TaskberthError) => (error.code === "ACCESS_DENIED" ? Promise.reject(error) : undefined));
    return new URL(inboxUrl).host;
  } finally {
    await connection.worker("deregister", { worker }, once);
  }
}

async function checkSweep({ connection, once, target }: Examination): Promise<string> {
  const status = await connection.operator("status", {}, once);
  if (status.lastSweepAt === null) {
    throw new TaskberthError("SWEEP_STOPPED", "No sweep has finished yet. A new deployment needs up to two minutes.");
  }
  const now = Date.parse(status.now);
  const findings = explainDeployment(status, { now, command: commandWriter(target) });
  const stopped = findings.find(({ reason }) => reason === "SWEEP_STOPPED");
  if (stopped) throw new TaskberthError(stopped.reason, `${stopped.headline} ${stopped.remedies[0]?.advice}.`);
  return `last ${relative(status.lastSweepAt, now)}`;
}

/** Runs one task on a worker of our own. Any trouble that the worker reports on the way fails the check. */
async function roundTrip({ client, options, once: { timeoutMs } }: Examination, delay: number): Promise<string> {
  // The node keeps two examinations at once apart.
  const node = randomId(systemRandom);
  const activities = { echo: (input: unknown) => input };
  const worker = new Worker({ ...options, queues: [OWN_NAME], node, activities, logger: false });
  const trouble = new Promise<never>((_, reject) => worker.on("error", reject));
  trouble.catch(() => {});

  async function runTask(): Promise<void> {
    const bounds = { scheduleToStartTimeout: 10 * timeoutMs, ...(delay > 0 && { delay }) };
    const task = await client.submit({ queue: OWN_NAME, activity: "echo", node, input: node, ...bounds });
    try {
      const result = await Promise.race([task.result({ timeout: timeoutMs + delay }), trouble]);
      if (result !== node)
        throw new TaskberthError("UNAVAILABLE", "The task's result is not what its handler returned.");
    } catch (error) {
      const { state, reason } = await task.describe();
      await task.cancel();
      if (!(error instanceof TaskberthError && error.code === "WAIT_TIMEOUT")) throw error;
      const hint = state === "delayed" ? "Check the timers queue and the expiry function." : "Read the functions' log.";
      const message = `After ${formatDuration(timeoutMs)} the task is still ${state}${reason ? ` (${reason})` : ""}. ${hint}`;
      throw new TaskberthError("UNAVAILABLE", message);
    }
  }

  try {
    await Promise.race([worker.start(), trouble]);
    const took = await timed(runTask);
    return delay > 0 ? `${took}, with a delay of ${formatDuration(delay)}` : took;
  } finally {
    await worker.stop({ grace: 0 });
  }
}

async function timed(work: () => Promise<unknown>): Promise<string> {
  const start = performance.now();
  await work();
  return `${Math.round(performance.now() - start)} ms`;
}
