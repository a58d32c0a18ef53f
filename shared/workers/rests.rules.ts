// ECS stops no worker that is protected, and one that always has a task is always protected. ECS says only that a service
// has too many of those, and may say it to any of them. So the workers of such a fleet rest in turn: each is given
// nothing new, finishes its tasks, and stands idle for long enough to be stopped.

import { MINUTE } from "../protocol/limits.ts";
import type { Worker } from "./worker.rules.ts";

/** How long a worker's word of a surplus holds. */
const SURPLUS_MS = MINUTE;
/** A worker that ECS has left idle for this long is one that it wants. */
const IDLE_MS = 2 * MINUTE;
/** At most one in this many rests at a time, rounded up. */
const SHARE = 3;

/** `idleAt` is when a sweep first found the worker idle in its latest rest. */
export type RestChange = { worker: Worker; state: "open" | "resting"; idleAt?: number };

const isResting = ({ state }: Worker) => state === "resting";
const isRestingIdle = (worker: Worker) => isResting(worker) && worker.slots.length === 0;

/** Rests that are under way come first. Then the oldest worker does, since a deploy replaces those. */
function inTurn(a: Worker, b: Worker): number {
  const stage = (worker: Worker) => (isRestingIdle(worker) ? 0 : isResting(worker) ? 1 : 2);
  const since = ({ idleAt, registeredAt }: Worker) => idleAt ?? registeredAt;
  return stage(a) - stage(b) || since(a) - since(b);
}

/**
 * One worker rests for each that tells of a surplus. When none does any more, the idle ones and one other still see
 * their rests through, so that a surplus which comes and goes is dealt with too.
 */
function restsWanted(line: readonly Worker[], now: number): number {
  const telling = line.filter(({ surplusAt }) => now - surplusAt < SURPLUS_MS).length;
  const idle = line.filter(isRestingIdle).length;
  return Math.max(telling, Math.min(idle + 1, line.filter(isResting).length));
}

/** Says which of one fleet's workers begin a rest, have become idle in one, or go back to work. */
export function planRests(fleet: readonly Worker[], now: number): RestChange[] {
  const members = fleet.filter(
    (worker) => (worker.state === "open" || isResting(worker)) && !worker.cordoned && worker.leaseUntil > now,
  );
  const hasRested = (worker: Worker) => isResting(worker) && now - (worker.idleAt ?? now) >= IDLE_MS;
  const line = members.filter((worker) => !hasRested(worker)).sort(inTurn);
  const most = Math.min(Math.ceil(members.length / SHARE), members.length - 1);
  const chosen = new Set(line.slice(0, Math.min(most, restsWanted(line, now))));

  return members.flatMap((worker): RestChange[] => {
    if (!chosen.has(worker)) return isResting(worker) ? [{ worker, state: "open", idleAt: worker.idleAt }] : [];
    const idleAt = worker.slots.length === 0 ? now : undefined;
    const hasBecomeIdle = worker.idleAt === undefined && idleAt !== undefined;
    return !isResting(worker) || hasBecomeIdle ? [{ worker, state: "resting", idleAt }] : [];
  });
}
