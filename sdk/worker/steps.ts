// A handler's steps. The control plane stores named results, and a wait is built on those: its deadline is one, and its
// answer another.

import { AsyncLocalStorage } from "node:async_hooks";
import type { Random } from "../../shared/protocol/clock.ts";
import { isoTime } from "../../shared/protocol/clock.ts";
import { sumOf } from "../../shared/protocol/collections.ts";
import type { Duration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { duration, fields, name as stepName } from "../../shared/protocol/fields.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { quote } from "../../shared/protocol/text.ts";
import { validate } from "../../shared/protocol/validate.ts";
import type { RunOutcome } from "../../shared/protocol/workers.ts";
import type { Delivered } from "../activities/delivered.ts";
import { callback } from "../connection/target.ts";
import { type Parcel, pack, snapshot } from "../payloads/parcel.ts";
import { safeToIgnore } from "../timing/timing.ts";

/** How a wait ended. */
export type Answer<Value = unknown> = { timedOut: false; value: Value } | { timedOut: true; value?: undefined };

/** Code outside a step, `finally` blocks and `emit` included, runs again after each wait and in each retry. */
export interface Step {
  /** Runs `work` and stores its result. Once that has resolved, every later run is given the result and skips the work. */
  <Result>(name: string, work: () => Result): Promise<Delivered<Awaited<Result>>>;
  /** Frees the slot for `duration`, and uses no attempt. The handler then runs again from its first line. */
  sleep(name: string, duration: Duration): Promise<void>;
  /** Frees the slot until `task.resume(value, { key })`, or the timeout. The key is also the step's name. */
  waitFor<Value = unknown>(key: string, options?: { timeout?: Duration }): Promise<Answer<Value>>;
}

/** A step that an earlier run has stored. A large result is fetched only when its step is reached. */
export interface StoredStep {
  /** What it takes of the task's room for steps. */
  bytes: number;
  result(): Promise<unknown>;
}

/** Where a run's steps are kept. */
export interface StepStore {
  /** The steps that earlier runs have stored, with the answer to a wait that has just ended. */
  load(): Promise<Map<string, StoredStep>>;
  /** Gives the result that stands, which may be an earlier run's. */
  save(name: string, result: unknown, parcel: Parcel): Promise<unknown>;
  random: Random;
  /** The control plane's time. */
  now(): number;
  /** Resolves after a turn of the event loop. */
  nextTurn(): Promise<void>;
}

/** Unwinds a handler that has reached a wait. */
export class Waiting extends Error {
  override readonly name = "Waiting";

  constructor(readonly outcome: RunOutcome) {
    super("The handler has reached a wait, and will run again after it. Throw this on: it is no failure.");
  }
}

const stepArguments = fields({ name: stepName, work: callback.unwrap() });
const sleepArguments = fields({ name: stepName, duration: duration() });
const waitArguments = fields({ key: stepName, options: fields({ timeout: duration(1).optional() }) });

/** Each `finally` block on the way out may reach a step. A handler that reaches more than this many is in a loop. */
const MOST_AFTER_ENDING = 100;

/** The steps of the run whose step's work is under way. */
const working = new AsyncLocalStorage<Steps>();

const misuse = (message: string) => new TaskberthError("INVALID_REQUEST", message);

/** The steps of one run. */
export class Steps {
  /** What ends the run whatever the handler makes of it: a wait, or a use of steps that another attempt would repeat. */
  ending?: Waiting | TaskberthError;
  /** Resolves where a handler has caught its wait and gone round again, which it might do for ever. */
  readonly givenUp: Promise<void>;
  readonly #store: StepStore;
  readonly #signal: AbortSignal;
  readonly #used = new Set<string>();
  readonly #running = new Set<Promise<unknown>>();
  #giveUp = () => {};
  #stored?: Promise<Map<string, StoredStep>>;
  #count = 0;
  #bytes = 0;
  #callsAfterEnding = 0;
  #waitsFor?: string;
  #isOver = false;

  constructor(store: StepStore, signal: AbortSignal) {
    this.#signal = signal;
    this.#store = store;
    this.givenUp = new Promise((resolve) => {
      this.#giveUp = resolve;
    });
  }

  readonly api = Object.assign((name: string, work: () => unknown) => safeToIgnore(this.#step(name, work)), {
    sleep: (name: string, span: Duration) => safeToIgnore(this.#sleep(name, span)),
    waitFor: (key: string, options = {}) => safeToIgnore(this.#waitFor(key, options)),
  }) as Step;

  /** Once the handler has ended: lets the steps that are under way store their results, and allows no others. */
  async finish(): Promise<void> {
    this.#isOver = true;
    await Promise.allSettled(this.#running);
  }

  async #step(name: string, work: () => unknown): Promise<unknown> {
    this.#check(() => validate(stepArguments, { name, work }, "ctx.step"));
    await this.#take(name);
    const running = this.#once(name, () => working.run(this, work));
    this.#running.add(running);
    try {
      return await running;
    } catch (error) {
      // Nothing was stored, so the handler may try the step again.
      if (!this.ending) this.#used.delete(name);
      throw error;
    } finally {
      this.#running.delete(running);
    }
  }

  async #sleep(name: string, span: Duration): Promise<void> {
    const ms = this.#check(() => validate(sleepArguments, { name, duration: span }, "ctx.step.sleep")).duration;
    await this.#wait(name, ms, (leftMs = 0) => ({ type: "slept", step: name, duration: leftMs }));
  }

  async #waitFor(key: string, options: unknown): Promise<unknown> {
    const { timeout } = this.#check(() => validate(waitArguments, { key, options }, "ctx.step.waitFor")).options;
    return this.#wait(key, timeout, (leftMs) => ({ type: "suspended", step: key, timeout: leftMs }));
  }

  /** Gives the wait's answer if that is stored, and otherwise ends the run once no step is under way. */
  async #wait(name: string, ms: number | undefined, outcomeFor: (leftMs?: number) => RunOutcome): Promise<unknown> {
    if (working.getStore() === this)
      this.#fail(misuse(`The wait ${quote(name)} is inside a step. Put it between steps.`));
    await this.#take(name);
    const stored = (await this.#load()).get(name);
    if (stored) return stored.result();
    if (this.#waitsFor !== undefined) {
      this.#fail(misuse(`The waits ${quote(this.#waitsFor)} and ${quote(name)} are at once. Await one at a time.`));
    }
    this.#waitsFor = name;

    const deadline = ms === undefined ? undefined : await this.#deadline(`${name} (deadline)`, ms);
    do {
      await Promise.allSettled(this.#running);
      // A step that follows one of those begins within this turn.
      await this.#store.nextTurn();
    } while (this.#running.size > 0);
    const leftMs = deadline && Math.min(LIMITS.longestWaitMs, Math.max(1, Math.ceil(deadline - this.#store.now())));
    return this.#fail(new Waiting(outcomeFor(leftMs)));
  }

  /** The first run that reaches a wait fixes its end. */
  async #deadline(name: string, ms: number): Promise<number> {
    await this.#take(name);
    return Date.parse(String(await this.#once(name, () => isoTime(Math.ceil(this.#store.now() + ms)))));
  }

  /** Claims a name for this run. It does so before anything is awaited. */
  #take(name: string): Promise<void> | undefined {
    const isRepeat = this.#used.has(name);
    this.#used.add(name);
    if (this.ending && (isRepeat || ++this.#callsAfterEnding > MOST_AFTER_ENDING)) {
      this.#giveUp();
      return new Promise(() => {});
    }
    if (this.ending) throw this.ending;
    if (this.#isOver && working.getStore() !== this) {
      throw new TaskberthError("INVALID_STATE", "ctx.step was called after its handler had ended.");
    }
    if (isRepeat)
      this.#fail(misuse(`The step name ${quote(name)} is used twice in one run. In a loop, put the index in it.`));
    return undefined;
  }

  #load(): Promise<Map<string, StoredStep>> {
    this.#stored ??= this.#store.load().then((stored) => {
      this.#count = stored.size;
      this.#bytes = sumOf([...stored.values()], ({ bytes }) => bytes);
      return stored;
    });
    return this.#stored;
  }

  async #once(name: string, work: () => unknown): Promise<unknown> {
    const stored = (await this.#load()).get(name);
    if (stored) return stored.result();
    this.#signal.throwIfAborted();
    this.#requireRoom(name, 0);
    const result = await work();
    const place = `result of step ${quote(name)}`;
    const value = this.#check(() => snapshot(result, place));
    const parcel = this.#check(() => pack(value, place, this.#store.random));
    this.#requireRoom(name, parcel.bytes);
    this.#count += 1;
    this.#bytes += parcel.bytes;
    return this.#store.save(name, value, parcel);
  }

  #requireRoom(name: string, bytes: number): void {
    if (this.#count >= LIMITS.steps) this.#fail(tooMuch(name, `${LIMITS.steps} steps`));
    if (this.#bytes + bytes > LIMITS.stepBytes) this.#fail(tooMuch(name, "32 MiB of results"));
  }

  #check<Value>(read: () => Value): Value {
    try {
      return read();
    } catch (error) {
      if (error instanceof TaskberthError) this.#fail(error);
      throw error;
    }
  }

  #fail(ending: Waiting | TaskberthError): never {
    // A wait that the handler did not await has no say in how the run ends.
    if (!(this.#isOver && ending instanceof Waiting)) this.ending ??= ending;
    throw this.ending ?? ending;
  }
}

function tooMuch(name: string, limit: string): TaskberthError {
  const message = `The step ${quote(name)} would take the task past its limit of ${limit}. Go on with ctx.continueWith.`;
  return new TaskberthError("PAYLOAD_TOO_LARGE", message);
}
