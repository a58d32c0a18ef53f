import type { Platform, QueueId } from "../shared/platform.ts";

export type LogLevel = Platform["logLevel"];

/** What the construct sets and a deployed function reads. */
export type Environment = Record<`TASKBERTH_${Uppercase<QueueId>}_URL`, string> & {
  TASKBERTH_DEPLOYMENT: string;
  TASKBERTH_TABLE: string;
  TASKBERTH_BUS: string;
  TASKBERTH_BUCKET: string;
  TASKBERTH_LOG_LEVEL: LogLevel;
  /** JSON: a list of `[namespace, queue]`. */
  TASKBERTH_DEMAND_QUEUES: string;
  TASKBERTH_INBOX_KEY?: string;
};

/**
 * The configuration, already parsed, beside a function's code: a few dozen queues would fill Lambda's 4 KB of
 * environment. It is checked at synthesis by the release that also supplies the code.
 */
export const CONFIG_FILE = "config.json";

export function variable(name: keyof Environment | "LAMBDA_TASK_ROOT"): string {
  const value = process.env[name];
  if (value) return value;
  throw new Error(`The environment variable ${name} is not set. Deploy this function with the Taskberth construct.`);
}
