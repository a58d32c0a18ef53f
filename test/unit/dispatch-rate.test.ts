import { expect, it } from "vitest";
import { dispatchRate } from "../../shared/workers/worker.rules.ts";

it("reads a steady dispatch rate as steady from the first whole minute on, even just after a reading is taken", () => {
  const registeredAt = Date.parse("2027-01-04T09:00:00Z");
  const worker = { queues: ["render"], registeredAt, dispatched: [0], readings: [] };
  for (let second = 30; second <= 180; second += 30) {
    const now = registeredAt + 1000 * second;
    worker.dispatched = [8 * second];
    worker.readings = [{ at: now, dispatched: worker.dispatched }, ...worker.readings].slice(0, 3);
    expect(dispatchRate(worker, "render", now)).toBe(second < 60 ? 4 : 8);
  }
});
