import { rotated } from "../protocol/collections.ts";
import { bestOf, type Place, type VirtualTime } from "./backlog.ts";
import { serves, type Worker } from "./worker.ts";

interface Need {
  activity: string;
  node?: string;
}

/** Deals tasks out to workers in turn, keeping count of their room. */
export class Dealer {
  #seats: { worker: Worker; room: number; hasSuspect: boolean }[];

  constructor(workers: readonly Worker[], roomOf: (worker: Worker) => number) {
    this.#seats = workers.map((worker) => ({
      worker,
      room: roomOf(worker),
      hasSuspect: worker.slots.some((slot) => slot.suspect),
    }));
  }

  /** The next compatible worker with room, if there is one. */
  deal(need: Need, suspect = false): Worker | undefined {
    const index = this.#seats.findIndex(
      (seat) => seat.room > 0 && !(suspect && seat.hasSuspect) && serves(seat.worker, need),
    );
    const seat = this.#seats[index];
    if (!seat) return undefined;
    seat.room -= 1;
    seat.hasSuspect ||= suspect;
    this.#seats = rotated(this.#seats, index + 1);
    return seat.worker;
  }
}

/** The front of one lane of one address. */
export interface Front<Row> {
  address: Need;
  rows: readonly Row[];
  /** Whether the lane goes on beyond `rows`. */
  more: boolean;
}

export interface Plan<Row> {
  /** Best first, each with the virtual time once it has started. */
  picks: { row: Row; worker: Worker; time: VirtualTime }[];
  /** A task had a slot, and no start time. */
  throttled: boolean;
}

/** Pairs the best rows with workers. `starts` is how many the rate limit allows; queries need none. */
export function plan<Row extends { place: Place }>(
  fronts: readonly Front<Row>[],
  dealer: Dealer,
  { time, starts }: { time: VirtualTime; starts: number },
): Plan<Row> {
  const picks: Plan<Row>["picks"] = [];
  let throttled = false;
  const cursors = new Map(fronts.map((front) => [front, 0]));
  for (;;) {
    const heads = [...cursors].flatMap(([front, at]) => {
      const row = front.rows[at];
      return row ? [{ front, at, row, place: row.place }] : [];
    });
    const best = bestOf(heads, time);
    if (!best) return { picks, throttled };

    const { front, at, row, place } = best.head;
    const limited = place.lane !== "query";
    if (limited && starts === 0) throttled = true;
    const worker = limited && starts === 0 ? undefined : dealer.deal(front.address, place.lane === "suspect");
    if (!worker) {
      cursors.delete(front);
      continue;
    }
    if (limited) starts -= 1;
    time = best.time;
    picks.push({ row, worker, time });
    // What was not read may be better than every other head.
    if (front.more && at + 1 === front.rows.length) return { picks, throttled };
    cursors.set(front, at + 1);
  }
}
