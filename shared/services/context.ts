import type { Platform } from "../platform.ts";
import { asTaskberthError } from "../protocol/errors.ts";
import type { MetricName } from "../protocol/metrics.ts";
import type { Custody } from "../rules/custody.ts";
import type { Terms } from "../rules/endings.ts";
import type { QueueRef } from "../rules/queue.ts";
import type { TaskRef } from "../rules/task.ts";
import type { Profile } from "../rules/worker.ts";
import { Payloads } from "../store/payloads.ts";
import { Table } from "../store/table.ts";
import { Wakeups } from "../transport/wakeups.ts";

export type Log = Record<"debug" | "info" | "warn" | "error", (message: string, fields?: object) => void>;

export interface Meter {
  /** Adds to the total and, where `queue` opts in, to its own metric. */
  add(name: MetricName, value: number, queue?: QueueRef): void;
  /** Adds to one series alone: a queue's own, or without `queue`, the total. */
  set(name: MetricName, value: number, queue?: QueueRef): void;
}

/** What a warm container keeps between invocations. All of it is hints, or never changes. */
export class Memory {
  readonly pools = new Map<string, { readAt: number; members: Profile[]; turn: number }>();
  readonly profiles = new Map<string, Profile>();
  /** Keeps two batches parked in one millisecond in order. */
  lastArrival = 0;
  partitionTurn: number | undefined;
}

export interface Invocation {
  memory: Memory;
  log: Log;
  meter: Meter;
  remainingMs(): number;
  /** How many passes it may run for others before it hands matching over to the dispatch function. */
  passes: number;
  /** It runs on a message from the redrive queue. */
  redriven: boolean;
}

const MOST_AFTERWORK = 500;
const RESERVE_MS = 5000;

/** One invocation's view of the deployment. */
export class Context {
  readonly table: Table;
  readonly payloads: Payloads;
  readonly wakeups: Wakeups;
  readonly config;
  readonly random;
  readonly memory;
  readonly log;
  readonly meter;
  readonly platform: Platform;
  readonly invocation: Invocation;
  /** Payload items that this invocation stored, and that no task is yet known to hold. */
  readonly unheld = new Map<string, { task: TaskRef; custody: Custody }>();
  readonly #afterwork = new Map<string, () => Promise<unknown>>();

  constructor(platform: Platform, invocation: Invocation) {
    this.platform = platform;
    this.invocation = invocation;
    this.config = platform.config;
    this.random = platform.random;
    this.memory = invocation.memory;
    this.log = invocation.log;
    this.meter = invocation.meter;
    this.wakeups = new Wakeups(platform);
    this.table = new Table(platform, (key, at) => this.wakeups.due(key, at));
    this.payloads = new Payloads(this.table.requests, platform.random);
  }

  now(): number {
    return this.platform.clock.now();
  }

  terms(): Terms {
    return { now: this.now(), config: this.config, random: this.random };
  }

  /** False once long work should stop and leave the rest to a timer. */
  hasTime(): boolean {
    return this.invocation.remainingMs() > RESERVE_MS;
  }

  /** Queues work for the end of the invocation, once for each name. Only for work that a timer would also do. */
  later(name: string, work: () => Promise<unknown>): void {
    this.#afterwork.set(name, work);
  }

  /** Runs a step whose failure costs only time, because a timer or a heartbeat does it again. */
  async attempt(what: string, step: () => Promise<unknown>): Promise<boolean> {
    try {
      await step();
      return true;
    } catch (error) {
      this.fault(`Could not ${what}; it will be tried again`, error);
      return false;
    }
  }

  fault(message: string, error: unknown): void {
    const { cause = error } = asTaskberthError(error);
    this.log.error(message, { error: cause });
    this.meter.add("Faults", 1);
  }

  /** Does the queued work and sends the wake-ups. It never throws: the request has already been answered for. */
  async finish(): Promise<void> {
    let done = 0;
    for (const [name, work] of this.#afterwork) {
      if (++done > MOST_AFTERWORK || !this.hasTime()) break;
      this.#afterwork.delete(name);
      await this.attempt(name, work);
    }
    await this.attempt("send wake-ups", () => this.wakeups.send());
  }
}
