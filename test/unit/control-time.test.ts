import { describe, expect, it } from "vitest";
import { ControlTime } from "../../sdk/worker/control-time.ts";

describe("the time by which a worker keeps reserved starts", () => {
  /** Its offset from the local clock after a slow answer and then a quick one, each stamped 1 ms after its request. */
  function offsets(skew: number): number[] {
    const clock = { time: 0, now: () => clock.time };
    const time = new ControlTime(clock);
    return [90, 2].map((roundTrip) => {
      const sentAt = clock.time;
      clock.time += roundTrip;
      time.observe(sentAt + 1 + skew, sentAt);
      return time.likely - clock.time;
    });
  }

  it("does not jump as answers get quicker, where the clocks agree", () => {
    expect(offsets(0)).toEqual([0, 0]);
  });

  it("follows the control plane where they do not", () => {
    expect(offsets(2000)).toEqual([1911, 1999]);
    expect(offsets(-2000)).toEqual([-1999, -1999]);
  });
});
