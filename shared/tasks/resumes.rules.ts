import { TaskberthError } from "../protocol/errors.ts";
import { LIMITS } from "../protocol/limits.ts";
import { quote } from "../protocol/text.ts";
import { digest } from "../table/digest.rules.ts";
import type { Payload } from "./fields.rules.ts";
import { awake, type Draft, hasEnded, type StatusOf, type Task } from "./task.rules.ts";

export interface Resume {
  requestId: string;
  key?: string;
  value?: Payload;
  /** The one suspend that it answers, as `suspensionOf` names it. */
  suspension?: string;
}

/** Names the suspend that a task is in. A run suspends at most once. */
export function suspensionOf({ id, createdAt, run, status, fork }: Task): string | undefined {
  return status.state === "suspended" && !fork ? digest([id, createdAt, run]) : undefined;
}

/** Two keys must be the same. No key on either side matches anything, but a step takes only its own. */
function answers(resumeKey: string | undefined, { key, step }: StatusOf<"suspended">): boolean {
  return resumeKey === key || (step === undefined && (resumeKey === undefined || key === undefined));
}

/** Whether a resume with this key wakes the task at once. One that waits for its children keeps it for its join. */
export const wakes = ({ status, fork }: Task, key: string | undefined): boolean =>
  status.state === "suspended" && !fork && answers(key, status);

function woken(
  task: Task,
  { key, value }: Pick<Resume, "key" | "value">,
  resumes: NonNullable<Task["resumes"]>,
): Draft {
  const emptyKey = value === undefined ? key : undefined;
  return { ...awake(task, "answer"), resumeValue: value, resumes: { ...resumes, emptyKey } };
}

/**
 * Wakes the task, or keeps the resume for a later suspend. Undefined where its key or request was heard before, unless it
 * names the suspend that the task is in.
 */
export function resume(task: Task, { requestId, key, value, suspension }: Resume): Draft | undefined {
  const { pending = [], heard = [] } = task.resumes ?? {};
  const mark = digest(key === undefined ? { requestId } : { key });
  const isForThisSuspend = suspension !== undefined && suspension === suspensionOf(task);
  if (heard.includes(mark) && !isForThisSuspend) return undefined;

  const refuse = (why: string) =>
    new TaskberthError("INVALID_STATE", `Task ${quote(task.id)} cannot be resumed: ${why}.`, {
      details: { state: task.status.state },
    });
  if (hasEnded(task)) throw refuse(`it has already ended as ${task.status.state}`);
  if (suspension !== undefined) {
    if (!isForThisSuspend) throw refuse("it is not in the suspension that this resume is for");
    if (!wakes(task, key))
      throw refuse(
        key === undefined ? "it takes only a resume with its key" : `it does not wait for the key ${quote(key)}`,
      );
  }

  const nowHeard = [...heard.filter((other) => other !== mark), mark].slice(-LIMITS.resumeKeys);
  if (wakes(task, key)) return woken(task, { key, value }, { pending, heard: nowHeard });
  if (pending.length >= LIMITS.pendingResumes) throw refuse(`${pending.length} resumes already wait, the limit`);
  return { ...task, resumes: { ...task.resumes, pending: [...pending, { key, value }], heard: nowHeard } };
}

/**
 * Takes the task out of scheduling, unless the resume that it asks for has already come. A handler cannot tell a resume
 * without a value from none, so where it asks for that key again, the key is not used up.
 */
export function suspend(running: Task, status: StatusOf<"suspended">): Draft {
  const { key } = status;
  const task = { ...running, resumeValue: undefined, waited: undefined, status };
  const { pending = [], heard: all = [], emptyKey } = task.resumes ?? {};
  const heard = key !== undefined && key === emptyKey ? all.filter((mark) => mark !== digest({ key })) : all;
  const exact = key === undefined ? undefined : pending.find((early) => early.key === key);
  const taken = exact ?? pending.find((early) => answers(early.key, status));
  if (taken) return woken(task, taken, { pending: pending.filter((early) => early !== taken), heard });
  const resumes = task.resumes && { pending, heard };
  return { ...task, resumes };
}
