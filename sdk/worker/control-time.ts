import type { Clock } from "../../shared/protocol/clock.ts";
import { SECOND } from "../../shared/protocol/limits.ts";

/** More than the control plane's own clocks differ by. A cutoff further ahead came from a jump of the local clock. */
const PLAUSIBLE_LEAD_MS = 5 * SECOND;

/**
 * The control plane's time, as bounds. Each answer was stamped between its request's sending and its own arrival,
 * so a quick one narrows the bounds and a slow one does no harm.
 */
export class ControlTime {
  readonly #clock: Clock;
  #least = Number.NEGATIVE_INFINITY;
  #most = Number.POSITIVE_INFINITY;
  #cutoff = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Takes the `now` of an answer that has just arrived. */
  observe(now: number, sentAt: number): void {
    const [least, most] = [now - this.#clock.now(), now - sentAt];
    const clamp = (offset: number) => Math.max(least, Math.min(most, offset));
    this.#least = clamp(this.#least);
    this.#most = clamp(this.#most);
    this.#cutoff = Math.min(this.#cutoff, this.earliest + PLAUSIBLE_LEAD_MS);
  }

  /** What to add to the local clock to get `earliest`. */
  get offset(): number {
    return this.#least;
  }

  get earliest(): number {
    return this.#clock.now() + this.#least;
  }

  /** The local time, as far as the bounds allow. Where the clocks agree it does not jump as the bounds narrow. */
  get likely(): number {
    return this.#clock.now() + Math.max(this.#least, Math.min(this.#most, 0));
  }

  get latest(): number {
    return this.#clock.now() + this.#most;
  }

  /** Like `earliest`, but it does not run backwards: a delivery that a heartbeat has disowned stays disowned. */
  cutoff(): number {
    this.#cutoff = Math.max(this.#cutoff, this.earliest);
    return this.#cutoff;
  }
}
