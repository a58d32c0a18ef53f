import type { BatchItem } from "../../activities/batch.ts";
import { onAbort } from "../../timing/abort.ts";

/** A task on its way through a batch. */
export class Member {
  readonly item: BatchItem;
  /** The task's own result. It rejects if the run is over while no call of the handler holds the item. */
  readonly result: Promise<unknown>;
  /** After a call has thrown, marks what it emitted as unfinished, and forgets its outcomes, which would count as not returned. */
  readonly startOver: () => void;
  #resolve: (value: unknown) => void = () => {};
  #reject: (error: unknown) => void = () => {};
  #isHeld = false;

  constructor(item: BatchItem, startOver: () => void) {
    this.item = item;
    this.startOver = startOver;
    const settled = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.result = settled.finally(onAbort(item.ctx.signal, () => this.#leaveIfOver()));
  }

  /** Whether the task has been cancelled, has timed out or has been handed back. */
  get isOver(): boolean {
    return this.item.ctx.signal.aborted;
  }

  /** While the handler works on the item, the task keeps its slot and its permits, even if its run is over. */
  hold(): void {
    this.#isHeld = true;
  }

  release(): void {
    this.#isHeld = false;
    this.#leaveIfOver();
  }

  succeed(value: unknown): void {
    this.#resolve(value);
  }

  fail(error: unknown): void {
    this.#reject(error);
  }

  #leaveIfOver(): void {
    if (this.isOver && !this.#isHeld) this.#reject(this.item.ctx.signal.reason);
  }
}
