import { Stream } from "node:stream";

interface Range {
  gt?: string;
  gte?: string;
  lt?: string;
  lte?: string;
  reverse?: boolean;
  limit?: number;
}

/** What dynalite's actions need of LevelDB, with every callback called at once. */
export class OrderedStore<Value> {
  readonly values = new Map<string, Value>();
  readonly #keys: string[] = [];
  #reading: (() => void) | undefined;

  /** `write` decides when a change is made. */
  constructor(private readonly write: (key: string, value: Value | undefined) => void) {}

  set(key: string, value: Value | undefined): void {
    const present = this.values.has(key);
    if (value === undefined) {
      if (this.values.delete(key)) this.#keys.splice(this.#firstFrom(key), 1);
    } else {
      if (!present) this.#keys.splice(this.#firstFrom(key), 0, key);
      this.values.set(key, value);
    }
  }

  lock(_key: string, locked: (release: <Done>(done: Done) => Done) => void): void {
    locked((done) => done);
  }

  get(key: string, done: (error: null, value?: Value) => void): void {
    done(null, this.values.get(key));
  }

  put(key: string, value: Value, done: () => void): void {
    this.write(key, value);
    done();
  }

  del(key: string, done: () => void): void {
    this.write(key, undefined);
    done();
  }

  /** The stream flows at `flush`, once its reader is listening. */
  createValueStream({ gt, gte, lt, lte, reverse, limit = -1 }: Range): Stream {
    const from = this.#firstFrom(gt === undefined ? (gte ?? "") : `${gt}\0`);
    const to = this.#firstFrom(lte === undefined ? (lt ?? "\uffff") : `${lte}\0`);
    const count = Math.min(to - from, limit < 0 ? Number.POSITIVE_INFINITY : limit);
    const stream = new Stream();
    this.#reading = () => {
      for (let index = 0; index < count; index++) {
        stream.emit("data", this.values.get(this.#keys[reverse ? to - 1 - index : from + index]));
      }
      stream.emit("end");
    };
    return stream;
  }

  flush(): void {
    const reading = this.#reading;
    this.#reading = undefined;
    reading?.();
  }

  #firstFrom(key: string): number {
    let low = 0;
    let high = this.#keys.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#keys[middle] < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
