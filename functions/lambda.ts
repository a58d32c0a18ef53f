import { readFileSync } from "node:fs";
import { join } from "node:path";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { EventBridgeClient } from "@aws-sdk/client-eventbridge";
import { SQSClient } from "@aws-sdk/client-sqs";
import type { Platform } from "../shared/platform.ts";
import { systemClock } from "../shared/protocol/clock.ts";
import { systemRandom } from "../shared/protocol/ids.ts";
import { RetriesWithoutThrottles } from "../shared/table/throttling.ts";
import { createAgents } from "./agent.ts";
import { CONFIG_FILE, type LogLevel, variable } from "./environment.ts";

/** Four attempts of this length still end inside the shortest function timeout. */
const REQUEST_TIMEOUT_MS = 5000;

/** By default the AWS SDK waits for ever, and a `requestTimeout` alone only logs a warning. */
function clientOptions() {
  return {
    // No middleware is added later, so each kind of command can keep its resolved stack.
    cacheMiddleware: true,
    requestHandler: {
      requestTimeout: REQUEST_TIMEOUT_MS,
      throwOnRequestTimeout: true,
      // The request timeout ends with the headers; this one covers a body that stalls.
      socketTimeout: REQUEST_TIMEOUT_MS,
      ...createAgents(),
    },
  };
}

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
      bucketName: variable("TASKBERTH_BUCKET"),
      queueUrls: {
        intake: variable("TASKBERTH_INTAKE_URL"),
        redrive: variable("TASKBERTH_REDRIVE_URL"),
        timers: variable("TASKBERTH_TIMERS_URL"),
      },
      inboxReadyMs: 1000,
      inboxKey: process.env.TASKBERTH_INBOX_KEY,
      demandQueues: demandQueues.map(([namespace, queue]) => ({ namespace, queue })),
    },
    config: JSON.parse(readFileSync(join(variable("LAMBDA_TASK_ROOT"), CONFIG_FILE), "utf8")),
    dynamodb: new DynamoDBClient({ ...clientOptions(), retryStrategy: new RetriesWithoutThrottles() }),
    // Every queue is in the function's own region, so the client's endpoint holds whatever host a queue's URL names.
    sqs: new SQSClient({ ...clientOptions(), useQueueUrlAsEndpoint: false }),
    // Every function has PutEvents in its bundle already, and an `import()` would add the package's other commands.
    eventBridge: once(async () => new EventBridgeClient(clientOptions())),
    lambda: once(async () => {
      const { LambdaClient } = await import("./lambda-client.ts");
      return new LambdaClient(clientOptions());
    }),
    bucket: once(async () => {
      const { bucketOf, S3Client, S3_SETTINGS } = await import("../shared/objects/s3.ts");
      return bucketOf(new S3Client({ ...clientOptions(), ...S3_SETTINGS }), variable("TASKBERTH_BUCKET"), systemClock);
    }),
    clock: systemClock,
    random: systemRandom,
    logLevel: variable("TASKBERTH_LOG_LEVEL") as LogLevel,
    // Lambda's `console` adds a prefix, behind which CloudWatch would not find embedded metrics.
    write: (line) => void process.stdout.write(`${line}\n`),
  };
}
