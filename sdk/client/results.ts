import { batches } from "../../shared/protocol/batches.ts";
import { groupBy } from "../../shared/protocol/collections.ts";
import { formatDuration } from "../../shared/protocol/duration.ts";
import { asTaskberthError, reviveError, TaskberthError } from "../../shared/protocol/errors.ts";
import { LIMITS, SECOND } from "../../shared/protocol/limits.ts";
import type { TaskResult } from "../../shared/protocol/tasks.ts";
import { quote } from "../../shared/protocol/text.ts";
import { type Connection, isTransient } from "../connection/connection.ts";
import { onAbort } from "../timing/abort.ts";
import { Alarm, after, backoffAfter } from "../timing/timing.ts";
import { type Watched, Watchlist } from "./watchlist.ts";

export interface Wait {
  id: string;
  namespace: string;
  timeoutMs?: number;
  signal?: AbortSignal;
  /** Times from now at which the task must be read. It is then watched closely throughout. */
  readAfterMs?: number[];
}

interface Watch extends Watched {
  /** Moves along the chain as the task continues. */
  id: string;
  namespace: string;
  /** Set once the wait's time is up, for the read that has the last word. */
  giveUp?: () => void;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

const READ_TIMEOUT_MS = 10 * SECOND;
/** How long a wait that has timed out allows for its last read. */
const LAST_READ_MS = SECOND;
/** The rest after a read that found a task unfinished, which bounds such reads to 500 a second. */
const REST_PER_MISS_MS = 2;

/** The one loop that polls for every result that a client awaits. It outlasts outages, and runs only while needed. */
export class Results {
  readonly #connection: Connection;
  readonly #watchlist = new Watchlist<Watch>();
  readonly #watches = new Set<Watch>();
  readonly #alarm: Alarm;
  #polling = false;
  #failure?: TaskberthError;

  constructor(connection: Connection) {
    this.#connection = connection;
    this.#alarm = new Alarm(connection.clock);
    connection.closed.addEventListener("abort", () => {
      for (const watch of this.#watches) watch.reject(connection.closed.reason);
    });
  }

  wait({ id, namespace, timeoutMs, signal, readAfterMs }: Wait): Promise<unknown> {
    const { clock, closed } = this.#connection;
    return new Promise((resolve, reject) => {
      closed.throwIfAborted();
      signal?.throwIfAborted();
      const ending = (settle: (value: unknown) => void) => (value: unknown) => {
        for (const cancel of timers) cancel();
        stopListening();
        this.#watches.delete(watch);
        this.#watchlist.delete(watch);
        if (this.#watches.size === 0) this.#alarm.wake();
        settle(value);
      };
      const watch: Watch = { id, namespace, resolve: ending(resolve), reject: ending(reject) };
      const stopListening = onAbort(signal, () => watch.reject(signal?.reason));
      const hurry = () => {
        this.#watchlist.hurry(watch);
        this.#alarm.wake();
      };
      const timeUp = (ms: number) => {
        watch.giveUp = () => watch.reject(this.#timedOut(id, watch, ms));
        timers.push(after(clock, LAST_READ_MS, watch.giveUp));
        hurry();
      };
      const timers = (readAfterMs ?? []).map((ms) => after(clock, ms, hurry));
      if (timeoutMs !== undefined) timers.push(after(clock, timeoutMs, () => timeUp(timeoutMs)));

      this.#watches.add(watch);
      if (readAfterMs) this.#watchlist.hurry(watch);
      else this.#watchlist.add(watch);
      this.#alarm.wake();
      if (!this.#polling) void this.#poll();
    });
  }

  async #poll(): Promise<void> {
    const { clock, random } = this.#connection;
    this.#polling = true;
    // Waits that begin together are seen together.
    await clock.sleep(0);
    let failures = 0;
    while (this.#watches.size > 0) {
      let restMs: number;
      try {
        restMs = Math.min(SECOND, REST_PER_MISS_MS * (await this.#round()));
        failures = 0;
        this.#failure = undefined;
      } catch (error) {
        this.#failure = asTaskberthError(error);
        restMs = backoffAfter(this.#failure, ++failures, random, 2 * SECOND);
      }
      await this.#idle(restMs);
    }
    this.#polling = false;
  }

  /** Waits for at least `restMs`, and then until a read is due. */
  async #idle(restMs: number): Promise<void> {
    const { clock } = this.#connection;
    const began = clock.now();
    while (this.#watches.size > 0) {
      const now = clock.now();
      const ms = Math.max(began + restMs, this.#watchlist.dueAt) - now;
      if (ms <= 0) return;
      await this.#alarm.sleep(Math.min(ms, 2 * SECOND));
    }
  }

  /** Reads what is due, and gives the number of closely watched tasks that were unfinished. */
  async #round(): Promise<number> {
    const { clock } = this.#connection;
    const due = this.#watchlist.takeDue(clock.now());
    await this.#read(due);
    for (const page of this.#watchlist.scan(clock.now())) {
      await this.#read([...this.#watchlist.takeDue(clock.now()), ...page]);
    }
    return due.filter((watch) => this.#watches.has(watch)).length;
  }

  async #read(watches: Watch[]): Promise<void> {
    for (const ofNamespace of groupBy(watches, (watch) => watch.namespace)) {
      const byId = groupBy(ofNamespace, (watch) => watch.id);
      for (const batch of batches(byId, LIMITS.batchItems)) await this.#readBatch(ofNamespace[0].namespace, batch);
    }
  }

  async #readBatch(namespace: string, unread: [Watch, ...Watch[]][]): Promise<void> {
    const options = { namespace, attempts: 1, timeoutMs: READ_TIMEOUT_MS };
    try {
      while (unread.length > 0) {
        const results = await this.#connection.producer("results", { ids: unread.map(([{ id }]) => id) }, options);
        if (results.length === 0) throw new Error("no result was given");
        for (const result of results) for (const watch of unread.shift() ?? []) this.#apply(watch, result);
      }
    } catch (error) {
      if (isTransient(asTaskberthError(error))) throw error;
      for (const watch of unread.flat()) watch.reject(error);
    }
  }

  #apply(watch: Watch, result: TaskResult): void {
    if (!this.#watches.has(watch)) return;
    watch.state = result.status === "pending" ? result.state : result.status;
    if (result.status === "completed") watch.resolve(result.result);
    else if (result.status === "failed") watch.reject(reviveError(result.error));
    else {
      watch.id = result.id;
      // A chain too long for one read has further to go.
      if (result.state === "completed") this.#watchlist.hurry(watch);
      else watch.giveUp?.();
    }
  }

  #timedOut(id: string, { state }: Watch, timeoutMs: number): TaskberthError {
    const known = this.#failure?.message ?? (state ? `It is ${state}, and goes on.` : "It could not be read in time.");
    const message = `Gave up waiting for task ${quote(id)} after ${formatDuration(timeoutMs)}. ${known}`;
    return new TaskberthError("WAIT_TIMEOUT", message, {
      retryable: true,
      details: { id, state, timeoutMs },
      cause: this.#failure,
    });
  }
}
