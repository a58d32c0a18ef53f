import type { Earmark } from "../features/requirements/units.rules.ts";
import type { AddressRef } from "../tasks/address.rules.ts";
import type { Wish } from "../workers/warmth.rules.ts";
import type { Alternatives, Profile } from "../workers/worker.rules.ts";
import {
  affinityNeed,
  afterStart,
  avoidance,
  type Capacity,
  deal,
  earmarkFor,
  isKeptFor,
  obstacleToAll,
  type Restraints,
} from "./admission.rules.ts";
import { bestOf, type Place, type VirtualTime } from "./backlog.rules.ts";

/** The first pointers of one lane of one address. */
export interface Head<Pointer> {
  address: AddressRef & { earmarked?: string };
  pointers: readonly Pointer[];
  /** Whether the lane goes on beyond `pointers`. */
  more: boolean;
}

export interface Plan<Pointer> {
  /** Best first, each with the virtual time once it has started. */
  picks: { pointer: Pointer; worker: Profile; isTrial: boolean; time: VirtualTime }[];
  /** The workers to keep for tasks that need more units than are free. */
  earmarks: { address: Head<Pointer>["address"]; worker: Profile; earmark: Earmark }[];
  /** The workers to keep no longer, because the task that they have room for avoids them. */
  released: { address: AddressRef; worker: Profile }[];
  /** A task that would rather wait for another worker was stepped over. */
  skipped: boolean;
  /** When the first of those that wait for a warm worker stops waiting. */
  lapseAt?: number;
  /** The limit of the queue's own that held a task back, if one did. */
  limitedBy?: "RATE_LIMITED" | "QUEUE_AT_LIMIT";
}

/** What a plan starts from. */
export interface Situation {
  pool: readonly Capacity[];
  restraints: Restraints;
  time: VirtualTime;
  now?: number;
  /** By address, where they have been read. */
  alternatives?: ReadonlyMap<AddressRef, Alternatives | undefined>;
  /** The addresses that need units, and have no worker kept for them. */
  mayEarmark?: readonly AddressRef[];
}

/** Pairs the best pointers with workers. */
export function plan<Pointer extends { place: Place; avoid?: string[]; once?: boolean; wish?: Wish }>(
  heads: readonly Head<Pointer>[],
  { pool, restraints, time, now = 0, alternatives, mayEarmark = [] }: Situation,
): Plan<Pointer> {
  const result: Plan<Pointer> = { picks: [], earmarks: [], released: [], skipped: false };
  const positions = new Map(heads.map((head) => [head, 0]));
  for (;;) {
    const candidates = [...positions].flatMap(([head, position]) => {
      const pointer = head.pointers[position];
      return pointer ? [{ head, position, pointer, place: pointer.place }] : [];
    });
    const best = bestOf(candidates, time);
    if (!best) return result;

    const { head, position, pointer, place } = best.candidate;
    const { address } = head;
    const { lane, priority } = place;
    const need = {
      ...address,
      lane,
      priority,
      once: pointer.once,
      ...affinityNeed(pointer.wish, now),
      ...avoidance(pointer.avoid, alternatives?.get(address)),
    };
    const dealt = deal(need, restraints, pool);
    positions.set(head, position + 1);
    if (dealt) {
      pool = dealt.pool;
      time = best.time;
      restraints = afterStart(lane, restraints);
      result.picks.push({ pointer, worker: dealt.worker, isTrial: dealt.isTrial, time });
      // The part of the lane that was not read may be better than every other head.
      if (head.more && position + 1 === head.pointers.length) return result;
    } else if (obstacleToAll({ ...need, avoid: [], affinity: undefined }, restraints, pool) === undefined) {
      result.skipped = true;
      if (pointer.wish && need.affinity?.waits)
        result.lapseAt = Math.min(pointer.wish.until, result.lapseAt ?? pointer.wish.until);
      const shunned = pool.find((one) => isKeptFor(address, one) && need.avoid.includes(one.worker.id));
      if (shunned) result.released.push({ address, worker: shunned.worker });
      pool = pool.map((one) => (one === shunned ? { ...one, earmark: undefined } : one));
    } else {
      positions.delete(head);
      const obstacle = obstacleToAll(need, restraints, pool);
      if (obstacle === "RATE_LIMITED" || obstacle === "QUEUE_AT_LIMIT") result.limitedBy = obstacle;
      const hasWorker = !mayEarmark.includes(address) || result.earmarks.some((one) => one.address === address);
      const kept = address.needs && earmarkFor(need, restraints, pool, hasWorker);
      if (kept) result.earmarks.push({ address, worker: kept.worker, earmark: kept.earmark });
      pool = kept?.pool ?? pool;
    }
  }
}
