import { Wakeups } from "./effects/wakeups.ts";
import type { Features } from "./features.ts";
import { upgrade } from "./formats/upgrade.ts";
import { Objects } from "./objects/objects.store.ts";
import type { Platform } from "./platform.ts";
import { asTaskberthError } from "./protocol/errors.ts";
import { SECOND } from "./protocol/limits.ts";
import type { MetricName } from "./protocol/metrics.ts";
import { Table } from "./table/table.ts";
import type { Trouble } from "./table/trouble.store.ts";
import type { AddressRef, QueueRef } from "./tasks/address.rules.ts";
import type { RuleContext } from "./tasks/endings.rules.ts";
import { Payloads } from "./tasks/payloads.store.ts";
import type { Kind } from "./workers/kinds.rules.ts";
import type { Profile, Worker } from "./workers/worker.rules.ts";

export type Log = Record<"debug" | "info" | "warn" | "error", (message: string, fields?: object) => void>;

export interface Meter {
  /** Adds to the total and, where `queue` opts in, to its own metric. */
  add(name: MetricName, value: number, queue?: QueueRef): void;
  /** Adds to one series alone: a queue's own, or without `queue`, the total. */
  set(name: MetricName, value: number, queue?: QueueRef): void;
}

const MOST_CACHED = 2000;

/** A map that forgets everything when it is full. */
class Cache<Value> extends Map<string, Value> {
  override set(key: string, value: Value): this {
    if (this.size >= MOST_CACHED && !this.has(key)) this.clear();
    return super.set(key, value);
  }
}

/** What a warm container keeps between invocations. Each entry is either a hint or never changes. */
export class Memory {
  /** By queue, the kinds of its workers. */
  readonly kinds = new Cache<{ readAt: number; kinds: Kind[] }>();
  /** By list of vacancies, the worker after which the next read of it begins. */
  readonly lastVacancies = new Cache<Profile | undefined>();
  /** By the id of an address with a requirement. */
  readonly requirements = new Cache<AddressRef>();
  /** By list of warm workers, those that were all busy when they were last read. */
  readonly busyWarm = new Cache<{ readAt: number; workers: readonly Worker[] }>();
  /** By worker id. */
  readonly profiles = new Cache<Profile>();
  /** By queue, the last minute whose history this container has marked for a call that it did not count. */
  readonly uncountedIn = new Cache<number>();
  /** Keeps two batches parked in one millisecond in order. */
  lastArrival = 0;
  /** The record of trouble, as it was last read. */
  trouble: Trouble = { throttledAt: 0, cutOffAt: 0 };
  /** By queue, until when new tasks are refused, for how long they last were, and how many a request may bring. */
  readonly overloads = new Cache<{ until: number; forMs: number; mostTasks: number }>();
  readonly #turns = new Cache<number>();

  /** A counter for taking things in rotation. It starts anywhere, so that containers do not move in step. */
  nextTurn(name: string, random: () => number, steps = 1): number {
    const turn = this.#turns.get(name) ?? Math.floor(random() * 2 ** 30);
    this.#turns.set(name, turn + steps);
    return turn;
  }
}

export interface Invocation {
  features: Features;
  memory: Memory;
  log: Log;
  meter: Meter;
  remainingMs(): number;
  /** Nobody waits for the dispatch function, so it goes on matching where the others hand over to it. */
  isDispatch: boolean;
  /** The alias by which the function was invoked, which stands for its caller's grant. */
  alias?: string;
}

/** Kept back for sending the wake-ups and the answer. */
const RESERVE_MS = 3 * SECOND;
/** About as many calls in series as one pass, or the starting or parking of one task, makes. */
const CALLS_IN_A_STEP = 10;

/** One invocation's view of the deployment. */
export class Context {
  readonly table: Table;
  readonly objects: Objects;
  readonly payloads: Payloads;
  readonly wakeups: Wakeups;
  readonly features: Features;
  readonly config;
  readonly random;
  readonly memory;
  readonly log;
  readonly meter;
  readonly platform: Platform;
  readonly invocation: Invocation;
  /** Set when a worker could not be heard or reached, through no fault of its own. */
  wasCutOff = false;
  /** Set when the caller's grant is for one namespace, so that its answer must mention no other. */
  isConfined = false;
  /** Set when the caller knows packed payloads. */
  isPacked = false;

  constructor(platform: Platform, invocation: Invocation) {
    this.platform = platform;
    this.invocation = invocation;
    this.features = invocation.features;
    this.config = platform.config;
    this.random = platform.random;
    this.memory = invocation.memory;
    this.log = invocation.log;
    this.meter = invocation.meter;
    this.wakeups = new Wakeups(platform);
    this.table = new Table(platform, (key, at) => this.wakeups.due(key, at), upgrade);
    this.objects = new Objects(platform, this.table);
    this.payloads = new Payloads(this.table.requests, this.objects, platform.random);
  }

  now(): number {
    return this.platform.clock.now();
  }

  forRules(): RuleContext {
    return { now: this.now(), config: this.config, random: this.random };
  }

  /** How long so many calls in series would take, at the pace that this invocation has seen. */
  timeFor(calls = CALLS_IN_A_STEP): number {
    return calls * this.table.requests.paceMs;
  }

  /** False once work of so many calls in series should be left to a message or a timer. */
  hasTime(calls = CALLS_IN_A_STEP): boolean {
    return this.invocation.remainingMs() > RESERVE_MS + this.timeFor(calls);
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
}
