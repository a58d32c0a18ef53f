import { useState } from "preact/hooks";

/** State that outlives its component and a reload, in the browser's `storage`. Another `key` has another value. */
export function useRemembered<Value>(storage: Storage, key: string, initial: Value): [Value, (value: Value) => void] {
  const [, redraw] = useState<unknown>();
  const stored = storage.getItem(key);
  function remember(value: Value): void {
    storage.setItem(key, JSON.stringify(value));
    redraw({});
  }
  return [stored === null ? initial : JSON.parse(stored), remember];
}
