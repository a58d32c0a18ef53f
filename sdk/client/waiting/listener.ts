import { asTaskberthError } from "../../../shared/protocol/errors.ts";
import { randomId } from "../../../shared/protocol/ids.ts";
import { MINUTE, SECOND } from "../../../shared/protocol/limits.ts";
import type { Wait } from "../../../shared/protocol/replies.ts";
import type { TaskResult } from "../../../shared/protocol/tasks.ts";
import { type Connection, isTransient } from "../../connection/connection.ts";
import { detached } from "../../timing/detached.ts";
import { backoff } from "../../timing/timing.ts";
import { READ_TIMEOUT_MS } from "./pace.ts";
import { discard, newsIn, receive } from "./reply-queue.ts";

/** Is given a task's outcome, or nothing where the task should be read again. */
export type Hear = (result?: TaskResult) => void;

interface Queue {
  id: string;
  url: string;
  readyAt: number;
  renewAt: number;
  lapsesAt: number;
  /** How far it has been shown that messages get through. */
  trust: "none" | "greeted" | "proven";
}

/** A refusal, such as that of a policy without SQS, is unlikely to pass soon. */
const AFTER_REFUSAL_MS = 15 * MINUTE;

/**
 * A client's reply queue in one namespace. It is made on demand, and polled only while somebody is subscribed. At any
 * failure it is given up for a while, and everybody reads as if there were none.
 */
export class Listener {
  readonly #connection: Connection;
  readonly #namespace: string;
  readonly #hearers = new Map<string, Set<Hear>>();
  readonly #polledFor = new Set<object>();
  #queue?: Queue;
  #isOpening = false;
  #polling?: AbortController;
  #failures = 0;
  #tryAgainAt = 0;

  constructor(connection: Connection, namespace: string) {
    this.#connection = connection;
    this.#namespace = namespace;
  }

  /** Whether `read` subscribes. */
  get isReady(): boolean {
    const now = this.#connection.clock.now();
    return this.#queue !== undefined && now >= this.#queue.readyAt && now < this.#queue.lapsesAt;
  }

  /** Whether a subscriber can count on its news. */
  get isProven(): boolean {
    return this.#queue?.trust === "proven";
  }

  /** Has the news for a ticket heard, until the function returned is called. */
  expect(ticket: string, hear: Hear): () => void {
    const hearers = this.#hearers.get(ticket) ?? new Set();
    this.#hearers.set(ticket, hearers.add(hear));
    return () => {
      if (hearers.delete(hear) && hearers.size === 0) this.#hearers.delete(ticket);
    };
  }

  /** Says whether a subscriber is waiting for news at present. */
  pollFor(subscriber: object, isWaiting: boolean): void {
    if (isWaiting) this.#polledFor.add(subscriber);
    else this.#polledFor.delete(subscriber);
    if (this.#polledFor.size === 0) this.#polling?.abort();
    else if (!this.#polling) void detached(() => this.#poll());
  }

  /** Where some tasks stand. Once the queue is ready, those that are pending are subscribed to. */
  async read(waits: Wait[], signal?: AbortSignal): Promise<TaskResult[]> {
    const options = { namespace: this.#namespace, signal, attempts: 1, timeoutMs: READ_TIMEOUT_MS };
    const queue = this.isReady ? this.#queue : undefined;
    if (!queue) return this.#connection.producer("results", { ids: waits.map(({ id }) => id) }, options);
    const greet = queue.trust === "none" || undefined;
    const results = await this.#connection.producer("subscribe", { listener: queue.id, waits, greet }, options);
    if (queue.trust === "none") queue.trust = "greeted";
    // A subscription is of no use if its queue has been given up meanwhile.
    return queue === this.#queue ? results : results.map((result) => ({ ...result, subscribed: false }));
  }

  /** Makes the queue, or renews its lease, if that is due. */
  keepOpen(): void {
    const dueAt = Math.max(this.#tryAgainAt, this.#queue?.renewAt ?? 0);
    if (!this.#isOpening && this.#connection.clock.now() >= dueAt) void detached(() => this.#open());
  }

  async #open(): Promise<void> {
    const { clock, random } = this.#connection;
    const sentAt = clock.now();
    if (this.#queue && sentAt >= this.#queue.lapsesAt) this.#giveUp();
    const known = this.#queue;
    const id = known?.id ?? randomId(random);
    this.#isOpening = true;
    try {
      const options = { namespace: this.#namespace, attempts: 1, timeoutMs: READ_TIMEOUT_MS };
      const { url, readyInMs, leaseMs } = await this.#connection.producer("listen", { listener: id }, options);
      const lease = { renewAt: sentAt + leaseMs / 3, lapsesAt: sentAt + leaseMs };
      if (known) Object.assign(known, lease);
      else this.#queue = { id, url, readyAt: clock.now() + readyInMs, trust: "none", ...lease };
    } catch (error) {
      this.#putOff(error);
    }
    this.#isOpening = false;
  }

  async #poll(): Promise<void> {
    for (let queue = this.#queue; queue && this.#polledFor.size > 0; queue = this.#queue) {
      this.#polling = new AbortController();
      const { signal } = this.#polling;
      try {
        const messages = await receive(this.#connection, queue.url, signal);
        if (messages.length === 0) continue;
        queue.trust = "proven";
        for (const news of messages.flatMap(newsIn)) this.#tell(news.ticket, news.result ?? news.packedResult);
        await discard(this.#connection, queue.url, messages);
        this.#failures = 0;
      } catch (error) {
        if (error === signal.reason || queue !== this.#queue) continue;
        this.#putOff(error);
        this.#giveUp();
      }
    }
    this.#polling = undefined;
  }

  #tell(ticket: string, result?: TaskResult): void {
    for (const hear of this.#hearers.get(ticket) ?? []) hear(result);
  }

  #putOff(error: unknown): void {
    const { clock, random } = this.#connection;
    const mayPass = isTransient(asTaskberthError(error));
    this.#tryAgainAt =
      clock.now() + (mayPass ? backoff(++this.#failures, random, 5 * MINUTE, SECOND) : AFTER_REFUSAL_MS);
  }

  #giveUp(): void {
    this.#queue = undefined;
    this.#polling?.abort();
    for (const ticket of [...this.#hearers.keys()]) this.#tell(ticket);
  }
}
