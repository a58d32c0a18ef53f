import { Client, Worker } from "../../../sdk/index.ts";
import { launch } from "../../support/processes.ts";
import { accepted, QUEUE, SLOTS } from "../workload.ts";
import type { System } from "./system.ts";

const AWS_ROUND_TRIP_MS = { dynamodb: 8, sqs: 16, lambda: 15, events: 16 };

export const serve: System["serve"] = async (dataDir, awsLatencies) => {
  const runtime = launch<string>(new URL("../../support/runtime-process.ts", import.meta.url), {
    dataDir,
    config: { queues: [{ name: QUEUE }] },
    roundTripMs: awsLatencies ? AWS_ROUND_TRIP_MS : undefined,
  });
  return { address: await runtime.ready, requests: () => runtime.ask("requests"), stop: () => runtime.kill("SIGTERM") };
};

export const work: System["work"] = (endpoint, noop) =>
  new Worker({ endpoint, queues: [QUEUE], concurrency: SLOTS, activities: { noop } }).start();

export const produce: System["produce"] = async (endpoint) => {
  const client = new Client({ endpoint });
  const request = (input) => ({ queue: QUEUE, activity: "noop", input });
  return {
    submit: (input) => client.submit(request(input)),
    submitMany: async (inputs) => accepted(await client.submitMany(inputs.map(request))),
    finish: async (input) => (await client.submit(request(input))).result(),
    close: () => client.close(),
  };
};
