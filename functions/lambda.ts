import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import type { Platform } from "../shared/platform.ts";
import { systemClock } from "../shared/protocol/clock.ts";
import { systemRandom } from "../shared/protocol/ids.ts";
import { clientOptions, sqsClient } from "./clients.ts";
import { CONFIG_FILE, type LogLevel, variable } from "./environment.ts";

function once<Value>(make: () => Promise<Value>): () => Promise<Value> {
  let made: Promise<Value> | undefined;
  return () => (made ??= make());
}

/** The platform of a function that the construct deployed. */
export function platformFromEnvironment(): Platform {
  const demandQueues: [string, string][] = JSON.parse(variable("TASKBERTH_DEMAND_QUEUES"));
  return {
    resources: {
      deployment: variable("TASKBERTH_DEPLOYMENT"),
      tableName: variable("TASKBERTH_TABLE"),
      busName: variable("TASKBERTH_BUS"),
      queueUrls: {
        intake: variable("TASKBERTH_INTAKE_URL"),
        redrive: variable("TASKBERTH_REDRIVE_URL"),
        timers: variable("TASKBERTH_TIMERS_URL"),
      },
      inboxSettleMs: 1000,
      inboxKey: process.env.TASKBERTH_INBOX_KEY,
      demandQueues: demandQueues.map(([namespace, queue]) => ({ namespace, queue })),
    },
    config: JSON.parse(readFileSync(join(variable("LAMBDA_TASK_ROOT"), CONFIG_FILE), "utf8")),
    dynamodb: new DynamoDBClient(clientOptions()),
    sqs: sqsClient(),
    eventBridge: once(async () => {
      const { EventBridgeClient } = await import("@aws-sdk/client-eventbridge");
      return new EventBridgeClient(clientOptions());
    }),
    lambda: once(async () => {
      const { LambdaClient } = await import("@aws-sdk/client-lambda");
      return new LambdaClient(clientOptions());
    }),
    clock: systemClock,
    random: systemRandom,
    logLevel: variable("TASKBERTH_LOG_LEVEL") as LogLevel,
    // Lambda's `console` adds a prefix, behind which CloudWatch would not find embedded metrics.
    write: (line) => void process.stdout.write(`${line}\n`),
  };
}
