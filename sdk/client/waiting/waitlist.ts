import { asTaskberthError, type TaskberthError } from "../../../shared/protocol/errors.ts";
import { randomId } from "../../../shared/protocol/ids.ts";
import { LIMITS, SECOND } from "../../../shared/protocol/limits.ts";
import type { TaskResult } from "../../../shared/protocol/tasks.ts";
import { type Connection, isTransient } from "../../connection/connection.ts";
import { detached } from "../../timing/detached.ts";
import { Alarm, backoffAfter } from "../../timing/timing.ts";
import { Listener } from "./listener.ts";
import { nextGap, SLOW_GAP_MS } from "./pace.ts";

/** Is told of every reading of its task. */
export type Waiter = (result: TaskResult) => void;

/**
 * The waiters for one id. One who comes later gets a new entry, with a new ticket, since an answer or a message that is
 * already on its way may tell of an end that the task has been retried from. That answer still goes to those who came before.
 */
interface Entry {
  /** The id that is awaited. */
  readonly awaited: string;
  /** Moves along the chain as the task continues. */
  id: string;
  ticket: string;
  waiters: Set<Waiter>;
  /** Undefined until it is first read. */
  readAt?: number;
  gapMs: number;
  isUrgent: boolean;
  isSubscribed: boolean;
  /** A call that is parked hears of a drain only by being read. */
  isParkedCall?: boolean;
  stopExpecting(): void;
}

/** The one loop that reads every result that a client awaits in a namespace. It outlasts outages, and runs only while needed. */
export class Waitlist {
  readonly listener: Listener;
  /** Why the last read failed, if it did. */
  failure?: TaskberthError;
  readonly #connection: Connection;
  readonly #entries = new Map<string, Entry>();
  readonly #alarm: Alarm;
  #isReading = false;

  constructor(connection: Connection, namespace: string) {
    this.listener = new Listener(connection, namespace);
    this.#connection = connection;
    this.#alarm = new Alarm(connection.clock);
  }

  add(id: string, waiter: Waiter): void {
    const known = this.#entries.get(id);
    const entry = known && known.readAt === undefined ? known : this.#enter(id, known);
    entry.waiters.add(waiter);
    this.#alarm.wake();
    if (!this.#isReading) void detached(() => this.#readAll());
  }

  remove(id: string, waiter: Waiter): void {
    const entry = this.#entries.get(id);
    if (!entry?.waiters.delete(waiter) || entry.waiters.size > 0) return;
    this.#entries.delete(id);
    this.#retire(entry);
    if (this.#entries.size === 0) this.#alarm.wake();
  }

  /** Has the task read next. */
  hurry(id: string): void {
    const entry = this.#entries.get(id);
    if (entry) entry.isUrgent = true;
    this.#alarm.wake();
  }

  #enter(id: string, earlier: Entry | undefined): Entry {
    const ticket = randomId(this.#connection.random, 12);
    const stopExpecting = this.listener.expect(ticket, (result) => {
      if (result) return this.#apply(entry, result);
      this.#setSubscribed(entry, false);
      this.hurry(id);
    });
    const waiters = new Set(earlier?.waiters);
    const entry: Entry = {
      awaited: id,
      id,
      ticket,
      waiters,
      gapMs: 0,
      isUrgent: true,
      isSubscribed: false,
      stopExpecting,
    };
    if (earlier) this.#retire(earlier);
    this.#entries.set(id, entry);
    return entry;
  }

  #retire(entry: Entry): void {
    entry.stopExpecting();
    this.#setSubscribed(entry, false);
  }

  #setSubscribed(entry: Entry, isSubscribed: boolean): void {
    entry.isSubscribed = isSubscribed;
    this.listener.pollFor(entry, isSubscribed);
  }

  #apply(entry: Entry, result: TaskResult): void {
    const current = this.#entries.get(entry.awaited);
    const waiters = [...entry.waiters].filter((waiter) => current?.waiters.has(waiter));
    for (const [index, waiter] of waiters.entries()) {
      // A caller may change its result, so no two share one.
      waiter(index > 0 && result.status === "completed" ? structuredClone(result) : result);
    }
    if (result.status !== "pending" || entry !== this.#entries.get(entry.awaited)) return;
    // A chain that has gone on may have further to go than one read follows.
    if (result.id !== entry.id) entry.gapMs = nextGap(0);
    entry.id = result.id;
    entry.isParkedCall = result.state === "parked" && result.id.startsWith("call:");
    this.#setSubscribed(entry, result.subscribed === true);
    this.listener.keepOpen();
  }

  async #readAll(): Promise<void> {
    const { clock, random } = this.#connection;
    this.#isReading = true;
    // Waits that begin together are read together.
    await clock.sleep(0);
    let failures = 0;
    let restUntil = 0;
    while (this.#entries.size > 0) {
      const { entries, dueAt } = this.#next();
      const waitMs = Math.max(dueAt, restUntil) - clock.now();
      if (waitMs > 0) await this.#alarm.sleep(waitMs);
      else if (await this.#read(entries)) failures = 0;
      else if (this.failure) restUntil = clock.now() + backoffAfter(this.failure, ++failures, random, 2 * SECOND);
    }
    this.#isReading = false;
  }

  /** When the first entry is due, and those that are due by now, or nearly, so that they share a request. */
  #next(): { entries: Entry[]; dueAt: number } {
    const now = this.#connection.clock.now();
    const turns = [...this.#entries.values()].map((entry) => {
      const isPushed = entry.isSubscribed && this.listener.isProven && !entry.isParkedCall;
      const gapMs = isPushed ? SLOW_GAP_MS : entry.gapMs;
      return { entry, gapMs, dueAt: entry.isUrgent ? 0 : (entry.readAt ?? 0) + gapMs };
    });
    turns.sort((a, b) => a.dueAt - b.dueAt);
    const due = turns.filter(({ dueAt, gapMs }) => dueAt - gapMs / 4 <= now).slice(0, LIMITS.batchItems);
    return { entries: due.map(({ entry }) => entry), dueAt: turns[0]?.dueAt ?? 0 };
  }

  /** False where the request failed in a way that may pass. */
  async #read(entries: Entry[]): Promise<boolean> {
    const readAt = this.#connection.clock.now();
    for (const entry of entries) Object.assign(entry, { readAt, gapMs: nextGap(entry.gapMs), isUrgent: false });
    let results: TaskResult[] = [];
    try {
      results = await this.listener.read(entries.map(({ id, ticket }) => ({ id, ticket })));
      this.failure = undefined;
    } catch (cause) {
      const error = asTaskberthError(cause);
      if (isTransient(error)) this.failure = error;
      else results = entries.map(() => ({ status: "failed", error }));
    }
    for (const [index, entry] of entries.entries()) {
      const result = results[index];
      if (result) this.#apply(entry, result);
      else entry.isUrgent = true;
    }
    return results.length > 0;
  }
}
