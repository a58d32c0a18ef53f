import { setMaxListeners } from "node:events";
import type { TaskberthError } from "../../shared/protocol/errors.ts";
import type { StepAnswer } from "../../shared/protocol/steps.ts";
import type { Assignment } from "../../shared/protocol/workers.ts";
import type { ControlTime } from "./control-time.ts";
import { type Sender, untilAnswered, untilStored } from "./run-requests.ts";
import type { StepStore } from "./steps.ts";

/** The run whose steps these are. */
interface StepsOf {
  assignment: Assignment;
  time: ControlTime;
  /** Restarts the run's `progressTimeout` when a request begins, and when it has been answered. */
  speaking(request: Promise<void>): Promise<void>;
}

/** Keeps one run's steps at the control plane, through outages. */
export class StepRequests implements StepStore {
  readonly #sender: Sender;
  readonly #run: StepsOf;
  readonly #closing = new AbortController();
  #sending = 0;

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

  async load(): Promise<Map<string, unknown>> {
    const { hasSteps, waited, resumeValue } = this.#run.assignment;
    const stored = new Map<string, unknown>();
    if (hasSteps) await this.#send(() => this.#readInto(stored));
    // The answer is stored whichever step comes first, since the next wait would replace it.
    if (waited && !stored.has(waited.step)) {
      const answer = waited.timedOut ? { timedOut: true } : { timedOut: false, value: resumeValue };
      stored.set(waited.step, await this.save(waited.step, answer));
    }
    return stored;
  }

  async save(name: string, result: unknown): Promise<unknown> {
    const { host, address } = this.#sender;
    const { signal } = this.#closing;
    let answer: StepAnswer | undefined;
    await this.#send(async () => {
      await untilStored(this.#sender, signal, async (options) => {
        answer = await host.connection.worker("step", { ...address, name, result }, options);
        return answer;
      });
    });
    signal.throwIfAborted();
    return answer?.earlier ? answer.earlier.result : result;
  }

  now(): number {
    return Math.max(this.#run.time.likely, this.#run.assignment.readyAt);
  }

  nextTurn(): Promise<void> {
    return this.#sender.host.connection.clock.sleep(0);
  }

  async #readInto(stored: Map<string, unknown>): Promise<void> {
    const { host, address } = this.#sender;
    let after: string | undefined;
    do {
      const request = { ...address, after };
      const page = await untilAnswered(host, this.#closing.signal, (options) =>
        host.connection.worker("steps", request, options),
      );
      for (const { name, result } of page.steps) stored.set(name, result);
      after = page.next;
    } while (after !== undefined);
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
