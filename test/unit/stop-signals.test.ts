import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { onStopSignal } from "../../sdk/worker/stop-signals.ts";

const signal = (name) => process.emit(name, name);

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

it("takes a signal that comes twice at once for one, and a later one for another", () => {
  let heard = 0;
  const stopListening = onStopSignal(() => heard++);
  signal("SIGINT");
  signal("SIGINT");
  expect(heard).toBe(1);
  vi.advanceTimersByTime(1000);
  signal("SIGINT");
  expect(heard).toBe(2);
  stopListening();
  vi.advanceTimersByTime(1000);
});

it("has one handler for any number of listeners, which stays until no echo can come", () => {
  const before = process.listenerCount("SIGTERM");
  const stops = Array.from({ length: 20 }, () => onStopSignal(() => {}));
  signal("SIGTERM");
  for (const stop of stops) stop();
  expect(process.listenerCount("SIGTERM")).toBe(before + 1);
  vi.advanceTimersByTime(1000);
  expect(process.listenerCount("SIGTERM")).toBe(before);
});
