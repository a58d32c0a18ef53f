import { LIMITS } from "../../../shared/protocol/limits.ts";
import { runsOf } from "../../../shared/tasks/runs.rules.ts";
import type { Task } from "../../../shared/tasks/task.rules.ts";
import type { Call, World } from "../world/index.ts";
import { BrokenPromise } from "./broken.ts";
import { type Ledger, reportedOutcome } from "./ledger.ts";

/** The outcomes that a worker reports and that are recorded under another name. */
const RECORDED = { threw: "failed", retried: "failed", timedOut: "failed", rejected: "failed", unusable: "failed" };

/** Holds each task's record to the runs that really happened: the write that ends a run adds it, and nothing rewrites it. */
export function watchRuns(world: World, ledger: Ledger, skewMs: number): void {
  ledger.listeners.push(({ kind, before, after, call }) => {
    if (kind !== "T" || !before?.doc.status || !after?.doc.status) return;
    const [old, task]: Task[] = [before.doc, after.doc];
    // An id may be used again after its task's retention.
    if (old.createdAt !== task.createdAt) return;
    const hasRunEnded = old.status.state === "running" && old.status.token !== task.status.token;
    const fault = rewritten(old, task) ?? (hasRunEnded ? misrecorded(world, old, task, call, skewMs) : undefined);
    if (fault) world.fail(new BrokenPromise(3, `the record of task ${task.id} ${fault}`));
  });
}

const endedRuns = (task: Task) => runsOf(task).filter(({ outcome }) => outcome !== undefined);

function rewritten(old: Task, task: Task): string | undefined {
  const kept = endedRuns(task);
  if (new Set(kept.map(({ run }) => run)).size < kept.length) return "has a run twice";
  const invented = kept.find(({ run }) => run > old.run);
  if (invented) return `has run ${invented.run}, which has not ended`;
  for (const earlier of endedRuns(old)) {
    const now = kept.find(({ run }) => run === earlier.run);
    const alike = kept.filter(({ error }) => !error === !earlier.error);
    const isFull = alike.length === (earlier.error ? LIMITS.failedRunsKept : LIMITS.otherRunsKept);
    if (now ? JSON.stringify(now) !== JSON.stringify(earlier) : !isFull) return `has changed run ${earlier.run}`;
  }
  return undefined;
}

function misrecorded(world: World, old: Task, task: Task, call: Call | undefined, skewMs: number): string | undefined {
  const recorded = endedRuns(task).find(({ run }) => run === old.run);
  if (!recorded) return `lacks run ${old.run}`;
  const { worker, token } = old.status;
  const node = world.workers.find(({ id }) => id === worker)?.options.node ?? recorded.node;
  if (recorded.worker !== worker || recorded.node !== node) return `puts run ${old.run} on another worker or node`;

  const reported = task.receipt === token ? reportedOutcome(world, call, token)?.type : undefined;
  const allowed = reported ? [RECORDED[reported] ?? reported] : ["cancelled", "handedBack"];
  const hasGoneWrong = recorded.error !== undefined && (!reported || task.status.state === "failed");
  if (!allowed.includes(recorded.outcome) && !hasGoneWrong) return `says that run ${old.run} ${recorded.outcome}`;

  const [readyAt, startedAt, endedAt] = [recorded.readyAt, recorded.startedAt, recorded.endedAt].map(Date.parse);
  if (readyAt > startedAt || startedAt > endedAt) return `has the times of run ${old.run} out of order`;
  const slackMs = 2 * skewMs + 2;
  if (endedAt > world.now + slackMs) return `ends run ${old.run} in the future`;
  const real = world.runs.findLast((one) => one.taskId === task.id && one.run === old.run && one.worker.id === worker);
  const isOutside = real?.endedAt !== undefined && reported && real.endedAt > endedAt + slackMs;
  return isOutside && !recorded.error && reported !== "handedBack"
    ? `ends run ${old.run} before its handler had ended`
    : undefined;
}
