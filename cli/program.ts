import { createRequire } from "node:module";
import { Command, CommanderError } from "commander";
import { type Bind, examples } from "./grammar/building.ts";
import { declareDeveloping } from "./grammar/developing.ts";
import { Invocation } from "./grammar/invocation.ts";
import { declareOperating } from "./grammar/operating.ts";
import { declareRecurring } from "./grammar/recurring.ts";
import { declareTasks } from "./grammar/tasks.ts";
import { badUsage, EXIT, reportFailure } from "./output/failure.ts";
import { type Io, Terminal } from "./output/terminal.ts";

const EXIT_HELP = "\nExit status: 0 done, 1 failed, 2 bad usage or input, 3 gave up waiting.";

/** The first page of help lists bare names, so that it fits 80 columns. */
function subcommandTerm(command: Command): string {
  return command.parent?.parent
    ? `${command.name()} ${command.usage().replace("[options]", "").trim()}`
    : command.name();
}

export function createProgram(io: Io): Command {
  const { version } = createRequire(import.meta.url)("taskberth/package.json");
  const program = new Command("taskberth")
    .description("Hands tasks to a fleet of workers, and says why when it cannot.")
    .option("--json", "print one JSON value")
    .option("--namespace <name>", "the namespace (default: default)")
    .option("--deployment <name>", "a deployment on AWS (default: $TASKBERTH_DEPLOYMENT, or taskberth)")
    .option("--region <name>", "its region (default: the usual AWS settings)")
    .option("--endpoint <url>", "a local runtime instead (default: $TASKBERTH_ENDPOINT)")
    .version(version, "-V, --version", "print the version")
    .helpOption("-h, --help", "show help, with examples")
    .helpCommand(false)
    .exitOverride()
    .configureHelp({ showGlobalOptions: true, subcommandTerm })
    .configureOutput({
      writeOut: (text) => io.stdout.write(text),
      writeErr: (text) => io.stderr.write(text),
      outputError() {},
    });

  const bind: Bind =
    (load) =>
    (name) =>
    async (...args) => {
      const invocation = new Invocation(io, program.opts());
      try {
        const command = (await load())[name] as (invocation: Invocation, ...args: unknown[]) => Promise<void>;
        await command(invocation, ...args);
      } finally {
        await invocation.close();
      }
    };

  for (const declare of [declareDeveloping, declareTasks, declareOperating, declareRecurring]) declare(program, bind);
  program.helpCommand("help [command]", "show a command's help");
  examples(program, [
    "dev",
    "work ./activities.js --queue render",
    `submit render resize '{"width":640}' --wait`,
    "why render",
  ]);
  return program.addHelpText("after", EXIT_HELP);
}

/** Runs one command line, and gives its exit status. It never throws. */
export async function run(argv: string[], io: Io): Promise<number> {
  const program = createProgram(io);
  let reached = "taskberth";
  for (const parent of [program, ...program.commands]) {
    parent.hook("preSubcommand", (_, command) => {
      reached = parent === program ? `taskberth ${command.name()}` : `${reached} ${command.name()}`;
    });
  }
  try {
    await program.parseAsync(argv, { from: "user" });
    return EXIT.done;
  } catch (error) {
    const terminal = new Terminal(io, argv.includes("--json"));
    if (!(error instanceof CommanderError)) return reportFailure(error, terminal);
    if (error.exitCode === 0) return EXIT.done;
    const cause = error.code === "commander.help" ? "a command is missing" : error.message.replace(/^error: /, "");
    const message = cause.replace(/\n\((Did you mean .*)\)$/, ". $1").replace(/([^.?])$/, "$1.");
    return reportFailure(badUsage(`${message} See "npx ${reached} --help".`), terminal);
  }
}
