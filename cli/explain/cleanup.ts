import type { TaskDescription } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { unfinishedCleanupOf } from "../tasks/jobs.ts";
import type { Finding } from "./finding.ts";

/** Adds to the advice to retry a task what a cleanup makes of that retry. */
export function retryOf(task: TaskDescription, advice: string): string {
  if (task.ended) return `${advice} (this is refused once its job has begun again)`;
  if (task.cleanup?.id === undefined) return advice;
  const when = unfinishedCleanupOf(task) === undefined ? "" : " once its cleanup has ended";
  return `${advice}${when} (the job begins again from its first task, with no stored steps)`;
}

/** Says of a cleanup's task which job it undoes. */
export function asCleanup({ ended }: TaskDescription, own: Finding): Finding {
  if (!ended) return own;
  const how = ended.state === "failed" ? `failed with ${ended.error.code}` : "was cancelled";
  return { ...own, facts: [`It is the cleanup of the job ${quote(ended.id)}, which ${how}.`, ...own.facts] };
}

/** A job's cleanup as it now stands, and the finding on it. */
interface CleanupCase {
  task: TaskDescription;
  finding: Finding;
}

/** Adds to the finding on a job's last task where its cleanup stands. One that needs attention comes before a retry. */
export function withCleanup(last: TaskDescription, own: Finding, { task, finding }: CleanupCase): Finding {
  if (task.state === "completed")
    return { ...own, facts: [...own.facts, `Its cleanup, ${quote(task.id)}, has completed.`] };
  const standing =
    task.finishedAt === undefined
      ? `Its cleanup has not ended. Until it has, a retry is refused${keptBy(last)}.`
      : "Its cleanup did not complete, so its work may not have been undone.";
  return {
    ...own,
    level: finding.level === "stuck" || finding.level === "failed" ? finding.level : own.level,
    rootReason: finding.rootReason ?? finding.reason,
    facts: [...own.facts, standing, finding.headline, ...finding.facts],
    remedies: [
      ...finding.remedies.map((remedy) => ({ ...remedy, advice: `For the cleanup. ${remedy.advice}` })),
      ...own.remedies,
    ],
  };
}

function keptBy({ uniqueKey, options: { group } }: TaskDescription): string {
  const kept = [
    ...(uniqueKey === undefined ? [] : [`its unique key ${quote(uniqueKey)}`]),
    ...(group?.ordered ? [`its turn in the group ${quote(group.key)}`] : []),
  ];
  return kept.length > 0 ? `, and the job keeps ${kept.join(" and ")}` : "";
}
