/**
 * The worker's own cap on handlers. The control plane keeps within it too, but it cannot know of a hung handler from
 * an earlier registration.
 */
export class Slots {
  readonly #size: number;
  readonly #waiting = new Set<() => void>();
  #inUse = 0;

  constructor(size: number) {
    this.#size = size;
  }

  get inUse(): number {
    return this.#inUse;
  }

  /** True once a slot is the caller's, in order of asking; false if the signal aborts first. */
  async take(signal: AbortSignal): Promise<boolean> {
    if (signal.aborted) return false;
    if (this.#inUse < this.#size) {
      this.#inUse++;
      return true;
    }
    return new Promise((resolve) => {
      const admit = () => resolve(true);
      this.#waiting.add(admit);
      signal.addEventListener("abort", () => {
        if (this.#waiting.delete(admit)) resolve(false);
      });
    });
  }

  give(): void {
    const [next] = this.#waiting;
    if (next) {
      this.#waiting.delete(next);
      next();
    } else this.#inUse--;
  }
}
