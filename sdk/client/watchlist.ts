import { SECOND } from "../../shared/protocol/limits.ts";
import type { TaskState } from "../../shared/protocol/tasks.ts";

export interface Watched {
  /** The state at the last read. */
  state?: TaskState;
}

interface Turn {
  dueAt: number;
  gapMs: number;
  pinned: boolean;
}

export const FIRST_GAP_MS = 10;
const LONGEST_GAP_MS = SECOND;
const GAP_GROWTH = 1.4;
/** How many tasks may each have a timer. */
const CLOSE = 200;
/** More tasks than this, awaited at once, are a batch. */
const BATCH = 100;
const PAGE = 32;
const LARGEST_PAGE = 500;

/** The gap between two reads of one task grows for as long as it is unfinished. */
export const nextGap = (gapMs: number): number => Math.min(LONGEST_GAP_MS, Math.ceil(gapMs * GAP_GROWTH));

/**
 * Decides which awaited tasks to read, since every read is billed.
 *
 * A few tasks are watched closely, each with a backoff of its own. The rest are scanned about once a second. They
 * probably finish in order, so a scan reads from the front of the line until it meets tasks that are still parked.
 * Then it reads a page of a rota, which finds whatever finished out of turn.
 */
export class Watchlist<Watch extends Watched> {
  readonly #arrivals = new Set<Watch>();
  readonly #close = new Map<Watch, Turn>();
  /** Every task that is not watched closely, least recently read first. */
  readonly #rota = new Set<Watch>();
  /** Those of the rota that are not known to have started or to have been overtaken, oldest first. */
  readonly #line = new Set<Watch>();
  /** Those of the rota that left the line when there was no room to watch them closely. They finish soonest. */
  readonly #passed = new Set<Watch>();
  #scanAt = 0;
  #scanGapMs = LONGEST_GAP_MS;

  add(watch: Watch): void {
    this.#arrivals.add(watch);
  }

  /** Reads the task next, and watches it closely from then on however many others there are. */
  hurry(watch: Watch): void {
    this.delete(watch);
    this.#close.set(watch, { dueAt: 0, gapMs: FIRST_GAP_MS, pinned: true });
  }

  delete(watch: Watch): void {
    for (const group of [this.#arrivals, this.#close, this.#rota, this.#line, this.#passed]) group.delete(watch);
  }

  /** When there is next something to read. */
  get dueAt(): number {
    if (this.#arrivals.size > 0) return 0;
    let dueAt = this.#rota.size > 0 ? this.#scanAt : Number.POSITIVE_INFINITY;
    for (const turn of this.#close.values()) dueAt = Math.min(dueAt, turn.dueAt);
    return dueAt;
  }

  /** The closely watched tasks whose turn has come, or nearly, so that they share requests. */
  takeDue(now: number): Watch[] {
    this.#admit(now);
    const due: Watch[] = [];
    for (const [watch, turn] of this.#close) {
      if (turn.dueAt - turn.gapMs / 4 > now) continue;
      turn.dueAt = now + turn.gapMs;
      turn.gapMs = nextGap(turn.gapMs);
      due.push(watch);
    }
    return due;
  }

  /** The pages of a scan, if one is due. The caller reads each, and deletes what has finished, before the next. */
  *scan(now: number): Generator<Watch[]> {
    if (this.#rota.size === 0 || now < this.#scanAt) return;
    yield* takeTurns(this.#passed);
    const passed = yield* this.#scanLine(now);
    const found = yield* takeTurns(this.#rota);
    // Others finish while the front stands still, so the front is no guide.
    if (passed === 0 && found > 0) for (const watch of first(this.#line, PAGE)) this.#line.delete(watch);

    // A short line is near its end, when the caller cares most.
    const gapMs = passed + found > 0 ? Math.max(100, this.#rota.size / 2) : this.#scanGapMs * 2;
    this.#scanGapMs = Math.min(LONGEST_GAP_MS, Math.ceil(gapMs));
    this.#scanAt = now + this.#scanGapMs;
    if (this.#close.size + this.#rota.size <= CLOSE) for (const watch of this.#rota) this.#watchClosely(watch, now);
  }

  *#scanLine(now: number): Generator<Watch[], number> {
    let passed = 0;
    while (this.#line.size > 0) {
      const page = first(this.#line, pageSize(passed));
      yield page;
      const reached = page.findLastIndex((watch) => watch.state !== "parked") + 1;
      for (const watch of page.slice(0, reached)) {
        if (!this.#line.delete(watch)) continue;
        if (this.#close.size < CLOSE) this.#watchClosely(watch, now);
        else this.#passed.add(watch);
      }
      passed += reached;
      if (page.length - reached >= Math.min(page.length, PAGE / 2)) break;
    }
    return passed;
  }

  #admit(now: number): void {
    const batch = this.#arrivals.size > BATCH;
    if (batch && this.#rota.size === 0) [this.#scanAt, this.#scanGapMs] = [now, 50];
    for (const watch of this.#arrivals) {
      if (batch) this.#enqueue(watch);
      else this.#close.set(watch, { dueAt: now, gapMs: FIRST_GAP_MS, pinned: false });
    }
    this.#arrivals.clear();
    for (const [watch, turn] of this.#close) {
      if (this.#close.size <= CLOSE) break;
      if (!turn.pinned) this.#enqueue(watch);
    }
  }

  #enqueue(watch: Watch): void {
    this.#close.delete(watch);
    this.#rota.add(watch);
    this.#line.add(watch);
  }

  #watchClosely(watch: Watch, now: number): void {
    this.delete(watch);
    this.#close.set(watch, { dueAt: now + this.#scanGapMs, gapMs: this.#scanGapMs, pinned: false });
  }
}

/** Pages from the front of a rota, for as long as they pay. What is unfinished goes to the back. */
function* takeTurns<Watch>(rota: Set<Watch>): Generator<Watch[], number> {
  let found = 0;
  while (rota.size > 0) {
    const page = first(rota, pageSize(found));
    yield page;
    const unfinished = page.filter((watch) => rota.delete(watch));
    for (const watch of unfinished) rota.add(watch);
    found += page.length - unfinished.length;
    if (unfinished.length > page.length * 0.75) break;
  }
  return found;
}

/** Pages grow with what a scan has found, so that it overshoots by a quarter at most. */
const pageSize = (found: number) => Math.min(LARGEST_PAGE, Math.max(PAGE, Math.floor(found / 4)));

function first<T>(items: Iterable<T>, count: number): T[] {
  const taken: T[] = [];
  for (const item of items) if (taken.push(item) === count) break;
  return taken;
}
