import { TaskberthError } from "../../shared/protocol/errors.ts";
import { type Sender, untilStored } from "./run-requests.ts";

/** What is yet to be stored. `extendTo` is on the local clock. */
interface Unsent {
  details?: unknown;
  extendTo?: number;
}

/** Newer details replace older ones, and the longest extension stands. */
function combined(older: Unsent, { details = older.details, extendTo = older.extendTo }: Unsent): Unsent {
  return { details, extendTo: extendTo && Math.max(extendTo, older.extendTo ?? extendTo) };
}

/** Stores one run's progress and extensions: in order, through outages, and skipping a report that a newer one has overtaken. */
export class Progress {
  readonly #sender: Sender;
  readonly #closing = new AbortController();
  #unsent: Unsent = {};
  #last: Promise<unknown> = Promise.resolve();
  #next?: Promise<void>;
  /** Whether a report is on its way. */
  isSending = false;

  constructor(sender: Sender) {
    this.#sender = sender;
  }

  /** Resolves once these details, or newer ones, are stored. */
  store(details: unknown): Promise<void> {
    return this.#sendInTurn({ details });
  }

  /** Resolves once the control plane lets the attempt run until `time`, by the local clock. */
  extend(time: number): Promise<void> {
    return this.#sendInTurn({ extendTo: time });
  }

  #sendInTurn(report: Unsent): Promise<void> {
    this.#unsent = combined(this.#unsent, report);
    if (!this.#next) {
      this.#next = this.#last.then(() => {
        this.#next = undefined;
        this.isSending = true;
        return this.#send().finally(() => {
          this.isSending = false;
        });
      });
      // This also keeps a report that the handler does not await from ending the process.
      this.#last = this.#next.catch(() => {});
    }
    return this.#next;
  }

  /** Waits for what is being stored, and refuses anything further. */
  async finish(): Promise<void> {
    await this.#last;
    this.#closing.abort(null);
  }

  abandon(reason: TaskberthError): void {
    this.#closing.abort(reason);
  }

  async #send(): Promise<void> {
    const { host, address } = this.#sender;
    const { signal } = this.#closing;
    let sending: Unsent = {};
    const isStored = await untilStored(this.#sender, signal, (options) => {
      sending = combined(sending, this.#unsent);
      this.#unsent = {};
      const { details, extendTo } = sending;
      const extendBy = extendTo === undefined ? undefined : Math.max(1, extendTo - host.connection.clock.now());
      return host.connection.worker("progress", { ...address, details, extendBy }, options);
    });
    if (isStored) return;
    throw (
      signal.reason ??
      new TaskberthError("INVALID_STATE", "ctx.progress or ctx.extend was called after its handler had ended.")
    );
  }
}
