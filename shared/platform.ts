import type { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import type { EventBridgeClient } from "@aws-sdk/client-eventbridge";
import type { LambdaClient } from "@aws-sdk/client-lambda";
import type { SQSClient } from "@aws-sdk/client-sqs";
import type { Bucket } from "./objects/s3.ts";
import type { Clock, Random } from "./protocol/clock.ts";
import type { Config } from "./protocol/config.ts";

export const QUEUES = ["intake", "redrive", "timers"] as const;
export type QueueId = (typeof QUEUES)[number];

/** Where a deployment's parts are. */
export interface AwsResources {
  deployment: string;
  tableName: string;
  busName: string;
  bucketName: string;
  queueUrls: Record<QueueId, string>;
  /** How long SQS needs between creating a queue and its first use. */
  inboxReadyMs: number;
  /** The KMS key for inboxes; without one they use SQS's own encryption. */
  inboxKey?: string;
  /** Queues whose Demand metric is emitted although they do not opt in to metrics. */
  demandQueues: { namespace: string; queue: string }[];
}

/** Everything that a function takes from outside. Lambda, the local runtime and the simulation each supply one. */
export interface Platform {
  resources: AwsResources;
  config: Config;
  dynamodb: DynamoDBClient;
  sqs: SQSClient;
  /** Most invocations need none of these three, so they are made on first use. */
  eventBridge(): Promise<EventBridgeClient>;
  lambda(): Promise<LambdaClient>;
  bucket(): Promise<Bucket>;
  clock: Clock;
  random: Random;
  logLevel: "DEBUG" | "INFO" | "WARN" | "ERROR" | "SILENT";
  /** Takes one line of JSON: a log entry, or metrics in CloudWatch's embedded format. */
  write(line: string): void;
}
