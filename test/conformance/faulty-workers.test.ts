import { describe, expect, it } from "vitest";
import { deliveries } from "./scenarios/deliveries.ts";
import { payloads } from "./scenarios/payloads.ts";
import { steps } from "./scenarios/steps.ts";
import { streams } from "./scenarios/streams.ts";
import { play } from "./session.ts";

const DUPLICATE = deliveries["runs a duplicate delivery once, during its run and after it"];
const LATE = deliveries["drops a late delivery, and gets work again after the probe that follows"];
const CHUNKS_FIRST = streams["reports no outcome until its chunks are stored"];
const EARLIER = steps["takes the result that was stored first in place of its own"];

const withFault = (fault) => `node test/conformance/workers/faulty.mjs ${fault}`;

describe.concurrent("the suite", () => {
  it("passes the faulty worker where it is given no fault", async () => {
    for (const scenario of [DUPLICATE, LATE, CHUNKS_FIRST, EARLIER]) await play(withFault("none"), scenario);
  });

  it("skips a scenario of packed payloads for a worker that does not know them", async () => {
    const [scenario] = Object.values(payloads);
    expect(await play(withFault("none"), scenario)).toBe("skipped");
  });

  it.each([
    ["forgetsTokens", /Run 1 of \w+ started twice/, DUPLICATE],
    ["takesLateDeliveries", /the runs that a late delivery started/, LATE],
    ["usesItsOwnClock", /not on the control plane's clock/, LATE],
    ["sendsNulls", /worker\.report\.args\/heartbeat\/probe must be string/, LATE],
    ["reportsBeforeItsChunks", /the outcomes that overtook their chunks/, CHUNKS_FIRST],
    ["keepsItsOwnResult", /the result that the handler was given/, EARLIER],
  ])("fails a worker that %s", async (fault, complaint, scenario) => {
    await expect(play(withFault(fault), scenario)).rejects.toThrow(complaint);
  });
});
