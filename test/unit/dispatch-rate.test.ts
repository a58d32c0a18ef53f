import { expect, it } from "vitest";
import { keepWatch } from "../../shared/rules/lease.ts";
import { dispatchRate } from "../../shared/rules/worker.ts";

it("reads a steady dispatch rate as steady, even just after a mark is taken", () => {
  const registeredAt = Date.parse("2027-01-04T09:00:00Z");
  const worker = { queues: ["render"], registeredAt, dispatched: [0], watch: { marks: [] } };
  for (let second = 30; second <= 180; second += 30) {
    const now = registeredAt + 1000 * second;
    worker.dispatched = [8 * second];
    worker.watch = keepWatch(worker, now);
    expect(dispatchRate(worker, "render", now)).toBe(8);
  }
});
