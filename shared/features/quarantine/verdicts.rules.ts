// A verdict records that a worker was quarantined for an activity. Verdicts outlast their workers, so that the attempts
// which a broken machine used up can be given back when each task next runs, even if the machine has been replaced.
import * as z from "zod";
import { DAY, SECOND } from "../../protocol/limits.ts";
import type { Draft, TaskIn } from "../../tasks/task.rules.ts";

const verdictSchema = z.object({
  worker: z.string(),
  /** When its streak began, and when it was quarantined. */
  from: z.number(),
  at: z.number(),
  /** The worker has been seen restored or gone, so it need not be read to count those that are set aside. */
  over: z.literal(true).optional(),
});
export type Verdict = z.output<typeof verdictSchema>;

export const verdictsSchema = z.object({ verdicts: z.array(verdictSchema), expiresAt: z.number() });

const KEPT_MS = 30 * DAY;
/** Of those that are over, only the latest are kept. */
const MOST_OVER = 100;

/** The verdicts with one more. Those that are not among `standing` are over. */
export function withVerdict(all: readonly Verdict[], standing: readonly Verdict[], added: Verdict, now: number) {
  const isReplaced = ({ worker, from }: Verdict) => worker === added.worker && from === added.from;
  const over = all.filter((verdict) => !standing.includes(verdict) && !isReplaced(verdict)).slice(-MOST_OVER);
  const verdicts = [...over.map((verdict) => ({ ...verdict, over: true as const })), ...standing, added];
  return { verdicts, expiresAt: now + KEPT_MS };
}

/** A pass that read the worker just before its quarantine may still start a task on it. */
const STRAGGLING_MS = 2 * SECOND;

function isBlamed(verdicts: readonly Verdict[], worker: string, startedAt: number): boolean {
  const covers = ({ from, at }: Verdict) => from <= startedAt && startedAt <= at + STRAGGLING_MS;
  return verdicts.some((verdict) => verdict.worker === worker && covers(verdict));
}

export const hasUsedAttempts = ({ failedOn }: Draft): boolean => failedOn?.some(({ charged }) => charged) ?? false;

/** Gives a task back the attempts that it lost on workers which have been quarantined for it. */
export function withAttemptsBack<Subject extends Draft>(task: Subject, verdicts: readonly Verdict[]): Subject {
  const { failedOn = [] } = task;
  const unfair = failedOn.filter(({ worker, at, charged }) => charged && isBlamed(verdicts, worker, at));
  if (unfair.length === 0) return task;
  const attempt = Math.max(1, task.attempt - unfair.length);
  return {
    ...task,
    attempt,
    retryUntil: attempt === 1 ? undefined : task.retryUntil,
    failedOn: failedOn.map((failure) => (unfair.includes(failure) ? { ...failure, charged: undefined } : failure)),
  };
}

/** The same for a task whose run has just failed. That run costs nothing either if its worker is to blame. */
export function excused(task: TaskIn<"running">, verdicts: readonly Verdict[]): TaskIn<"running"> {
  const { status } = task;
  const isFree = isBlamed(verdicts, status.worker, status.since);
  return withAttemptsBack(isFree ? { ...task, status: { ...status, free: true } } : task, verdicts);
}
