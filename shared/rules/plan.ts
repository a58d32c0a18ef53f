import { type Capacity, deal, isRestrained, obstacleToAll, type Restraints } from "./admission.ts";
import { bestOf, type Place, type VirtualTime } from "./backlog.ts";
import type { Profile } from "./worker.ts";

/** The first pointers of one lane of one address. */
export interface Head<Pointer> {
  address: { activity: string; node?: string };
  pointers: readonly Pointer[];
  /** Whether the lane goes on beyond `pointers`. */
  more: boolean;
}

export interface Plan<Pointer> {
  /** Best first, each with the virtual time once it has started. */
  picks: { pointer: Pointer; worker: Profile; time: VirtualTime }[];
  /** The rate limit held a task back. */
  throttled: boolean;
}

/** What a plan starts from. */
export interface Situation {
  pool: readonly Capacity[];
  restraints: Restraints;
  time: VirtualTime;
}

/** Pairs the best pointers with workers. */
export function plan<Pointer extends { place: Place }>(
  heads: readonly Head<Pointer>[],
  { pool, restraints, time }: Situation,
): Plan<Pointer> {
  const picks: Plan<Pointer>["picks"] = [];
  let throttled = false;
  const positions = new Map(heads.map((head) => [head, 0]));
  for (;;) {
    const candidates = [...positions].flatMap(([head, position]) => {
      const pointer = head.pointers[position];
      return pointer ? [{ head, position, pointer, place: pointer.place }] : [];
    });
    const best = bestOf(candidates, time);
    if (!best) return { picks, throttled };

    const { head, position, pointer, place } = best.candidate;
    const need = { ...head.address, lane: place.lane };
    const dealt = deal(need, restraints, pool);
    if (!dealt) {
      throttled ||= obstacleToAll(need, restraints, pool) === "RATE_LIMITED";
      positions.delete(head);
      continue;
    }
    pool = dealt.pool;
    time = best.time;
    if (isRestrained(place.lane)) restraints = { ...restraints, starts: restraints.starts - 1 };
    picks.push({ pointer, worker: dealt.worker, time });
    // The part of the lane that was not read may be better than every other head.
    if (head.more && position + 1 === head.pointers.length) return { picks, throttled };
    positions.set(head, position + 1);
  }
}
