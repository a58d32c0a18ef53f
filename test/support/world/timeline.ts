export interface Timer {
  cancel(): void;
}

class Entry implements Timer {
  constructor(
    readonly at: number,
    readonly order: number,
    public action: (() => void) | undefined,
  ) {}

  cancel(): void {
    this.action = undefined;
  }

  precedes(other: Entry): boolean {
    return this.at === other.at ? this.order < other.order : this.at < other.at;
  }
}

/** So often the real event loop gets a turn, which keeps the test runner responsive. */
const STEPS_PER_TURN = 5000;

/** Virtual time. It moves to the next timer whenever no promise can make progress. */
export class Timeline {
  readonly #heap: Entry[] = [];
  #order = 0;
  #holds = 0;
  #wake: (() => void) | undefined;

  constructor(public now: number) {}

  after(ms: number, action: () => void): Timer {
    const entry = new Entry(this.now + Math.max(0, Math.ceil(ms)), this.#order++, action);
    const heap = this.#heap;
    let index = heap.length;
    while (index > 0) {
      const parent = (index - 1) >> 1;
      if (!entry.precedes(heap[parent])) break;
      heap[index] = heap[parent];
      index = parent;
    }
    heap[index] = entry;
    return entry;
  }

  /** Stops time while `work` waits for something real. */
  async hold<T>(work: () => Promise<T>): Promise<T> {
    this.#holds++;
    try {
      return await work();
    } finally {
      this.#holds--;
      this.#wake?.();
    }
  }

  /** Fires timers, one at a time, until `main` settles or `guard` throws. */
  run<T>(main: () => Promise<T>, guard: () => void): Promise<T> {
    return new Promise((resolve, reject) => {
      let over = false;
      let steps = 0;
      // A tick that is queued from a microtask runs only once the microtask queue is empty.
      const whenIdle = () => void Promise.resolve().then(queueStep);
      const queueStep = () => process.nextTick(step);
      const step = () => {
        if (over) return;
        if (this.#holds > 0) {
          this.#wake = () => {
            this.#wake = undefined;
            whenIdle();
          };
          return;
        }
        try {
          guard();
          this.#fireNext();
        } catch (error) {
          over = true;
          return reject(error);
        }
        if (++steps % STEPS_PER_TURN === 0) setImmediate(whenIdle);
        else whenIdle();
      };
      main()
        .then(resolve, reject)
        .finally(() => {
          over = true;
        });
      whenIdle();
    });
  }

  #fireNext(): void {
    while (this.#heap.length > 0) {
      const { at, action } = this.#pop();
      if (!action) continue;
      this.now = Math.max(this.now, at);
      action();
      return;
    }
    throw new Error("Everything in the world is blocked, and no timer is left.");
  }

  #pop(): Entry {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop() as Entry;
    if (heap.length === 0) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && heap[child + 1].precedes(heap[child])) child++;
      if (!heap[child].precedes(last)) break;
      heap[index] = heap[child];
      index = child;
    }
    heap[index] = last;
    return first;
  }
}
