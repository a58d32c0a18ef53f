import type { Clock } from "../../shared/protocol/clock.ts";

/** Gives the values of promises that never reject in the order of the list, each time as many as are ready. */
export async function* readyInOrder<Value>(clock: Clock, promises: Promise<Value>[]): AsyncGenerator<Value[]> {
  const ready = new Map<number, Value>();
  for (const [index, promise] of promises.entries()) void promise.then((value) => ready.set(index, value));
  let next = 0;
  while (next < promises.length) {
    await promises[next];
    // Those that become ready in the same turn of the event loop go together.
    await clock.sleep(0);
    const values: Value[] = [];
    for (; ready.has(next); next++) values.push(ready.get(next) as Value);
    yield values;
  }
}
