import type { Command } from "commander";
import { type Bind, duration, family, whole, withPayload, withTaskOptions, YES } from "./building.ts";

const ZONE = ["--tz <zone>", "an IANA time zone, such as Europe/Riga (default: UTC)"] as const;
const CRON = ["<cron>", "five fields of Unix cron, in quotes"] as const;

export function declareRecurring(program: Command, bind: Bind): void {
  program.commandsGroup("Schedules and sequences:");
  declareSchedule(program, bind);
  declareSequence(program, bind);
}

function declareSchedule(program: Command, bind: Bind): void {
  const run = bind(() => import("../commands/schedule.ts"));
  const schedule = family(program, "schedule|schedules", "preview and manage cron schedules", [
    "schedule preview '30 2 * * *' --tz Europe/Riga",
    "schedule put nightly '30 2 * * *' --queue render --activity report",
    "schedule trigger nightly",
  ]);
  schedule.command("list", { isDefault: true }).description("list schedules (the default)").action(run("list"));
  schedule
    .command("describe <name>")
    .alias("show")
    .description("show the next times, and recent runs and skips")
    .action(run("describe"));
  schedule
    .command("preview")
    .description("print an expression's next times, offline")
    .argument(...CRON)
    .option(...ZONE)
    .option("--after <time>", "an ISO time (default: now)")
    .option("--count <n>", "how many", whole(1), 5)
    .action(run("preview"));
  withTaskOptions(withPayload(schedule.command("put"), "input"))
    .description("create a schedule, or replace its definition")
    .argument("<name>", "the schedule")
    .argument(...CRON)
    .requiredOption("-q, --queue <name>", "the queue of its tasks")
    .requiredOption("--activity <name>", "their activity")
    .option("--input <json>", "their input")
    .option(...ZONE)
    .option("--overlap <policy>", "allow or skip a run while the last is unfinished (default: allow)")
    .option("--catch-up <duration>", "replay missed occurrences that are no older than this", duration)
    .action(run("put"));
  schedule.command("pause <name>").description("stop it firing").action(run("pause"));
  schedule.command("resume <name>").description("undo a pause").action(run("resume"));
  schedule.command("trigger <name>").description("start a run now").action(run("trigger"));
  schedule
    .command("delete <name>")
    .description("delete it, with its history")
    .option(...YES)
    .action(run("remove"));
}

function declareSequence(program: Command, bind: Bind): void {
  const run = bind(() => import("../commands/sequence.ts"));
  const sequence = family(program, "sequence|sequences", "manage ordered sequences", [
    "sequence create ledger --queue books --activity post --concurrency 4",
    "sequence append ledger --file entries.jsonl --expected-head 0",
    "sequence retry ledger 17",
  ]);
  sequence.command("list", { isDefault: true }).description("list sequences (the default)").action(run("list"));
  sequence
    .command("describe <name>")
    .alias("show")
    .description("show the head, the checkpoint and what blocks it")
    .action(run("describe"));
  withTaskOptions(sequence.command("create <name>"))
    .description("create a sequence, or change its settings and keep its checkpoint")
    .requiredOption("-q, --queue <name>", "the queue of its items")
    .requiredOption("--activity <name>", "their activity")
    .option("-c, --concurrency <n>", "items unfinished at once (default: 1)", whole(1))
    .option("--max-ahead <n>", "how far beyond the checkpoint items may start (default: 1000)", whole(1))
    .option("--start-after <index>", "one less than the first index (default: 0)", whole(-1))
    .action(run("create"));
  withPayload(sequence.command("append <name> [json]"), "input")
    .description("append one input, or a file of them")
    .option("-f, --file <file>", "JSON Lines or a JSON array of inputs; - reads standard input")
    .option("--expected-head <index>", "the head before this append, which makes a repeat safe", whole(-1))
    .action(run("append"));
  sequence
    .command("advance")
    .description("raise the head, where the items live elsewhere")
    .argument("<name>", "the sequence")
    .argument("<head>", "the highest index there is", whole(-1))
    .action(run("advance"));
  sequence
    .command("stop <name>")
    .description("start nothing new")
    .option("-w, --wait", "wait for running items to finish")
    .option("--wait-timeout <duration>", "wait, but give up after this long", duration)
    .action(run("stop"));
  sequence.command("start <name>").description("undo a stop").action(run("start"));
  for (const [verb, summary] of [
    ["retry", "run a blocked item again"],
    ["skip", "let the checkpoint pass a blocked item"],
  ] as const) {
    sequence
      .command(verb)
      .description(summary)
      .argument("<name>", "the sequence")
      .argument("<index>", "the item", whole(0))
      .action(run(verb));
  }
  sequence
    .command("delete <name>")
    .description("delete it, with its checkpoint")
    .option(...YES)
    .action(run("remove"));
}
