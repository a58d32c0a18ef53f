import { asTaskberthError, TaskberthError } from "../../shared/protocol/errors.ts";
import { SECOND } from "../../shared/protocol/limits.ts";
import { backoffAfter } from "../timing/timing.ts";
import type { Host } from "./host.ts";

/** How long to wait for the abort that says why a token is stale. */
const EXPLANATION_MS = SECOND;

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
  readonly #host: Host;
  readonly #address: { worker: string; token: string; taskId: string };
  readonly #onStale: () => void;
  readonly #closing = new AbortController();
  #unsent: Unsent = {};
  #last: Promise<unknown> = Promise.resolve();
  #next?: Promise<void>;
  /** Whether a report is on its way. */
  isSending = false;

  constructor(host: Host, address: { worker: string; token: string; taskId: string }, onStale: () => void) {
    this.#host = host;
    this.#address = address;
    this.#onStale = onStale;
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
    const { connection } = this.#host;
    const { signal } = this.#closing;
    let sending: Unsent = {};
    for (let failures = 1; !signal.aborted; failures++) {
      sending = combined(sending, this.#unsent);
      this.#unsent = {};
      try {
        const { details, extendTo } = sending;
        const extendBy = extendTo === undefined ? undefined : Math.max(1, extendTo - connection.clock.now());
        const args = { ...this.#address, details, extendBy };
        const { stored } = await connection.worker("progress", args, { signal, attempts: 1, timeoutMs: 10 * SECOND });
        if (stored) return;
        await connection.clock.sleep(EXPLANATION_MS, signal);
        this.#onStale();
      } catch (cause) {
        if (signal.aborted) break;
        const error = asTaskberthError(cause);
        if (error.code === "INVALID_REQUEST" || error.code === "PAYLOAD_TOO_LARGE") throw error;
        this.#host.trouble(error);
        await connection.clock.sleep(backoffAfter(error, failures, connection.random, 5 * SECOND), signal);
      }
    }
    throw (
      signal.reason ??
      new TaskberthError("INVALID_STATE", "ctx.progress or ctx.extend was called after its handler had ended.")
    );
  }
}
