import { groupBy } from "../../shared/protocol/collections.ts";
import type { Quarantine, QueueDescription, WorkerDescription } from "../../shared/protocol/queues.ts";
import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { count, names, relative, withoutEscapedBreaks } from "../output/words.ts";
import type { Finding, Remedy, Surroundings } from "./finding.ts";

const SUMMARIES_SHOWN = 3;
/** Fewer failures than this may be on one worker by chance. */
const SUSPICIOUS_FAILURES = 3;

type Work = Pick<Quarantine, "queue" | "activity">;

export function quarantineOf({ quarantined }: WorkerDescription, { queue, activity }: Work): Quarantine | undefined {
  return quarantined?.find((each) => each.queue === queue && each.activity === activity);
}

function setAside(workers: WorkerDescription[], work: Work) {
  return workers.flatMap((worker) => {
    const quarantine = quarantineOf(worker, work);
    return quarantine ? [{ id: worker.id, ...quarantine, summary: withoutEscapedBreaks(quarantine.summary) }] : [];
  });
}

/** The evidence against those of these workers that are quarantined for some work, and the way to end that. */
export function quarantineAccount(workers: WorkerDescription[], work: Work, { now, command }: Surroundings) {
  const aside = setAside(workers, work);
  const facts = aside.slice(0, SUMMARIES_SHOWN).map(({ id, summary, nextTrialAt }) => {
    const trial = Date.parse(nextTrialAt) > now ? relative(nextTrialAt, now) : "as soon as one comes";
    return `${summary}. ${quote(id)} is tried with one task ${trial}, and is restored if that succeeds.`;
  });
  if (aside.some(({ nextTrialAt }) => Date.parse(nextTrialAt) <= now)) {
    facts.push("A task that has only one attempt is used for a trial once that is 10 minutes overdue.");
  }
  const ids = aside.map(({ id }) => id);
  const restore = {
    advice: "Replace the machine, or mend it and restore it",
    command: command("workers restore", ids),
  };
  const remedies: Remedy[] = ids.length > 0 ? [restore] : [];
  return { ids, facts, remedies };
}

/** One finding for each activity that some of the queue's workers are set aside for. */
export function explainQuarantines({ name, workers }: QueueDescription, around: Surroundings): Finding[] {
  const all = workers.flatMap(({ quarantined = [] }) => quarantined).filter(({ queue }) => queue === name);
  return groupBy(all, ({ activity }) => activity).map(([work]) => {
    const { ids, facts, remedies } = quarantineAccount(workers, work, around);
    const who = count(ids.length, "worker");
    return {
      level: "slow",
      reason: "WORKER_QUARANTINED",
      queue: name,
      headline: `${who} of ${quote(name)} ${ids.length === 1 ? "is" : "are"} quarantined for ${quote(work.activity)}.`,
      facts,
      remedies,
    };
  });
}

const workersFailedOn = (tasks: TaskDescription[]) =>
  new Set(tasks.flatMap(({ attempts }) => attempts.map(({ worker }) => worker)));

/** Whether every run of a task failed on a worker that has since been quarantined for such tasks. */
export function failedOnlyOnQuarantined(task: TaskDescription, { workers }: Surroundings): boolean {
  const aside = new Set(setAside(workers, task).map(({ id }) => id));
  const failedOn = [...workersFailedOn([task])];
  return failedOn.length > 0 && failedOn.every((id) => aside.has(id));
}

/** Where some failed tasks of one activity point at a machine and not at their handler, says so. */
export function machineToBlame(
  failed: [TaskDescription, ...TaskDescription[]],
  around: Surroundings,
): { facts: string[]; advice: string } | undefined {
  const [task] = failed;
  const ids = workersFailedOn(failed);
  const ranOn = `${failed.length === 1 ? "It" : "They"} ran only on ${names(ids)}`;
  if (failed.every((each) => failedOnlyOnQuarantined(each, around))) {
    const aside = setAside(around.workers, task).filter(({ id }) => ids.has(id));
    const evidence = aside.slice(0, SUMMARIES_SHOWN).map(({ summary }) => `${summary}.`);
    return {
      facts: [`${ranOn}, now quarantined.`, ...evidence],
      advice: "The machine is the likely cause, and other workers take the retries. Retry",
    };
  }
  // A worker that came later is no witness, since it was never given these tasks.
  const others = around.workers.filter(
    ({ id, queues, activities, registeredAt }) =>
      !ids.has(id) &&
      queues.includes(task.queue) &&
      activities.includes(task.activity) &&
      registeredAt < task.createdAt,
  );
  const isPlaced = failed.some(({ options }) => options.node ?? options.requires ?? options.needs);
  if (ids.size !== 1 || failed.length < SUSPICIOUS_FAILURES || others.length === 0 || isPlaced) return undefined;
  return {
    facts: [`${ranOn}, though ${count(others.length, "other worker offers", "other workers offer")} the activity.`],
    advice: "Look at that machine as well as the handler, then retry",
  };
}
