import { type Command, Option } from "commander";
import {
  type Bind,
  duration,
  examples,
  family,
  LIMIT,
  moment,
  OUTPUT,
  pairs,
  repeated,
  units,
  whole,
  withPayload,
  withTaskOptions,
  YES,
} from "./building.ts";

function withFilter(command: Command): Command {
  return command
    .optionsGroup("Filters:")
    .option("-q, --queue <name>", "on this queue")
    .option("--state <state>", "delayed, parked, running, suspended, completed, failed or cancelled")
    .option("--activity <name>", "of this activity")
    .option("--node <name>", "pinned to this node")
    .option("--require <condition>", "that require just these labels, as submit spells them", repeated)
    .option("--requiring <condition>", "that require this label, such as build=v1, whatever else they do", repeated)
    .option("--need <name=units>", "that need just these resources", units)
    .addOption(
      new Option("--without-requirements", "that require and need nothing").conflicts(["require", "requiring", "need"]),
    )
    .option("--root <id>", "of the job that began as this task")
    .option("--parent <id>", "made by this task, with fork or continueWith")
    .option("--fairness-key <key>", "with this fairness key")
    .option("--group <key>", "in this group")
    .option("--tag <name=value>", "with this tag; repeat it to ask for several", pairs)
    .option("--error-code <code>", "with this error, such as TIMED_OUT")
    .option("--since <time>", "submitted since this ISO time, or this long ago", moment)
    .option("--until <time>", "submitted up to this ISO time, or this long ago", moment)
    .optionsGroup("Options:");
}

export function declareTasks(program: Command, bind: Bind): void {
  program.commandsGroup("Run tasks:");

  const submit = program
    .command("submit")
    .description("submit a task, or one for each input in a file")
    .argument("<queue>", "the queue to put it on")
    .argument("<activity>", "the name of the handler that runs it")
    .argument("[json]", "the input")
    .option("-f, --file <file>", "JSON Lines or a JSON array of inputs; - reads standard input")
    .addOption(new Option("--id <id>", "the task's id; a repeat submits nothing new").conflicts("file"))
    .option("--id-prefix <text>", "number a file's ids from 1 after this, so that it is safe to submit again")
    .option("--as-tasks", 'each value of the file is a whole task, such as {"input":1,"unique":{"key":"a"}}')
    .option("--header <name=value>", "text for the handler, beside the input; repeat it for more", pairs)
    .option("--delay <duration>", "start after this long", duration)
    .addOption(new Option("--run-at <time>", "start at this ISO time").conflicts("delay"))
    .addOption(
      new Option("--unique <key>", "while a task with this key is unfinished, give that one").conflicts("debounce"),
    )
    .addOption(
      new Option("--debounce <key>", "merge the submits of this key into one task, with the last input").conflicts([
        "delay",
        "runAt",
      ]),
    )
    .option("--debounce-window <duration>", "run it this long after the last submit", duration)
    .option("--debounce-max-wait <duration>", "but no later than this after the first", duration)
    .option("-w, --wait", "wait, and print the result")
    .addOption(
      new Option("--wait-timeout <duration>", "give up waiting after this long, leaving the task alone")
        .argParser(duration)
        .implies({ wait: true }),
    )
    .addOption(
      new Option(OUTPUT[0], "wait, and save the result as this file").implies({ wait: true }).conflicts("file"),
    )
    .action(bind(() => import("../commands/submit.ts"))("submit"));
  examples(withTaskOptions(withPayload(submit, "input")), [
    `submit render resize '{"width":640}' --wait`,
    "submit render resize --file images.jsonl --id-prefix batch7- --priority 5",
    "submit render thumbnail --bytes-file photo.jpg --output small.jpg",
    "submit render export --group tenant-7 --group-concurrency 2 --unique export-7",
    "submit render train --require gpu=a10g,l4 --require 'vram>=24' --need gpu=2",
    "submit search reindex --debounce doc-12 --debounce-window 10s",
  ]);

  const reading = bind(() => import("../commands/tasks.ts"));
  const changing = bind(() => import("../commands/task-changes.ts"));
  const tasks = family(program, "tasks|task", "list, inspect, retry, move, cancel, resume and delete tasks", [
    "tasks --queue render --state failed --since 2h",
    "tasks --tag order=A-17 --order oldest",
    "tasks describe invoice-1042",
    "tasks tree video-7",
    "tasks stream answer-12",
    "tasks retry --queue render --error-code TIMED_OUT",
    "tasks move --requiring build=v1 --to-require build=v2",
    "tasks delete --tag customer=c-42",
    `tasks resume invoice-1042 '{"approved":true}' --key finance`,
  ]);
  withFilter(tasks.command("list", { isDefault: true }).description("list tasks (the default)"))
    .addOption(new Option("--order <order>", "by the time of submission").choices(["newest", "oldest"]))
    .option(...LIMIT)
    .action(reading("list"));
  tasks
    .command("describe <id>")
    .alias("show")
    .description("show a task with its attempts")
    .option("--follow", "show the task that it has reached, through every continueWith and join")
    .option("--whole", "also fetch an input or a result over 256 KiB; --json prints all of it")
    .action(reading("describe"));
  tasks
    .command("input <id>")
    .description("print a task's input")
    .option(...OUTPUT)
    .action(reading("input"));
  const drawing = (verb: string, summary: string) =>
    tasks
      .command(`${verb} <id>`)
      .description(summary)
      .option("--all", "give every task a line, however many there are")
      .option("--limit <n>", "read at most this many tasks (default: 20000)", whole(1));
  drawing("tree", "draw the job that a task belongs to, with its continuations, children and cleanup").action(
    bind(() => import("../commands/tree.ts"))("tree"),
  );
  drawing("timeline", "draw where the time of a task's job went, task by task").action(
    bind(() => import("../commands/timeline.ts"))("timeline"),
  );
  tasks
    .command("result <id>")
    .description("wait for a task, and print its result")
    .option("--timeout <duration>", "give up waiting after this long, leaving the task alone", duration)
    .option(...OUTPUT)
    .action(reading("result"));
  tasks
    .command("stream <id>")
    .description("print what a task's handlers emit, until its job ends")
    .option("--after <cursor>", "begin after this chunk; --json prints each with its cursor, one a line")
    .option("--timeout <duration>", "give up after this long, leaving the task alone", duration)
    .action(bind(() => import("../commands/stream.ts"))("stream"));
  const selecting = (verb: string, summary: string) =>
    withFilter(tasks.command(`${verb} [ids...]`).description(summary))
      .option("--all", "every task of the namespace, where no filter is given")
      .option(...YES);
  withPayload(selecting("retry", "run failed tasks again, by id or by filter"), "new input")
    .option("--input <json>", "run one task with this input in place of its own")
    .option("--fresh", "forget the stored progress")
    .action(changing("retry"));
  selecting("run-now", "end the wait of delayed tasks, by id or by filter").action(changing("runNow"));
  selecting("move", "change where waiting tasks run, by id or by filter")
    .optionsGroup("Changes:")
    .option("--to-queue <name>", "put them on this queue")
    .option("--to-node <name>", "pin them to this node")
    .option("--to-require <condition>", "require this of a label, and keep their other labels; repeatable", repeated)
    .option("--to-need <name=units>", "need these units, and keep their other resources; repeatable", units)
    .option("--to-priority <n>", "1 (first) to 5", whole(1, 5))
    .option("--clear <what>", "node, priority, requires, needs, or one such as requires.build; repeatable", repeated)
    .action(bind(() => import("../commands/move.ts"))("move"));
  selecting("cancel", "cancel tasks, by id or by filter").action(changing("cancel"));
  withFilter(tasks.command("delete [ids...]").description("erase whole jobs with their data, by id or by filter"))
    .option(...YES)
    .action(bind(() => import("../commands/delete.ts"))("remove"));
  withPayload(tasks.command("resume <id> [json]"), "value")
    .description("resume a suspended task, with a value")
    .option("--key <key>", "the key that the task suspended on")
    .option("--suspension <id>", "answer only this suspend, as tasks describe names it")
    .action(changing("resume"));
}
