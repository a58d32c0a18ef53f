import type { Command } from "commander";
import { DEFAULT_CONFIG_FILE } from "../../shared/files/names.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { type Bind, duration, examples, family, labels, repeated, units, whole } from "./building.ts";

export const DEV_PORT = 4570;
export const CONSOLE_PORT = 4571;

export const port = whole(0, 65_535);

export function declareDeveloping(program: Command, bind: Bind): void {
  program.commandsGroup("Develop:");

  const dev = program
    .command("dev")
    .description("run the whole system and its console on loopback")
    .option("--port <n>", "the endpoint's port; 0 takes a free one", port, DEV_PORT)
    .option("--data <dir>", "where tasks are kept between runs", ".taskberth")
    .option("--config <file>", `the configuration (default: ${DEFAULT_CONFIG_FILE}, if there is one)`)
    .option("--console-port <n>", "the console's port (default: the one after --port, or a free one)", port)
    .action(bind(() => import("../commands/dev.ts"))("dev"));
  examples(dev, ["dev", "dev --port 0 --data /tmp/scratch --json"]);

  const work = program
    .command("work")
    .description("run a worker from a module's exported functions")
    .argument("<module>", "a JavaScript or TypeScript file; each exported function is an activity")
    .requiredOption("-q, --queue <name>", "a queue to serve; repeat it for several, in priority order", repeated)
    .option("--node <name>", "the node that this worker is on")
    .option("--label <name=value>", "a label that tasks can require; repeat it for more", labels)
    .option("--resource <name=units>", "whole units that tasks can need, such as gpu=4; repeat it for more", units)
    .option("-c, --concurrency <n>", "tasks at once (default: 10)", whole(1))
    .option("--warm-keys <n>", "affinity keys that it keeps warm (default: 1)", whole(1, LIMITS.warmKeys))
    .option("--grace <duration>", "how long running tasks get after SIGINT or SIGTERM (default: 25s)", duration)
    .option("--exit-when-idle <duration>", "stop once no task has run for this long", duration)
    .option("--replace-hung-after <duration>", "reuse the slot of a handler that ignores its signal", duration)
    .option("--health-port <n>", "answer health checks over HTTP; 0 takes a free port", port)
    .option("--health-host <address>", "where to listen for them (default: 127.0.0.1)")
    .option("--quiet", "do not print a line for each task")
    .action(bind(() => import("../commands/work.ts"))("work"));
  examples(work, [
    "work ./activities.js --queue render",
    "work ./gpu.ts -q urgent -q bulk --node gpu-1 -c 4",
    "work ./gpu.ts -q render --label vram=24 --resource gpu=4 -c 4 --exit-when-idle 5m",
  ]);

  const configs = bind(() => import("../commands/config.ts"));
  const config = family(program, "config", "check a configuration file, offline", [
    "config check",
    "config check staging.json --json",
  ]);
  config
    .command("check")
    .description("check a file, and show the configuration as it is understood")
    .argument("[file]", "the configuration", DEFAULT_CONFIG_FILE)
    .action(configs("check"));
  config.command("schema").description("print the configuration's JSON Schema").action(configs("schema"));
}
