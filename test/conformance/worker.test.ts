import { describe, it } from "vitest";
import { aborts } from "./scenarios/aborts.ts";
import { deliveries } from "./scenarios/deliveries.ts";
import { outages } from "./scenarios/outages.ts";
import { outcomes } from "./scenarios/outcomes.ts";
import { payloads } from "./scenarios/payloads.ts";
import { shutdown } from "./scenarios/shutdown.ts";
import { steps } from "./scenarios/steps.ts";
import { streams } from "./scenarios/streams.ts";
import { play } from "./session.ts";

const command = process.env.CONFORMANCE_WORKER || "node --import tsx test/conformance/workers/node.ts";

const subjects = { outcomes, deliveries, aborts, outages, streams, steps, payloads, shutdown };

describe.concurrent.each(Object.entries(subjects))("%s", (_, scenarios) => {
  for (const [name, scenario] of Object.entries(scenarios)) {
    it(name, async ({ skip }) => {
      const verdict = await play(command, scenario);
      skip(verdict === "skipped", "The worker does not register as knowing packed payloads.");
    });
  }
});
