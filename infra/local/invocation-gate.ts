import { FUNCTIONS } from "../../shared/protocol/names.ts";
import type { Reply, Service } from "./calls.ts";

/** Lets the runtime do something while no function is running. */
export class InvocationGate {
  readonly #running = new Set<Promise<Reply>>();
  #reopened: Promise<unknown> | undefined;

  get busy(): boolean {
    return this.#running.size > 0;
  }

  around(lambda: Service): Service {
    return async (call) => {
      // A function that invokes another is already running, and must be able to finish.
      const isNested = FUNCTIONS.some((id) => id === call.caller);
      while (this.#reopened && !isNested) await this.#reopened;
      const reply = lambda(call).finally(() => this.#running.delete(reply));
      this.#running.add(reply);
      return reply;
    };
  }

  /** Holds new invocations back, waits for those under way, and does `work`. Only one caller may do so at a time. */
  async whileClosed(work: () => Promise<void>): Promise<void> {
    const done = Promise.allSettled(this.#running)
      .then(work)
      .finally(() => {
        this.#reopened = undefined;
      });
    this.#reopened = Promise.allSettled([done]);
    await done;
  }
}
