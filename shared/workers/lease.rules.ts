import { HOUR, SECOND } from "../protocol/limits.ts";
import type { Watch, Worker } from "./worker.rules.ts";

/** How often a healthy worker is checked by itself, in case its kind's roll calls have lost sight of it. */
const ROUTINE_CHECK_MS = HOUR;
/** A check later than this suggests that the control plane was down since the last one. */
const PUNCTUAL_MS = 3 * SECOND;
/** Each notice gives a full lease, so this many are enough however late the checks run. */
const MOST_NOTICES = 3;

/** A worker heartbeats every third of its lease, so one with less than half of it left has missed a heartbeat. */
export const isLagging = ({ leaseUntil }: Worker, now: number, leaseMs: number): boolean =>
  leaseUntil - now < leaseMs / 2;

/** When to check a worker by itself: as its lease lapses if it is lagging or still starting, and otherwise rarely. */
export function nextWatch(worker: Worker, now: number, leaseMs: number): Watch {
  if (worker.state === "starting" || isLagging(worker, now, leaseMs))
    return { dueAt: Math.max(now, worker.leaseUntil) };
  return { dueAt: now + ROUTINE_CHECK_MS, routine: true };
}

/** When to call a kind's roll again: before any lease that has no check of its own could lapse. */
export function nextRollCall(workers: readonly Worker[], now: number, leaseMs: number): number {
  const healthy = workers.filter((worker) => !isLagging(worker, now, leaseMs));
  return Math.min(now + leaseMs, ...healthy.map(({ leaseUntil }) => leaseUntil));
}

/**
 * Judges a lapsed lease. A worker is expired only after it has had a full lease in which the control plane was
 * answering; otherwise the lapse may be the control plane's own.
 */
export function judgeLapse(
  { watch, leaseUntil }: Worker,
  { now, leaseMs, answering }: { now: number; leaseMs: number; answering: boolean },
): "expire" | Watch {
  if (!answering) return { dueAt: now + leaseMs };
  const notices = watch.lapse?.leaseUntil === leaseUntil ? watch.lapse.notices : 0;
  const punctual = now - watch.dueAt <= PUNCTUAL_MS;
  if (notices >= (punctual ? 1 : MOST_NOTICES)) return "expire";
  return { dueAt: now + leaseMs, lapse: { leaseUntil, notices: notices + 1 } };
}
