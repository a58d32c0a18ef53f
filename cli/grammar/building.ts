import { type Command, InvalidArgumentError } from "commander";
import { formatDuration, parseDuration } from "../../shared/protocol/duration.ts";
import { LIMITS } from "../../shared/protocol/limits.ts";
import { nearest } from "../../shared/protocol/text.ts";

/** Makes actions of a module's functions. The module loads only when one of them runs, which keeps help quick. */
export type Bind = <Module>(
  load: () => Promise<Module>,
) => (name: keyof Module) => (...args: unknown[]) => Promise<void>;

/** With `afterAll`, they show in the help of its subcommands too. */
export function examples(command: Command, lines: string[], where: "after" | "afterAll" = "after"): Command {
  return command.addHelpText(where, `\nExamples:\n${lines.map((line) => `  npx taskberth ${line}`).join("\n")}`);
}

/** A command that only holds others, and answers to any of `spellings`, such as "queue|queues". */
export function family(program: Command, spellings: string, summary: string, usage: string[]): Command {
  const [name = "", ...aliases] = spellings.split("|");
  const parent = examples(
    program.command(name).aliases(aliases).description(summary).helpCommand(false),
    usage,
    "afterAll",
  );
  // Without this, a misspelt verb would be taken for an argument of the default command.
  return parent.hook("preSubcommand", (_, chosen) => {
    const [verb] = parent.args;
    if (verb === undefined || verb.startsWith("-") || [chosen.name(), ...chosen.aliases()].includes(verb)) return;
    const closest = nearest(
      verb,
      parent.commands.map((command) => command.name()),
    );
    parent.error(`unknown command '${verb}'. Did you mean ${closest}?`);
  });
}

export function numeric(text: string): number {
  if (!/^-?(\d+(\.\d+)?|\.\d+)$/.test(text)) throw new InvalidArgumentError("It must be a number, such as 10 or 0.5.");
  return Number(text);
}

export function whole(min: number, max = Number.MAX_SAFE_INTEGER): (text: string) => number {
  const range = max === Number.MAX_SAFE_INTEGER ? `of ${min} or more` : `from ${min} to ${max}`;
  return (text) => {
    const value = Number(text);
    if (/^-?\d+$/.test(text) && value >= min && value <= max) return value;
    throw new InvalidArgumentError(`It must be a whole number ${range}.`);
  };
}

export function duration(text: string): string {
  const ms = parseDuration(text);
  if (ms !== undefined && ms <= LIMITS.longestWaitMs) return text;
  const longest = formatDuration(LIMITS.longestWaitMs);
  throw new InvalidArgumentError(`It must be a duration with a unit, such as 30s, 15m or 2h, up to ${longest}.`);
}

/** An ISO 8601 time, which the SDK checks, or a duration before now. */
export function moment(text: string): string {
  const ago = parseDuration(text);
  if (ago !== undefined && ago < Date.now()) return new Date(Date.now() - ago).toISOString();
  if (/^\d{4}-/.test(text)) return text;
  throw new InvalidArgumentError("It must be a time such as 2027-01-31T09:00:00Z, or a duration ago such as 2h.");
}

export const repeated = (value: string, earlier: string[] = []) => [...earlier, value];

/** Collects a flag that is given once for each `name=value`. */
function named<Value>(example: string, read: (value: string) => Value) {
  return (text: string, earlier: Record<string, Value> = {}): Record<string, Value> => {
    const cut = text.indexOf("=");
    if (cut < 1) throw new InvalidArgumentError(`It must be a name and a value, such as ${example}.`);
    const name = text.slice(0, cut);
    if (Object.hasOwn(earlier, name)) throw new InvalidArgumentError("That name was already given.");
    return { ...earlier, [name]: read(text.slice(cut + 1)) };
  };
}

export const pairs = named("order=A-17", String);
export const labels = named("gpu=a10g", String);
export const units = named("gpu=2", whole(1, LIMITS.resourceUnits));

export function withTaskOptions(command: Command): Command {
  return command
    .optionsGroup("Task options:")
    .option("--node <name>", "run only on workers of this node")
    .option("--require <condition>", "a label of the worker: gpu=a10g, gpu=a10g,l4 or 'vram>=24'; repeatable", repeated)
    .option("--need <name=units>", "units of a worker's resource, such as gpu=2; repeatable", units)
    .option("--affinity <key>", "prefer a worker that has lately run this key")
    .option("--affinity-wait <duration>", "wait this long for such a worker if it is busy (default: 0s)", duration)
    .option("--priority <n>", "1 (first) to 5 (default: 3)", whole(1, 5))
    .option("--fairness-key <key>", "share the workers between keys")
    .option("--fairness-weight <n>", "the key's share (default: 1)", numeric)
    .option("--timeout <duration>", "the longest that one attempt may take (default: 1h)", duration)
    .option("--progress-timeout <duration>", "the longest silence between progress reports", duration)
    .option("--schedule-to-start-timeout <duration>", "the longest stay in the backlog", duration)
    .option("--max-attempts <n>", "attempts before the task fails (default: 3)", whole(1))
    .option(
      "--retry-for <duration>",
      "keep trying for this long; without --max-attempts, any number of times",
      duration,
    )
    .option("--max-worker-losses <n>", "workers that may die under the task (default: 10)", whole(1))
    .option("--retention <duration>", "keep the job this long after it ends; an hour or more", duration)
    .option("--tag <name=value>", "a tag to find the task by; repeat it for up to 8", pairs)
    .option("--cleanup <activity>", "a task to run once if the job fails for good or is cancelled")
    .option("--cleanup-input <json>", "its input")
    .option("--cleanup-queue <name>", "its queue (default: the job's)")
    .option("--group <key>", "share the limits below with all tasks of this key, on any queue")
    .option("--group-concurrency <n>", "the group's tasks that may run at once", whole(1, LIMITS.groupConcurrency))
    .option("--group-rate <per-second>", "the group's tasks started a second", numeric)
    .option("--group-burst <n>", "those that may start at once under that rate (default: 1)", whole(1))
    .option("--group-ordered", "run the group's tasks one at a time, in the order submitted")
    .optionsGroup("Options:");
}

/** The ways to give a payload other than as an argument. `noun` is what the command calls it. */
export function withPayload(command: Command, noun: string): Command {
  return command
    .option("--json-file <file>", `read the ${noun} from a file of one JSON value; - reads standard input`)
    .option("--bytes-file <file>", `the ${noun} is the raw bytes of this file; - reads standard input`)
    .option("--decode-bytes", 'take each {"$bytes":"BASE64"} in the JSON for bytes');
}

export const OUTPUT = [
  "-o, --output <file>",
  "save it: as raw bytes if it is only bytes, and otherwise as JSON",
] as const;
export const YES = ["-y, --yes", "do not ask first"] as const;
export const LIMIT = ["--limit <n>", "stop after this many (default: 100, or all with --json)", whole(1)] as const;
