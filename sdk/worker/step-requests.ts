import { setMaxListeners } from "node:events";
import type { TaskberthError } from "../../shared/protocol/errors.ts";
import type { StepAnswer } from "../../shared/protocol/steps.ts";
import type { Assignment } from "../../shared/protocol/workers.ts";
import type { Persist } from "../payloads/bucket.ts";
import { type Parcel, pack, uploadsOf } from "../payloads/parcel.ts";
import { isElsewhere, unpack } from "../payloads/unpack.ts";
import type { ControlTime } from "./control-time.ts";
import { type Sender, untilAnswered, untilStored } from "./run-requests.ts";
import type { StepStore, StoredStep } from "./steps.ts";

/** The run whose steps these are. */
interface StepsOf {
  assignment: Assignment;
  time: ControlTime;
  resumeValue(): unknown;
  /** Restarts the run's `progressTimeout` when a request begins, and when it has been answered. */
  speaking(request: Promise<void>): Promise<void>;
}

/** What the answer to a wait adds to its resume value, which may be of the greatest size already. */
const ANSWER_BYTES = '{"timedOut":false,"value":}'.length;

/** Keeps one run's steps at the control plane, through outages. */
export class StepRequests implements StepStore {
  readonly #sender: Sender;
  readonly #run: StepsOf;
  readonly #closing = new AbortController();
  #sending = 0;
  readonly #persist: Persist = (step) => untilAnswered(this.#sender.host, this.#closing.signal, step);

  constructor(sender: Sender, run: StepsOf) {
    this.#sender = sender;
    this.#run = run;
    // Any number of steps may be stored at once.
    setMaxListeners(0, this.#closing.signal);
  }

  get isSending(): boolean {
    return this.#sending > 0;
  }

  abandon(reason: TaskberthError): void {
    this.#closing.abort(reason);
  }

  get random() {
    return this.#sender.host.connection.random;
  }

  async load(): Promise<Map<string, StoredStep>> {
    const { hasSteps, waited } = this.#run.assignment;
    const stored = new Map<string, StoredStep>();
    if (hasSteps) await this.#send(() => this.#readInto(stored));
    // The answer is stored whichever step comes first, since the next wait would replace it.
    if (waited && !stored.has(waited.step)) {
      const answer = waited.timedOut ? { timedOut: true } : { timedOut: false, value: this.#run.resumeValue() };
      const parcel = pack(answer, "value", this.random, { slack: ANSWER_BYTES });
      const result = await this.save(waited.step, answer, parcel);
      stored.set(waited.step, { bytes: parcel.bytes, result: async () => result });
    }
    return stored;
  }

  async save(name: string, result: unknown, parcel: Parcel): Promise<unknown> {
    const { host, address } = this.#sender;
    const { signal } = this.#closing;
    const uploads = uploadsOf([parcel]);
    let answer: StepAnswer | undefined;
    await this.#send(async () => {
      try {
        await host.bucket.upload(uploads, this.#persist);
        await untilStored(this.#sender, signal, async (options) => {
          answer = await host.connection.worker("step", { ...address, name, result: parcel.wire }, options);
          return answer;
        });
      } finally {
        if (!answer?.stored || answer.earlier) await host.bucket.release(uploads);
      }
    });
    signal.throwIfAborted();
    return answer?.earlier ? this.#open(answer.earlier.result) : result;
  }

  now(): number {
    return Math.max(this.#run.time.likely, this.#run.assignment.readyAt);
  }

  nextTurn(): Promise<void> {
    return this.#sender.host.connection.clock.sleep(0);
  }

  async #readInto(stored: Map<string, StoredStep>): Promise<void> {
    const { host, address } = this.#sender;
    let after: string | undefined;
    do {
      const request = { ...address, after };
      const page = await this.#persist((options) => host.connection.worker("steps", request, options));
      for (const { name, result } of page.steps) {
        stored.set(name, { bytes: Buffer.byteLength(JSON.stringify(result) ?? ""), result: () => this.#open(result) });
      }
      after = page.next;
    } while (after !== undefined);
  }

  async #open(wire: unknown): Promise<unknown> {
    if (!isElsewhere(wire)) return unpack(wire);
    let value: unknown;
    await this.#send(async () => {
      value = await this.#sender.host.bucket.open(wire, this.#persist);
    });
    return value;
  }

  async #send(request: () => Promise<void>): Promise<void> {
    this.#sending += 1;
    try {
      await this.#run.speaking(request());
    } finally {
      this.#sending -= 1;
    }
  }
}
