// The local runtime as a process that can be killed. Start it with `launch`.
import { setTimeout } from "node:timers/promises";
import { HANDLERS } from "../../functions/index.ts";
import type { Call } from "../../infra/local/calls.ts";
import { startRuntime } from "../../infra/local/runtime.ts";
import { parseConfig, type TaskberthConfig } from "../../shared/protocol/config.ts";
import { launched } from "./processes.ts";

export interface RuntimeSettings {
  dataDir: string;
  port?: number;
  config?: TaskberthConfig;
  /** Added to every call, half on the way there and half on the way back. */
  roundTripMs?: Record<Call["service"], number>;
}

let requests = 0;
const { config, roundTripMs, ...place } = launched<RuntimeSettings>({ requests: () => requests });

const { endpoint } = await startRuntime({
  ...place,
  handlers: HANDLERS,
  config: parseConfig(config),
  logLevel: "INFO",
  write: (line) => line.includes('"level":"ERROR"') && console.error(line),
  async intercept(call, next) {
    if (call.service === "dynamodb" || call.service === "sqs") requests++;
    if (!roundTripMs) return next(call);
    await setTimeout(roundTripMs[call.service] / 2);
    return setTimeout(roundTripMs[call.service] / 2, await next(call));
  },
}).catch((error) => {
  console.error(error.message);
  process.exit(1);
});
process.send?.({ ready: endpoint });
