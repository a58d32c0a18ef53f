import { batches } from "../../shared/protocol/batches.ts";
import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { LIMITS, SECOND } from "../../shared/protocol/limits.ts";
import type { Heartbeat, ReportAnswer, RunOutcome } from "../../shared/protocol/workers.ts";
import { after, backoff } from "../timing/timing.ts";
import type { Host } from "./host.ts";

export interface Finished {
  token: string;
  taskId: string;
  outcome: RunOutcome;
  stillRunning?: boolean;
}

/** An outcome, or else the release of a slot. */
interface Entry {
  token: string;
  finished?: Finished;
  bytes: number;
  done(): void;
}

export interface Reported {
  worker: string;
  /** Aborts when the registration is over. */
  closed: AbortSignal;
  leaseMs(): number;
  heartbeat(): Heartbeat;
  answered(answer: ReportAnswer, sentAt: number, heartbeat?: Heartbeat): void;
}

/** A report that runs matching takes a while, and must not hold up the next. */
const REPORTS_IN_FLIGHT = 3;
const BATCH_SIZE = { bytes: LIMITS.batchBytes, of: (entry: Entry) => entry.bytes };

/**
 * Sends a registration's outcomes and heartbeats until each is acknowledged. Outcomes of one tick travel together,
 * and carry a heartbeat that is nearly due. A heartbeat that is due waits for nothing.
 */
export class Reporter {
  readonly #host: Host;
  readonly #reported: Reported;
  readonly #timers = new Map<"flush" | "retry" | "beat", () => void>();
  #outbox: Entry[] = [];
  #inFlight = 0;
  #failures = 0;
  #beatFailures = 0;
  #beat: "fresh" | "welcome" | "due" = "fresh";
  #lastBeat = { answered: false };

  constructor(host: Host, reported: Reported) {
    this.#host = host;
    this.#reported = reported;
    reported.closed.addEventListener("abort", () => {
      for (const cancel of this.#timers.values()) cancel();
      for (const entry of this.#outbox.splice(0)) entry.done();
    });
  }

  /** Resolves once the outcome is stored or refused, or the registration is over. */
  finished(finished: Finished): Promise<void> {
    return this.#enqueue({ token: finished.token, finished, bytes: Buffer.byteLength(JSON.stringify(finished)) });
  }

  released(token: string): Promise<void> {
    return this.#enqueue({ token, bytes: 0 });
  }

  /** Sends the first heartbeat, and with it starts the rest. */
  start(): Promise<void> {
    return this.#send([], true);
  }

  beatNow(): void {
    this.#beat = "due";
    this.#flushSoon();
  }

  #enqueue(entry: Omit<Entry, "done">): Promise<void> {
    return new Promise((done) => {
      if (this.#reported.closed.aborted) return done();
      this.#outbox.push({ ...entry, done });
      this.#flushSoon();
    });
  }

  #flushSoon(): void {
    if (!this.#timers.has("flush")) this.#setTimer("flush", 0, () => this.#flush());
  }

  #flush(): void {
    while (this.#outbox.length > 0 && this.#inFlight < REPORTS_IN_FLIGHT && !this.#timers.has("retry")) {
      const [batch = []] = batches(this.#outbox, LIMITS.batchItems, BATCH_SIZE);
      this.#outbox = this.#outbox.slice(batch.length);
      // Outcomes that keep failing must not take the lease down with them.
      void this.#send(batch, this.#beat !== "fresh" && this.#failures === 0);
    }
    if (this.#beat === "due") void this.#send([], true);
  }

  async #send(entries: Entry[], beating: boolean): Promise<void> {
    const { worker, closed } = this.#reported;
    const { connection } = this.#host;
    const beat = beating ? this.#beginBeat() : undefined;
    const heartbeat = beat && this.#reported.heartbeat();
    const outcomes = entries.flatMap((entry) => entry.finished ?? []);
    const released = entries.flatMap((entry) => (entry.finished ? [] : entry.token));
    const timeoutMs = Math.min(35 * SECOND, Math.max(10 * SECOND, this.#reported.leaseMs()));
    const sentAt = connection.clock.now();
    let again = new Set(entries.map((entry) => entry.token));
    if (entries.length > 0) this.#inFlight++;
    try {
      const args = { worker, outcomes, released, heartbeat };
      const answer = await connection.worker("report", args, { signal: closed, attempts: 1, timeoutMs });
      again = new Set(answer.again);
      if (beat) [beat.answered, this.#beatFailures] = [true, 0];
      this.#reported.answered(answer, sentAt, heartbeat);
      if (again.size > 0 && !closed.aborted) this.#host.trouble(notStored(again.size));
    } catch (error) {
      if (!closed.aborted) this.#host.trouble(asTaskberthError(error));
      if (beat === this.#lastBeat) this.#retryBeat(sentAt);
    }
    if (entries.length > 0) this.#settle(entries, closed.aborted ? new Set() : again);
  }

  #settle(entries: Entry[], again: Set<string>): void {
    this.#inFlight--;
    const kept = entries.filter((entry) => again.has(entry.token));
    for (const entry of entries) if (!again.has(entry.token)) entry.done();
    this.#outbox.push(...kept);
    this.#failures = kept.length > 0 ? this.#failures + 1 : 0;
    if (kept.length > 0) this.#setTimer("retry", this.#backoff(this.#failures), () => this.#flush());
    else if (this.#outbox.length > 0) this.#flushSoon();
  }

  /** The next heartbeat is due a third of a lease after this one, or a quarter if this one has no answer by then. */
  #beginBeat(): { answered: boolean } {
    const beat = { answered: false };
    const leaseMs = this.#reported.leaseMs();
    this.#lastBeat = beat;
    this.#beat = "fresh";
    this.#setTimer("beat", Math.floor(leaseMs / 4), () => {
      if (!beat.answered || this.#beat === "due") return this.beatNow();
      this.#beat = "welcome";
      this.#setTimer("beat", Math.floor(leaseMs / 12), () => this.beatNow());
    });
    return beat;
  }

  #retryBeat(sentAt: number): void {
    const leftMs = sentAt + this.#reported.leaseMs() / 4 - this.#host.connection.clock.now();
    const ms = Math.min(this.#backoff(++this.#beatFailures), Math.max(0, Math.floor(leftMs)));
    this.#setTimer("beat", ms, () => this.beatNow());
  }

  #backoff(failures: number): number {
    return backoff(failures, this.#host.connection.random, Math.min(10 * SECOND, this.#reported.leaseMs() / 4));
  }

  #setTimer(name: "flush" | "retry" | "beat", ms: number, action: () => void): void {
    if (this.#reported.closed.aborted) return;
    this.#timers.get(name)?.();
    const fire = () => {
      this.#timers.delete(name);
      action();
    };
    this.#timers.set(name, after(this.#host.connection.clock, ms, fire));
  }
}

function notStored(count: number): TaskberthError {
  const message = `The control plane could not store ${count} of the outcomes; they will be sent again.`;
  return new TaskberthError("UNAVAILABLE", message, { retryable: true });
}
