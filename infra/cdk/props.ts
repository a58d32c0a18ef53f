import { type Duration, type RemovalPolicy, Token } from "aws-cdk-lib";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { RetentionDays } from "aws-cdk-lib/aws-logs";
import type { ITopic } from "aws-cdk-lib/aws-sns";
import * as z from "zod";
import { type Config, parseConfig, type TaskberthConfig } from "../../shared/protocol/config.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import { fields, flag, oneOf } from "../../shared/protocol/fields.ts";
import { fieldName } from "../../shared/protocol/json.ts";
import { DEFAULT_DEPLOYMENT, deploymentName } from "../../shared/protocol/names.ts";
import { validate } from "../../shared/protocol/validate.ts";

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
   * How long a task may wait at the front of a backlog before the backlog alarm fires.
   * @default 15 minutes
   */
  readonly backlogAlarmAfter?: Duration;
  /**
   * Whether to make a CloudWatch dashboard, which AWS bills by the month.
   * @default true
   */
  readonly dashboard?: boolean;
  /**
   * Encrypts the table, the queues, the inboxes, the bus, the logs and a new alarm topic.
   * @default each service's own key; the alarm topic is not encrypted
   */
  readonly encryptionKey?: IKey;
  /** @default "INFO" */
  readonly logLevel?: "DEBUG" | "INFO" | "WARN" | "ERROR";
  /** @default one month */
  readonly logRetention?: RetentionDays;
  /**
   * What becomes of the table and the logs when the stack is destroyed.
   * @default RemovalPolicy.RETAIN
   */
  readonly removalPolicy?: RemovalPolicy;
}

const EMAIL_RULE = "must be an e-mail address";
const checkedByCdk = z.unknown().optional();

const propsSchema = fields({
  deployment: deploymentName.default(DEFAULT_DEPLOYMENT),
  config: z.unknown().optional(),
  alarmEmail: z
    .string(EMAIL_RULE)
    .refine((address) => Token.isUnresolved(address) || /^[^\s@]+@[^\s@]+$/.test(address), EMAIL_RULE)
    .optional(),
  alarmTopic: checkedByCdk,
  backlogAlarmAfter: z
    .custom<Duration>((value) => Object(value).toSeconds, "must be a CDK Duration, such as Duration.hours(1)")
    .optional(),
  dashboard: flag.optional(),
  encryptionKey: checkedByCdk,
  logLevel: oneOf(["DEBUG", "INFO", "WARN", "ERROR"]).optional(),
  logRetention: checkedByCdk,
  removalPolicy: checkedByCdk,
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
export function checkProps(props: TaskberthProps): { deployment: string; config: Config } {
  refuseTokens({ deployment: props.deployment }, "Taskberth props");
  const { deployment } = validate(propsSchema, props, "Taskberth props");
  const config = parseConfig(props.config);
  refuseTokens(config, "configuration");
  return { deployment, config };
}
