import { groupBy } from "../../shared/protocol/collections.ts";
import { formatDuration } from "../../shared/protocol/duration.ts";
import { needsPacked } from "../../shared/protocol/offers.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { gist } from "../output/causes.ts";
import { count, names, relative, span } from "../output/words.ts";
import { hasBytes } from "../payloads/notation.ts";
import { isChild } from "../tasks/jobs.ts";
import { addressesAt, explainAddress, levelOf } from "./address.ts";
import { retryOf } from "./cleanup.ts";
import type { CommandWriter, Finding, Remedy, Surroundings } from "./finding.ts";
import { failedOnlyOnQuarantined, machineToBlame } from "./quarantine.ts";
import { blameTrouble } from "./trouble.ts";

const SKIPPED = "Its sequence has skipped it and gone on, so it cannot be retried.";

const BEFORE_RETRYING: Record<string, string> = {
  ACTIVITY_FAILED: "Fix what made the handler throw",
  TIMED_OUT: "Find what made it slow (a retry keeps the same timeout)",
  WORKER_LOST: "Find what kills its workers, such as running out of memory",
  WORKER_UNAVAILABLE: "Start a worker for it",
  INVALID_INPUT: "Fix the schema, or add --input with one that fits",
  REJECTED: "The handler refused this input on purpose. If that was a mistake, fix the handler",
  CHILD_FAILED: "Remove what made the child fail (without a cleanup, only what did not complete runs again)",
  PAYLOAD_TOO_LARGE: "Have the handler store what is too large elsewhere, and give a key",
  PAYLOAD_LOST:
    "A payload that it needs is gone or damaged, and a plain retry would fail too. Check that no lifecycle rule or " +
    "script removes objects from the deployment's bucket. For a lost input, add --json-file or --bytes-file with a copy",
};

/** Tasks that are in the same case. */
export type Alike = [TaskDescription, ...TaskDescription[]];

export const subjectOf = ({ id, activity, queue }: TaskDescription): string =>
  `The task ${quote(id)} (${quote(activity)} on ${quote(queue)})`;

/** The tasks that a parked task waits with on its queue. */
export function parkedAddress(task: TaskDescription, queue: QueueDescription) {
  const { id, activity, options, parkedUnder, reason } = task;
  const addresses = addressesAt(queue, { ...options, activity, requires: parkedUnder ?? options.requires });
  // A description does not show every payload that sets a task apart, such as a step's, so its reason counts first.
  const alike = addresses.filter((address) => address.reason === reason);
  const looksPacked = task.large?.input !== undefined || hasBytes(task.input) || hasBytes(task.progress);
  return (
    addresses.find(({ oldestTaskId }) => oldestTaskId === id) ??
    alike.find((address) => needsPacked(address) === looksPacked) ??
    alike[0] ??
    addresses[0]
  );
}

/** Says why some tasks that are parked at one address wait. The headline is that of the first. */
export function explainParked(tasks: Alike, queue: QueueDescription, around: Surroundings): Finding {
  const [task] = tasks;
  const headline = `${subjectOf(task)} has waited for ${span(around.now - Date.parse(task.parkedAt ?? task.createdAt))}.`;
  const address = parkedAddress(task, queue);
  if (!address) {
    const { reason = "PARKED" } = task;
    const facts = ["It is being matched to a worker."];
    return { level: levelOf(reason), reason, queue: task.queue, headline, facts, remedies: [] };
  }
  const finding = explainAddress(queue, address, around, tasks);
  const among = tasks.length === 1 ? "It is one of" : "They are among";
  const company =
    address.waiting > tasks.length ? [`${among} ${count(address.waiting, "task")} that wait for this reason.`] : [];
  return { ...finding, headline, facts: [...finding.facts, ...company, ...lastErrorOf(task)] };
}

const lastErrorOf = ({ error }: TaskDescription) =>
  error ? [`Its last attempt ended in ${error.code}: ${gist(error)}`] : [];

/** The command that answers the very wait that a suspended task is in. */
export const resumeCommand = ({ id, suspendedOn, suspension }: TaskDescription, command: CommandWriter): string =>
  command("tasks resume", [id], { key: suspendedOn, suspension });

/** Says where a task stands and why, as far as it and its own `queue` tell. `Tracer` follows a wait for other tasks. */
export function explainTask(task: TaskDescription, queue: QueueDescription, around: Surroundings): Finding {
  const { now, command } = around;
  const when = (time: string | undefined) => (time ? ` ${relative(time, now)}` : "");
  const lastError = lastErrorOf(task);
  const cancel = isChild(task)
    ? { advice: "To give up the job", command: command("tasks cancel", [task.root]) }
    : { advice: "To give it up", command: command("tasks cancel", [task.id]) };
  const finding = (level: Finding["level"], state: string, facts: string[], remedies: Remedy[]): Finding => ({
    level,
    reason: task.reason ?? (task.state === "failed" ? task.error?.code : undefined) ?? task.state.toUpperCase(),
    queue: task.queue,
    headline: `${subjectOf(task)} ${state}.`,
    facts,
    remedies,
  });

  switch (task.state) {
    case "parked":
      return explainParked([task], queue, around);
    case "delayed": {
      const runNow = { advice: "To run it now", command: command("tasks run-now", [task.id]) };
      if (task.waitsForHandlers) {
        const rule = "It starts once they have, or five minutes after the job ended.";
        return finding("held", "waits for its job's handlers to stop", [rule], [runNow]);
      }
      if (task.waitsInStep !== undefined) {
        const state = `sleeps in the step ${quote(task.waitsInStep)}, and is due to run again${when(task.nextRunAt)}`;
        return finding("held", state, [], [runNow, cancel]);
      }
      const verb = task.error ? "be tried again" : task.run > 0 ? "run again" : "start";
      const facts = [
        ...windowFacts(task),
        ...lastError,
        ...(task.avoids?.length
          ? [
              `It has failed on ${names(task.avoids)}, and prefers another worker for its first minute, or for 15 on a last attempt.`,
            ]
          : []),
        ...(task.retryUntil ? [`Its retry.for runs out${when(task.retryUntil)}.`] : []),
      ];
      return finding(task.error ? "slow" : "held", `is due to ${verb}${when(task.nextRunAt)}`, facts, [runNow, cancel]);
    }
    case "running": {
      const facts = [
        `Attempt ${task.attempt} began${when(task.startedAt)}.`,
        ...(task.extendedTo ? [`Its handler has extended its timeout, which runs out${when(task.extendedTo)}.`] : []),
        ...workerFacts(task, around),
        ...lastError,
      ];
      return finding(around.trouble?.level ?? "fine", `is running on the worker ${quote(task.worker)}`, facts, []);
    }
    case "suspended": {
      const key = task.suspendedOn === undefined ? "" : ` with the key ${quote(task.suspendedOn)}`;
      const resume = {
        advice: "Resume it, with a JSON value after the id if it takes one",
        command: resumeCommand(task, command),
      };
      if (task.waitsInStep !== undefined) {
        const facts = [`It takes only a resume${key}.`];
        if (task.timesOutAt)
          facts.push(`At ${task.timesOutAt} the handler goes on without one, and the task does not fail.`);
        return finding("held", `waits in the step ${quote(task.waitsInStep)}`, facts, [resume, cancel]);
      }
      const deadline = task.timesOutAt
        ? [`Without one it fails with TIMED_OUT${when(task.timesOutAt)}, at ${task.timesOutAt}.`]
        : [];
      return finding("held", "is suspended", [`Its handler waits for a resume${key}.`, ...deadline], [resume, cancel]);
    }
    case "completed":
      return finding(
        "fine",
        `completed${when(task.finishedAt)}`,
        [],
        [
          { advice: "See its result", command: command("tasks result", [task.id]) },
          { advice: "See where its job's time went", command: command("tasks timeline", [task.id]) },
        ],
      );
    case "cancelled":
      return finding("held", `was cancelled${when(task.finishedAt)}`, task.skipped ? [SKIPPED] : [], []);
    case "failed": {
      if (task.skipped) return finding("failed", `failed${when(task.finishedAt)}`, [gist(task.error), SKIPPED], []);
      const { sequence, index } = task;
      const machine = machineToBlame([task], around);
      const advice = retryOf(task, machine?.advice ?? retryAdvice(task.error?.code));
      const retry =
        sequence === undefined
          ? command("tasks retry", [isChild(task) ? task.root : task.id])
          : command("sequence retry", [sequence, String(index)]);
      return finding(
        "failed",
        `failed${when(task.finishedAt)}`,
        [gist(task.error), ...retryForFacts(task), ...(machine?.facts ?? [])],
        [
          { advice: "See its input, attempts and stack", command: command("tasks describe", [task.id]) },
          { advice: isChild(task) ? `${advice} its job, if that has failed` : advice, command: retry },
        ],
      );
    }
  }
}

/** Says why a debounced task waits. `earlier` is the finding on the task before it, or on the task that it has reached. */
export function explainWaitForTask(task: TaskDescription, earlier: Finding, { command }: Surroundings): Finding {
  const rule = `It was submitted with the debounce key ${quote(task.debounceKey)} after that task had begun.`;
  return {
    level: earlier.level === "stuck" ? "stuck" : "held",
    reason: "DELAYED",
    rootReason: earlier.rootReason ?? earlier.reason,
    queue: task.queue,
    headline: `${subjectOf(task)} starts once ${quote(task.waitsForTask)} has ended.`,
    facts: [rule, earlier.headline, ...earlier.facts],
    remedies: [
      ...earlier.remedies,
      { advice: `To give up ${quote(task.id)} instead`, command: command("tasks cancel", [task.id]) },
    ],
  };
}

/** A continuation keeps the debounce key of its job, but its delay is its own. */
function windowFacts({ parent, debounceKey, run }: TaskDescription): string[] {
  if (debounceKey === undefined || run > 0 || parent !== undefined) return [];
  return [
    `It waits for its debounce window. Another submit with the key ${quote(debounceKey)} replaces its input and puts it off, up to its maxWait if it has one.`,
  ];
}

/** One finding for each kind of failure. `partial` says that `failed` is not all there is. */
export function explainFailures(failed: TaskDescription[], partial: boolean, around: Surroundings): Finding[] {
  const { now, command } = around;
  const kindOf = (task: TaskDescription) =>
    JSON.stringify([task.queue, task.activity, task.error?.code, failedOnlyOnQuarantined(task, around)]);
  return groupBy(failed, kindOf).map((alike) => {
    const latest = alike.reduce((a, b) => ((b.finishedAt ?? "") > (a.finishedAt ?? "") ? b : a));
    const { id, queue, activity, error, finishedAt, createdAt } = latest;
    const machine = machineToBlame(alike, around);
    const advice = machine?.advice ?? retryAdvice(error?.code);
    const look =
      error?.code === "CHILD_FAILED"
        ? { advice: "Find the child that failed first", command: command("why --task", [id]) }
        : { advice: "See its input, attempts and stack", command: command("tasks describe", [id]) };
    return {
      level: "failed",
      reason: error?.code ?? "FAILED",
      queue,
      headline: `${partial ? "At least " : ""}${count(alike.length, `${quote(activity)} task`)} failed on ${quote(queue)}.`,
      facts: [
        `${quote(id)} failed ${relative(finishedAt ?? createdAt, now)}: ${gist(error)}`,
        ...(latest.ended
          ? [`It is the cleanup of the job ${quote(latest.ended.id)}, whose work may not have been undone.`]
          : []),
        ...(machine?.facts ?? []),
      ],
      remedies: [
        look,
        {
          advice: alike.every(isChild) ? `${advice} the jobs that have failed because of this` : advice,
          command: command("tasks retry", [], { queue, activity, "error-code": error?.code }),
        },
      ],
    };
  });
}

function retryForFacts({ options, retryUntil, attempt }: TaskDescription): string[] {
  const forMs = options.retry?.for;
  if (forMs === undefined || retryUntil === undefined) return [];
  return [`It had ${count(attempt, "attempt")}, under a retry.for of ${formatDuration(forMs)}.`];
}

function workerFacts(task: TaskDescription, { workers, now, trouble }: Surroundings): string[] {
  const worker = workers.find(({ id }) => id === task.worker);
  if (worker?.status !== "silent") return [];
  if (trouble) return blameTrouble(trouble, [worker]).facts;
  return [
    `That worker was last heard from ${relative(worker.lastSeenAt, now)}. Once it is expired, the task goes to another.`,
  ];
}

const retryAdvice = (code = "") => `${BEFORE_RETRYING[code] ?? "Remove the cause"}, then retry`;
