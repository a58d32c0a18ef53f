import { describe, it } from "vitest";
import { aborts } from "./scenarios/aborts.ts";
import { deliveries } from "./scenarios/deliveries.ts";
import { outages } from "./scenarios/outages.ts";
import { outcomes } from "./scenarios/outcomes.ts";
import { shutdown } from "./scenarios/shutdown.ts";
import { play } from "./session.ts";

const command = process.env.CONFORMANCE_WORKER || "node --import tsx test/conformance/workers/node.ts";

describe.concurrent.each(Object.entries({ outcomes, deliveries, aborts, outages, shutdown }))("%s", (_, scenarios) => {
  for (const [name, scenario] of Object.entries(scenarios)) it(name, () => play(command, scenario));
});
