import { SECOND } from "../protocol/limits.ts";
import type { Watch, Worker } from "./worker.ts";

const MARK_EVERY_MS = 30 * SECOND;
/** A check later than this suggests that the control plane was down since the last one. */
const PUNCTUAL_MS = 3 * SECOND;
/** Each notice gives a full lease, so this many are enough however late the checks run. */
const MOST_NOTICES = 3;

/** The worker is within its lease: look again when it would lapse. */
export function keepWatch({ watch, leaseUntil, dispatched }: Worker, now: number): Watch {
  const markIsDue = now - (watch.marks.at(-1)?.at ?? 0) >= MARK_EVERY_MS;
  return { dueAt: leaseUntil, marks: markIsDue ? [...watch.marks, { at: now, dispatched }].slice(-2) : watch.marks };
}

/**
 * Judges a lapsed lease. A worker is expired only after it has had a full lease in which the control plane was
 * answering; otherwise the lapse may be the control plane's own.
 */
export function judgeLapse(
  { watch, leaseUntil }: Worker,
  { now, leaseMs, answering }: { now: number; leaseMs: number; answering: boolean },
): "expire" | Watch {
  if (!answering) return { marks: watch.marks, dueAt: now + leaseMs };
  const notices = watch.lapse?.leaseUntil === leaseUntil ? watch.lapse.notices : 0;
  const punctual = now - watch.dueAt <= PUNCTUAL_MS;
  if (notices >= (punctual ? 1 : MOST_NOTICES)) return "expire";
  return { marks: watch.marks, dueAt: now + leaseMs, lapse: { leaseUntil, notices: notices + 1 } };
}
