import * as z from "zod";
import { HANDLERS } from "../../functions/index.ts";
import { parseConfig, type TaskberthConfig } from "../../shared/protocol/config.ts";
import { fields, integer, oneOf } from "../../shared/protocol/fields.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { startRuntime } from "./runtime.ts";

export interface LocalOptions {
  /** What `taskberth.config.json` would hold. */
  config?: TaskberthConfig;
  /** Where tasks are kept between runs. Default: a temporary folder, which `stop` removes. */
  dataDir?: string;
  /** A port on 127.0.0.1. Default: any free one. */
  port?: number;
  /** The least severe entry to log. Default: `"INFO"` with `onLog`, otherwise `"SILENT"`. */
  logLevel?: "DEBUG" | "INFO" | "WARN" | "ERROR" | "SILENT";
  /** Takes each log entry of the control plane as a line of JSON. Default: standard error. */
  onLog?: (line: string) => void;
}

export interface LocalRuntime {
  /** For the `endpoint` option of `Client` and `Worker`, or `TASKBERTH_ENDPOINT`. */
  endpoint: string;
  /** Closes the port and the data folder. Stop workers first, so that they can hand back their tasks. */
  stop(): Promise<void>;
}

const PATH_RULE = "must be the path of a folder";

const localOptions = fields({
  config: z.unknown().optional(),
  dataDir: z.string(PATH_RULE).min(1, PATH_RULE).optional(),
  port: integer(0, 65_535).optional(),
  logLevel: oneOf(["DEBUG", "INFO", "WARN", "ERROR", "SILENT"]).optional(),
  onLog: z.custom<(line: string) => void>((value) => typeof value === "function", "must be a function").optional(),
});

const isMetrics = (line: string) => line.includes('"_aws"') && "_aws" in JSON.parse(line);

/**
 * Runs a whole deployment in this process, on loopback: the real functions on emulators of DynamoDB and SQS. It needs
 * no AWS account and never contacts one.
 *
 * @example
 * const local = await startLocal({ config: { queues: [{ name: "render" }] } });
 * const client = new Client({ endpoint: local.endpoint });
 * // ...
 * await client.close();
 * await local.stop();
 */
export async function startLocal(options: LocalOptions = {}): Promise<LocalRuntime> {
  const { config, dataDir, port, logLevel, onLog } = validate(localOptions, options, "options of startLocal");
  const log = onLog ?? ((line: string) => process.stderr.write(`${line}\n`));
  const { endpoint, stop } = await startRuntime({
    handlers: HANDLERS,
    config: parseConfig(config),
    dataDir,
    port,
    logLevel: logLevel ?? (onLog ? "INFO" : "SILENT"),
    write: (line) => isMetrics(line) || log(line),
  });
  return { endpoint, stop };
}
