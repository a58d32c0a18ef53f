import type { Units } from "../../shared/protocol/requirements.ts";
import { onAbort } from "../timing/abort.ts";

interface Waiter {
  units: readonly string[];
  admit(): void;
}

const namesOf = (units: Units) =>
  Object.entries(units).flatMap(([resource, numbers]) => numbers.map((number) => `${number} ${resource}`));

/**
 * The worker's own cap on handlers, and its record of the units that they hold. The control plane keeps within both
 * too, but it cannot know of a hung handler from an earlier registration.
 */
export class Slots {
  readonly #size: number;
  readonly #waiting = new Set<Waiter>();
  readonly #unitsInUse = new Set<string>();
  #inUse = 0;

  constructor(size: number) {
    this.#size = size;
  }

  get inUse(): number {
    return this.#inUse;
  }

  /**
   * True once a slot and the units are the caller's; false if the signal aborts first. Callers are served in order of
   * asking, but one whose units are held lets the others pass.
   */
  take(units: Units, signal: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const waiter = { units: namesOf(units), admit: () => resolve(true) };
      this.#waiting.add(waiter);
      onAbort(signal, () => {
        if (this.#waiting.delete(waiter)) resolve(false);
      });
      this.#admit();
    });
  }

  give(units: Units): void {
    this.#inUse--;
    for (const unit of namesOf(units)) this.#unitsInUse.delete(unit);
    this.#admit();
  }

  #admit(): void {
    for (const waiter of this.#waiting) {
      if (this.#inUse >= this.#size) return;
      if (waiter.units.some((unit) => this.#unitsInUse.has(unit))) continue;
      this.#waiting.delete(waiter);
      this.#inUse++;
      for (const unit of waiter.units) this.#unitsInUse.add(unit);
      waiter.admit();
    }
  }
}
