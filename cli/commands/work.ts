import { Console } from "node:console";
import { type Logger, Worker } from "../../sdk/index.ts";
import type { TextMap } from "../../shared/protocol/metadata.ts";
import type { Resources } from "../../shared/protocol/requirements.ts";
import { quote } from "../../shared/protocol/text.ts";
import { labelValue } from "../flags/requirements.ts";
import type { Invocation } from "../grammar/invocation.ts";
import { badUsage } from "../output/failure.ts";
import { logLines } from "../output/log.ts";
import { names } from "../output/words.ts";
import { loadActivities } from "../serving/activity-module.ts";
import { serveHealth } from "../serving/health-server.ts";

interface Flags {
  queue: string[];
  node?: string;
  concurrency?: number;
  warmKeys?: number;
  label?: TextMap;
  resource?: Resources;
  grace?: string;
  exitWhenIdle?: string;
  replaceHungAfter?: string;
  quiet?: boolean;
  healthPort?: number;
  healthHost?: string;
}

/** The worker logs these itself, with their causes. */
const LOGGED_BY_WORKER = ["threw", "timedOut", "unusable"];

export async function work(
  cli: Invocation,
  file: string,
  { queue: queues, label, resource: resources, grace, exitWhenIdle, quiet, healthPort, healthHost, ...settings }: Flags,
): Promise<void> {
  const { terminal } = cli;
  if (healthHost !== undefined && healthPort === undefined) throw badUsage("--health-host needs --health-port.");
  // Standard output is for the one JSON value, whatever the handlers print.
  if (terminal.json) globalThis.console = new Console(process.stderr);
  const activities = await loadActivities(file);
  const log = (level: string) => (message: string, fields?: Record<string, unknown>) =>
    terminal.note(...logLines(level, String(message), fields));
  const logger: Logger = { debug() {}, info: log("INFO"), warn: log("WARN"), error: log("ERROR") };
  const labels = label && Object.fromEntries(Object.entries(label).map(([name, text]) => [name, labelValue(text)]));
  const worker = new Worker({ ...cli.target, ...settings, queues, labels, resources, activities, logger });
  const health =
    healthPort === undefined ? undefined : await serveHealth(() => worker.health(), healthPort, healthHost);

  worker.once("registered", ({ id }) => {
    const offered = Object.keys(activities);
    terminal.answer({ id, queues, activities: offered, health: health?.url }, [
      `Worker ${id} serves ${names(queues)} with ${names(offered, 20)}.`,
      ...(health ? [`Its health is at ${health.url}.`] : []),
    ]);
  });
  worker.on("outcome", ({ type, activity, taskId, attempt, runMs, error }) => {
    if (quiet || LOGGED_BY_WORKER.includes(type)) return;
    const cause = error instanceof Error ? error.message : error;
    logger.info(`${activity} ${quote(taskId)} ${type}`, { attempt, ms: Math.round(runMs), cause });
  });
  // The worker hears the same signal, and takes a second one as the end of the grace.
  void cli.io
    .interrupted()
    .then(() => logger.info("Stopping once running tasks finish. Signal again to hand them back now."));
  await worker.run({ grace, exitWhenIdle }).finally(() => health?.stop());
}
