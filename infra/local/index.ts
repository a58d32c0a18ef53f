import * as z from "zod";
import { present } from "../../shared/protocol/collections.ts";
import { parseConfig, type TaskberthConfig } from "../../shared/protocol/config.ts";
import type { Duration } from "../../shared/protocol/duration.ts";
import { TaskberthError } from "../../shared/protocol/errors.ts";
import type { ClusterEvent } from "../../shared/protocol/events.ts";
import { duration, fields, integer, oneOf } from "../../shared/protocol/fields.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { taskEventIn } from "./task-events.ts";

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
  /** Takes each event that tells of a task's end, on a queue with `taskEvents`. */
  onTaskEvent?: (event: ClusterEvent) => void;
}

export interface LocalRuntime {
  /** For the `endpoint` option of `Client` and `Worker`, or `TASKBERTH_ENDPOINT`. */
  endpoint: string;
  /**
   * Moves the runtime's clock on, so that delays, backoffs, sleeps and schedules fall due in order, and gives its new
   * time. Workers stay in real time: no live one expires, and no running attempt times out.
   *
   * @example
   * const task = await client.submit({ queue: "mail", activity: "remind", delay: "3d" });
   * await local.advance("3d");
   * await task.result();
   */
  advance(duration: Duration): Promise<Date>;
  /** The ends of tasks on queues with `taskEvents`, oldest first, from among the last 1,000 events on the bus. */
  taskEvents(): ClusterEvent[];
  /** Closes the port and the data folder. Stop workers first, so that they can hand back their tasks. */
  stop(): Promise<void>;
}

const PATH_RULE = "must be the path of a folder";

const listener = <Value>() =>
  z.custom<(value: Value) => void>((value) => typeof value === "function", "must be a function").optional();

const localOptions = fields({
  config: z.unknown().optional(),
  dataDir: z.string(PATH_RULE).min(1, PATH_RULE).optional(),
  port: integer(0, 65_535).optional(),
  logLevel: oneOf(["DEBUG", "INFO", "WARN", "ERROR", "SILENT"]).optional(),
  onLog: listener<string>(),
  onTaskEvent: listener<ClusterEvent>(),
});

const isMetrics = (line: string) => line.includes('"_aws"') && "_aws" in JSON.parse(line);

/** Loads the parts that need the package's optional dependencies. */
async function loadRuntime() {
  try {
    const { HANDLERS } = await import("../../functions/index.ts");
    const { startRuntime } = await import("./runtime.ts");
    return { HANDLERS, startRuntime };
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    if (code !== "ERR_MODULE_NOT_FOUND") throw cause;
    const advice =
      "The local runtime needs Taskberth's optional dependencies, and they are not installed. " +
      `Run "npm install --include=optional". (${message})`;
    throw new TaskberthError("INVALID_STATE", advice, { cause });
  }
}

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
  const { config, dataDir, port, logLevel, onLog, onTaskEvent } = validate(
    localOptions,
    options,
    "options of startLocal",
  );
  const log = onLog ?? ((line: string) => process.stderr.write(`${line}\n`));
  const { HANDLERS, startRuntime } = await loadRuntime();
  const { endpoint, advance, bus, stop } = await startRuntime({
    handlers: HANDLERS,
    config: parseConfig(config),
    dataDir,
    port,
    logLevel: logLevel ?? (onLog ? "INFO" : "SILENT"),
    write: (line) => isMetrics(line) || log(line),
    onBusEntry(entry) {
      const event = taskEventIn(entry);
      // A listener that throws must not make the bus refuse the event.
      if (event && onTaskEvent) queueMicrotask(() => onTaskEvent(event));
    },
  });
  return {
    endpoint,
    advance: async (by) => new Date(await advance(validate(duration(), by, "duration"))),
    taskEvents: () => bus.entries.map(taskEventIn).filter(present),
    stop,
  };
}
