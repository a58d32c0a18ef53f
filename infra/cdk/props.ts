import { type Duration, type RemovalPolicy, Token } from "aws-cdk-lib";
import type { ITable, WarmThroughput } from "aws-cdk-lib/aws-dynamodb";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { RetentionDays } from "aws-cdk-lib/aws-logs";
import type { IBucket } from "aws-cdk-lib/aws-s3";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import * as z from "zod";
import type { QueueId } from "../../shared/platform.ts";
import { parseConfig, type TaskberthConfig } from "../../shared/protocol/config.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields, flag, integer, list, name, oneOf } from "../../shared/protocol/fields.ts";
import { fieldName } from "../../shared/protocol/json.ts";
import { DEFAULT_DEPLOYMENT, deploymentName } from "../../shared/protocol/names.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { EVENT_SOURCE_WIRING } from "../../shared/wiring.ts";
import { type AlarmSettings, alarmSettings } from "./alarm-settings.ts";

export interface TaskberthProps {
  /**
   * The name by which clients, workers and the command line find this deployment, unique in its account and region:
   * up to 32 letters, digits and hyphens.
   * @default "taskberth"
   */
  readonly deployment?: string;
  /** Queues, schedules and retention, as in `taskberth.config.json`. It cannot hold CDK tokens. */
  readonly config?: TaskberthConfig;
  /** An address to subscribe to the alarm topic. */
  readonly alarmEmail?: string;
  /**
   * Where alarms and pages go.
   * @default a new topic
   */
  readonly alarmTopic?: ITopic;
  /**
   * Turns single alarms off, or sets their thresholds.
   * @default every alarm is on
   * @example { failedTasks: { threshold: 20 }, intakeSetAside: false }
   */
  readonly alarms?: AlarmSettings;
  /**
   * How long a task may wait at the front of a backlog before the backlog alarm fires.
   * @default 15 minutes
   */
  readonly backlogAlarmAfter?: Duration;
  /**
   * The retained bucket of a deployment, to use in place of a new one. It goes with that deployment's `table`, and its
   * settings stay as they are.
   * @default a new bucket
   */
  readonly bucket?: IBucket;
  /**
   * Whether to make a CloudWatch dashboard, which AWS bills by the month.
   * @default true
   */
  readonly dashboard?: boolean;
  /**
   * Encrypts the table, the bucket, the queues, the inboxes, the bus, the logs and a new alarm topic.
   * @default each service's own key; the alarm topic is not encrypted
   */
  readonly encryptionKey?: IKey;
  /**
   * The most invocations, from 2 to 1,000, that each of the deployment's SQS queues may keep running at once. It stops a
   * flood of messages from taking the account's Lambda quota, which heartbeats need. One number holds for each queue.
   * @default 50
   */
  readonly eventSourceConcurrency?: number | Partial<Record<QueueId, number>>;
  /** @default "INFO" */
  readonly logLevel?: "DEBUG" | "INFO" | "WARN" | "ERROR";
  /** @default one month */
  readonly logRetention?: RetentionDays;
  /**
   * The namespaces that other apps can grant, through `fromDeploymentName`. Each takes 5 of the stack's 500 resources. One
   * that this construct grants itself need not be listed.
   * @default the first 50 that `config` names
   */
  readonly namespaces?: readonly string[];
  /**
   * What becomes of the table, the bucket and the logs when the stack is destroyed. A table that is retained is also
   * protected from deletion. The bucket stays whenever the table does.
   * @default RemovalPolicy.RETAIN
   */
  readonly removalPolicy?: RemovalPolicy;
  /**
   * A retained or restored table of a deployment, to use in place of a new one. Its settings stay as they are, and
   * `taskberth doctor` checks them.
   * @default a new table
   */
  readonly table?: ITable;
  /**
   * The load that the table and each of its indexes can take at once, without growing into it. AWS charges once for
   * each increase, and the values cannot be lowered again.
   * @default what a new table has: 12,000 read and 4,000 write units a second
   */
  readonly warmThroughput?: WarmThroughput;
}

const EMAIL_RULE = "must be an e-mail address";
const checkedByCdk = z.unknown().optional();

const concurrency = integer(2, 1000).default(EVENT_SOURCE_WIRING.maxConcurrency);
const concurrencyByQueue = z.preprocess(
  (value) => (typeof value === "object" ? value : { intake: value, redrive: value, timers: value }),
  fields({ intake: concurrency, redrive: concurrency, timers: concurrency } satisfies Record<QueueId, z.ZodType>),
);

function unitsFrom(least: number) {
  const rule = `must be a whole number of at least ${least}, which a new table has already`;
  return z.int(rule).min(least, rule).optional();
}

const warmThroughput = fields({ readUnitsPerSecond: unitsFrom(12_000), writeUnitsPerSecond: unitsFrom(4000) }).refine(
  (units) => Object.values(units).some(Boolean),
  "must give readUnitsPerSecond, writeUnitsPerSecond or both",
);

const propsSchema = fields({
  deployment: deploymentName.default(DEFAULT_DEPLOYMENT),
  config: z.unknown().optional(),
  alarmEmail: z
    .string(EMAIL_RULE)
    .refine((address) => Token.isUnresolved(address) || /^[^\s@]+@[^\s@]+$/.test(address), EMAIL_RULE)
    .optional(),
  alarmTopic: checkedByCdk,
  alarms: alarmSettings.optional(),
  backlogAlarmAfter: z
    .custom<Duration>((value) => Object(value).toSeconds, "must be a CDK Duration, such as Duration.hours(1)")
    .optional(),
  bucket: z
    .custom<IBucket>(
      (value) => Object(value).bucketArn,
      'must be a CDK bucket, such as Bucket.fromBucketName(this, "Bucket", name)',
    )
    .optional(),
  dashboard: flag.optional(),
  encryptionKey: checkedByCdk,
  eventSourceConcurrency: concurrencyByQueue.prefault({}),
  logLevel: oneOf(["DEBUG", "INFO", "WARN", "ERROR"]).optional(),
  logRetention: checkedByCdk,
  namespaces: list(name, 0, 10_000).optional(),
  removalPolicy: checkedByCdk,
  table: z
    .custom<ITable>(
      (value) => Object(value).tableArn,
      'must be a CDK table, such as Table.fromTableName(this, "Table", name)',
    )
    .optional(),
  warmThroughput: warmThroughput.optional(),
} satisfies Record<keyof TaskberthProps, z.ZodType>);

/** A token in a file would reach the functions as its placeholder text. */
export function refuseTokens(value: unknown, subject: string, path: PropertyKey[] = []): void {
  if (Token.isUnresolved(value)) {
    const rule = "is a CDK token, which has no value until deployment; give a literal";
    throw new TaskberthError("INVALID_REQUEST", `Invalid ${subject}: ${fieldName(path) || "it"} ${rule}.`);
  }
  if (typeof value !== "object" || value === null) return;
  for (const [key, part] of Object.entries(value)) {
    refuseTokens(key, subject, path);
    refuseTokens(part, subject, [...path, Array.isArray(value) ? Number(key) : key]);
  }
}

/** Fails at synthesis on whatever would otherwise fail in a deployed function. */
export function checkProps(props: TaskberthProps) {
  refuseTokens({ deployment: props.deployment, namespaces: props.namespaces }, "Taskberth props");
  const { deployment, eventSourceConcurrency } = validate(propsSchema, props, "Taskberth props");
  if (props.backlogAlarmAfter && typeof props.alarms?.backlogAge === "object") {
    const message =
      "Invalid Taskberth props: backlogAlarmAfter and alarms.backlogAge set the same threshold; give one.";
    throw new TaskberthError("INVALID_REQUEST", message);
  }
  if (props.table && props.warmThroughput) {
    const message = "Invalid Taskberth props: warmThroughput cannot be set on an adopted table; set it in DynamoDB.";
    throw new TaskberthError("INVALID_REQUEST", message);
  }
  const config = parseConfig(props.config);
  refuseTokens(config, "configuration");
  return { deployment, config, eventSourceConcurrency };
}
