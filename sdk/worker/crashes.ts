import { AsyncLocalStorage } from "node:async_hooks";
import { steadyClock } from "../../shared/protocol/clock.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { waitFor } from "../timing/timing.ts";

/** How long an uncaught error is kept from ending the process. */
const LAST_ACTS_MS = 5 * SECOND;

const lastActs = new Set<() => Promise<void>>();
const blame = new AsyncLocalStorage<(error: unknown) => void>();

/**
 * Runs `lastAct` before an uncaught error ends the process, until the function returned is called. Where the
 * application listens for such errors itself, what follows is its decision and nothing is done here. Nor is it for an
 * error that no run answers for: a task that caused it must be counted as having lost its worker, or it would go round for ever.
 */
export function beforeCrash(lastAct: () => Promise<void>): () => void {
  if (lastActs.size === 0) process.on("uncaughtExceptionMonitor", postponeCrash);
  lastActs.add(lastAct);
  return () => {
    lastActs.delete(lastAct);
    if (lastActs.size === 0) process.off("uncaughtExceptionMonitor", postponeCrash);
  };
}

/** Runs `work`. If anything that it starts brings the process down, `onUncaught` is given the error first. */
export function answeringFor<Result>(work: () => Result, onUncaught: (error: unknown) => void): Result {
  return lastActs.size === 0 ? work() : blame.run(onUncaught, work);
}

/** Node calls this before it looks for an `uncaughtException` listener, so one that is added here hears this error. */
function postponeCrash(error: unknown): void {
  if (process.listenerCount("uncaughtException") > 0 || process.hasUncaughtExceptionCaptureCallback()) return;
  if (!blame.getStore()) return;
  const tellCulprit = (uncaught: unknown) => blame.getStore()?.(uncaught);
  process.on("uncaughtException", tellCulprit);
  const done = Promise.allSettled([...lastActs].map((lastAct) => lastAct()));
  void waitFor(steadyClock, done, LAST_ACTS_MS).then(() => {
    process.off("uncaughtExceptionMonitor", postponeCrash).off("uncaughtException", tellCulprit);
    process.nextTick(() => {
      throw error;
    });
  });
}
