import { type Logger, Worker, type WorkerEvents } from "../../sdk/index.ts";
import { quote } from "../../shared/protocol/text.ts";
import { loadActivities } from "../activity-module.ts";
import type { Invocation } from "../invocation.ts";
import { logLines } from "../output/log.ts";
import { names } from "../output/words.ts";

interface Flags {
  queue: string[];
  node?: string;
  concurrency?: number;
  grace?: string;
  replaceHungAfter?: string;
  quiet?: boolean;
}

const FAULTS = ["timedOut", "rejected", "unusable"];

export async function work(
  cli: Invocation,
  file: string,
  { queue: queues, grace, quiet, ...settings }: Flags,
): Promise<void> {
  const { terminal } = cli;
  const activities = await loadActivities(file);
  const log = (level: string) => (message: string, fields?: Record<string, unknown>) =>
    terminal.note(...logLines(level, String(message), fields));
  const logger: Logger = { debug() {}, info: log("INFO"), warn: log("WARN"), error: log("ERROR") };
  const worker = new Worker({ ...cli.target, ...settings, queues, activities, logger });

  worker.once("registered", ({ id }) => {
    const offered = Object.keys(activities);
    terminal.answer({ id, queues, activities: offered }, [
      `Worker ${id} serves ${names(queues)} with ${names(offered, 20)}.`,
    ]);
  });
  worker.on("outcome", ({ type, activity, taskId, attempt, runMs, error }: WorkerEvents["outcome"][0]) => {
    const failed = FAULTS.includes(type);
    // The worker logs a throw itself, with its stack.
    if (type === "threw" || (quiet && !failed)) return;
    const fields = { attempt, ms: Math.round(runMs), error: error instanceof Error ? error.message : error };
    logger[failed ? "warn" : "info"](`${activity} ${quote(taskId)} ${type}`, fields);
  });
  // The worker hears the same signal, and takes a second one as the end of the grace.
  void cli.io
    .interrupted()
    .then(() => logger.info("Stopping once running tasks finish. Signal again to hand them back now."));
  await worker.run({ grace });
}
