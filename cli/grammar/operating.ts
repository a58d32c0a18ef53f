import { type Command, Option } from "commander";
import { LIMITS } from "../../shared/protocol/limits.ts";
import {
  type Bind,
  duration,
  examples,
  family,
  LIMIT,
  labels,
  moment,
  numeric,
  repeated,
  whole,
  YES,
} from "./building.ts";
import { CONSOLE_PORT, port } from "./developing.ts";

export function declareOperating(program: Command, bind: Bind): void {
  declareLooking(program.commandsGroup("Find out what is wrong:"), bind);
  declareActing(program.commandsGroup("Operate:"), bind);
}

function declareLooking(program: Command, bind: Bind): void {
  const why = program
    .command("why")
    .description("say why work is waiting, and what to do about it")
    .argument("[queue|task]", "a queue's name or a task's id (default: every queue of every namespace)")
    .option("--task", "take the argument as a task's id, even where a queue has that name")
    .action(bind(() => import("../commands/why.ts"))("why"));
  examples(why, ["why", "why render", "why invoice-1042"]);

  const impact = program
    .command("impact")
    .description("say what work would be stranded without some workers")
    .option("--label <name=value>", "take away the workers with this label; repeat it to ask for several", labels)
    .option("--node <name>", "take away the workers of this node; repeatable", repeated)
    .option("--worker <id>", "take away this worker; repeatable", repeated)
    .option("--activity <name>", "take away only this activity, from those workers or all; repeatable", repeated)
    .option("--limit <n>", "read at most this many tasks", whole(1), 20_000)
    .addHelpText("after", "\nIt changes nothing. It exits with 0 only if it saw everything, and nothing is stranded.")
    .action(bind(() => import("../commands/impact.ts"))("impact"));
  examples(impact, ["impact --label build=v1", "impact --node gpu-1 --node gpu-2", "impact --activity resize --json"]);

  const deployment = bind(() => import("../commands/deployment.ts"));
  const status = program.command("status").description("show the deployment and its queues, stuck ones first");
  examples(status.action(deployment("status")), ["status", "status --deployment staging --json"]);

  const events = program
    .command("events")
    .description("list recent cluster events, oldest first")
    .option("--since <time>", "since this ISO time, or this long ago", moment)
    .option("--type <type>", "of this type, such as DispatchParked")
    .option("-q, --queue <name>", "about this queue")
    .option("--limit <n>", "only the latest this many (default: 100, or all with --json)", whole(1))
    .action(deployment("events"));
  examples(events, ["events --since 1h", "events --type DispatchParked --queue render"]);

  const page = program
    .command("console")
    .description("serve the web console on loopback")
    .option("--port <n>", `the port (default: ${CONSOLE_PORT}, or a free one)`, port)
    .action(bind(() => import("../commands/console.ts"))("serve"));
  examples(page, ["console --deployment production"]);

  const doctor = program
    .command("doctor")
    .description("check permissions, and run a task end to end")
    .addOption(
      new Option("--role <roles...>", "check only what these roles need").choices(["producer", "worker", "operator"]),
    )
    .option("--timeout <duration>", "how long each check may take", duration, "30s")
    .action(bind(() => import("../commands/doctor.ts"))("doctor"));
  examples(doctor, ["doctor --deployment production --region eu-west-1", "doctor --role worker"]);
}

function declareActing(program: Command, bind: Bind): void {
  const queues = bind(() => import("../commands/queue.ts"));
  const queue = family(program, "queue|queues", "list, inspect, pause and rate-limit queues", [
    "queue describe render",
    "queue history render --since 12h",
    "queue pause render",
    "queue limit render 0.5 --burst 5",
    "queue limit render --clear",
  ]);
  queue.command("list", { isDefault: true }).description("list queues (the default)").action(queues("list"));
  queue
    .command("describe <name>")
    .alias("show")
    .description("show backlog, rates and workers")
    .action(queues("describe"));
  queue
    .command("history <name>")
    .description("show each minute's backlog, counts and times, for up to 7 days")
    .option("--since <time>", "since this ISO time, or this long ago (default: 1h)", moment)
    .option("--by-activity", "give each activity's counts a line of their own")
    .action(queues("history"));
  queue.command("pause <name>").description("start nothing new; submits are still accepted").action(queues("pause"));
  queue.command("resume <name>").description("undo a pause").action(queues("resume"));
  queue
    .command("limit")
    .alias("rate-limit")
    .description("override the rate limit, until --clear; a deploy leaves it alone")
    .argument("<name>", "the queue")
    .argument("[per-second]", "tasks started a second; fractions and 0 are allowed", numeric)
    .option("--burst <n>", "tasks that may start at once (default: 1)", whole(1))
    .option("--clear", "go back to the configuration's limit")
    .action(queues("limit"));
  queue
    .command("forget <name>")
    .description("take a retired queue out of listings, until it is used again")
    .action(queues("forget"));

  declareGroup(program, bind);

  const fleet = bind(() => import("../commands/workers.ts"));
  const workers = family(program, "workers|worker", "list, cordon and restore workers", [
    "workers --queue render",
    "workers cordon 7hQx2LmP0aZk4RtY9bNc",
  ]);
  workers
    .command("list", { isDefault: true })
    .description("list workers, with their slots, labels and quarantines (the default)")
    .option("-q, --queue <name>", "that serve this queue")
    .action(fleet("list"));
  workers.command("cordon <ids...>").description("give workers nothing new").action(fleet("cordon"));
  workers.command("uncordon <ids...>").description("undo a cordon").action(fleet("uncordon"));
  workers.command("restore <ids...>").description("end workers' quarantines").action(fleet("restore"));

  const messages = bind(() => import("../commands/intake.ts"));
  const intake = family(program, "intake", "list and replay intake messages that were set aside", [
    "intake",
    "intake replay --all",
  ]);
  intake
    .command("list", { isDefault: true })
    .description("list the messages, each with its cause (the default)")
    .option(...LIMIT)
    .action(messages("list"));
  intake.command("describe <id>").alias("show").description("show a message in full").action(messages("describe"));
  for (const [verb, summary, action] of [
    ["replay", "submit messages again", "replay"],
    ["delete", "throw messages away", "remove"],
  ] as const) {
    intake
      .command(`${verb} [ids...]`)
      .description(summary)
      .option("--all", "every message")
      .option(...YES)
      .action(messages(action));
  }

  const deployment = bind(() => import("../commands/deployment.ts"));
  const drain = program.command("drain").description("stop accepting new tasks, in every namespace");
  examples(drain.option(...YES).action(deployment("drain")), ["drain --deployment staging --yes"]);
  examples(program.command("undrain").description("accept new tasks again").action(deployment("undrain")), ["undrain"]);
}

function declareGroup(program: Command, bind: Bind): void {
  const run = bind(() => import("../commands/group.ts"));
  const group = family(program, "group|groups", "list, inspect, pause and limit groups of tasks", [
    "group describe tenant-7",
    "group pause tenant-7",
    "group limit tenant-7 --concurrency 10 --rate 5",
    "group limit tenant-7 --clear",
  ]);
  group
    .command("list", { isDefault: true })
    .description("list the groups that have tasks waiting (the default)")
    .option("--all", "also those that are paused or overridden, and have nothing waiting")
    .option(...LIMIT)
    .action(run("list"));
  group
    .command("describe <key>")
    .alias("show")
    .description("show the limits, and what runs and waits")
    .action(run("describe"));
  group.command("pause <key>").description("start nothing new; submits are still accepted").action(run("pause"));
  group.command("resume <key>").description("undo a pause").action(run("resume"));
  group
    .command("limit <key>")
    .alias("override")
    .description("replace both limits that its tasks were submitted with, until --clear")
    .option("-c, --concurrency <n>", "tasks that may run at once", whole(1, LIMITS.groupConcurrency))
    .option("--rate <per-second>", "tasks started a second; fractions and 0 are allowed", numeric)
    .option("--burst <n>", "tasks that may start at once under that rate (default: 1)", whole(1))
    .option("--clear", "go back to the limits last submitted")
    .action(run("limit"));
}
