import { formatDuration } from "../../shared/protocol/duration.ts";
import type { QueueDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { gist } from "../output/causes.ts";
import { count, relative, span } from "../output/words.ts";
import { explainAddress, levelOf } from "./address.ts";
import type { Finding, Remedy, Surroundings } from "./finding.ts";

const BEFORE_RETRYING: Record<string, string> = {
  ACTIVITY_FAILED: "Fix what made the handler throw",
  TIMED_OUT: "Find what made it slow (a retry keeps the same timeout)",
  WORKER_LOST: "Find what kills its workers, such as running out of memory",
  WORKER_UNAVAILABLE: "Start a worker for it",
  INVALID_INPUT: "Fix the schema, or add --input with one that fits",
  REJECTED: "The handler refused this input on purpose. If that was a mistake, fix the handler",
  PAYLOAD_TOO_LARGE: "Have the handler store its result elsewhere and return a key",
};

export const subjectOf = ({ id, activity, queue }: TaskDescription): string =>
  `The task ${quote(id)} (${quote(activity)} on ${quote(queue)})`;

/** The tasks that a parked task waits with on its queue. */
export function parkedAddress({ activity, options }: TaskDescription, queue: QueueDescription) {
  return queue.unserved.find((each) => each.activity === activity && each.node === (options.node ?? null));
}

/** Says where a task stands and why, as far as it and its own `queue` tell. `Tracer` follows a wait for other tasks. */
export function explainTask(task: TaskDescription, queue: QueueDescription, around: Surroundings): Finding {
  const { now, command } = around;
  const when = (time: string | undefined) => (time ? ` ${relative(time, now)}` : "");
  const lastError = task.error ? [`Its last attempt ended in ${task.error.code}: ${gist(task.error)}`] : [];
  const cancel = { advice: "To give it up", command: command("tasks cancel", [task.id]) };
  const finding = (level: Finding["level"], state: string, facts: string[], remedies: Remedy[]): Finding => ({
    level,
    reason: task.reason ?? (task.state === "failed" ? task.error?.code : undefined) ?? task.state.toUpperCase(),
    queue: task.queue,
    headline: `${subjectOf(task)} ${state}.`,
    facts,
    remedies,
  });

  switch (task.state) {
    case "parked": {
      const waited = `has waited for ${span(now - Date.parse(task.parkedAt ?? task.createdAt))}`;
      const address = parkedAddress(task, queue);
      if (!address) return finding(levelOf(task.reason ?? ""), waited, ["It is being matched to a worker."], []);
      const { level, reason, facts, remedies } = explainAddress(queue, address, around, task.id);
      const company =
        address.waiting > 1 ? [`It is one of ${count(address.waiting, "task")} that wait for this reason.`] : [];
      return { ...finding(level, waited, [...facts, ...company, ...lastError], remedies), reason };
    }
    case "delayed": {
      const verb = task.error ? "be tried again" : task.run > 0 ? "run again" : "start";
      const facts = [
        ...windowFacts(task),
        ...lastError,
        ...(task.retryUntil ? [`Its retry.for runs out${when(task.retryUntil)}.`] : []),
      ];
      const runNow = { advice: "To run it now", command: command("tasks run-now", [task.id]) };
      return finding(task.error ? "slow" : "held", `is due to ${verb}${when(task.nextRunAt)}`, facts, [runNow, cancel]);
    }
    case "running": {
      const facts = [
        `Attempt ${task.attempt} began${when(task.startedAt)}.`,
        ...(task.extendedTo ? [`Its handler has extended its timeout, which runs out${when(task.extendedTo)}.`] : []),
        ...workerFacts(task, around),
        ...lastError,
      ];
      return finding("fine", `is running on the worker ${quote(task.worker)}`, facts, []);
    }
    case "suspended": {
      const key = task.suspendedOn === undefined ? "" : ` with the key ${quote(task.suspendedOn)}`;
      const resume = {
        advice: "Resume it, with a JSON value after the id if it takes one",
        command: command("tasks resume", [task.id], { key: task.suspendedOn }),
      };
      return finding("held", "is suspended", [`Its handler waits for a resume${key}.`], [resume, cancel]);
    }
    case "completed":
      return finding(
        "fine",
        `completed${when(task.finishedAt)}`,
        [],
        [{ advice: "See its result", command: command("tasks result", [task.id]) }],
      );
    case "cancelled":
      return finding("held", `was cancelled${when(task.finishedAt)}`, [], []);
    case "failed": {
      const { sequence, index } = task;
      const retry =
        sequence === undefined
          ? command("tasks retry", [task.id])
          : command("sequence retry", [sequence, String(index)]);
      return finding(
        "failed",
        `failed${when(task.finishedAt)}`,
        [gist(task.error), ...retryForFacts(task)],
        [
          { advice: "See its input, attempts and stack", command: command("tasks describe", [task.id]) },
          { advice: retryAdvice(task.error?.code), command: retry },
        ],
      );
    }
  }
}

/** Says why a debounced task waits. `earlier` is the finding on the task before it, or on the step that it has reached. */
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
function windowFacts({ id, debounceKey, run }: TaskDescription): string[] {
  if (debounceKey === undefined || run > 0 || id.startsWith("cont:")) return [];
  return [
    `It waits for its debounce window. Another submit with the key ${quote(debounceKey)} replaces its input and puts it off, up to its maxWait if it has one.`,
  ];
}

/** One finding for each kind of failure. `partial` says that `failed` is not all there is. */
export function explainFailures(
  failed: TaskDescription[],
  partial: boolean,
  { now, command }: Surroundings,
): Finding[] {
  const kinds = new Map<string, { latest: TaskDescription; size: number }>();
  for (const task of failed) {
    const key = JSON.stringify([task.queue, task.activity, task.error?.code]);
    const { latest, size } = kinds.get(key) ?? { latest: task, size: 0 };
    kinds.set(key, { latest: (task.finishedAt ?? "") > (latest.finishedAt ?? "") ? task : latest, size: size + 1 });
  }
  return [...kinds.values()].map(({ latest: { id, queue, activity, error, finishedAt, createdAt }, size }) => ({
    level: "failed",
    reason: error?.code ?? "FAILED",
    queue,
    headline: `${partial ? "At least " : ""}${count(size, `${quote(activity)} task`)} failed on ${quote(queue)}.`,
    facts: [`${quote(id)} failed ${relative(finishedAt ?? createdAt, now)}: ${gist(error)}`],
    remedies: [
      { advice: "See its input, attempts and stack", command: command("tasks describe", [id]) },
      {
        advice: retryAdvice(error?.code),
        command: command("tasks retry", [], { queue, activity, "error-code": error?.code }),
      },
    ],
  }));
}

function retryForFacts({ options, retryUntil, attempt }: TaskDescription): string[] {
  const forMs = options.retry?.for;
  if (forMs === undefined || retryUntil === undefined) return [];
  return [`It had ${count(attempt, "attempt")}, under a retry.for of ${formatDuration(forMs)}.`];
}

function workerFacts(task: TaskDescription, { workers, now }: Surroundings): string[] {
  const worker = workers.find(({ id }) => id === task.worker);
  if (worker?.status !== "silent") return [];
  return [
    `That worker was last heard from ${relative(worker.lastSeenAt, now)}. Once it is expired, the task goes to another.`,
  ];
}

const retryAdvice = (code = "") => `${BEFORE_RETRYING[code] ?? "Remove the cause"}, then retry`;
