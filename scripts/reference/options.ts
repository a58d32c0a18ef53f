// The page of options, from the schema of the configuration. A schedule in that has every option of a job.
import type * as z from "zod";
import { configJsonSchema, DURATION_PATTERN } from "../../cli/config/schema.ts";
import { code, grouped, page, table } from "./markdown.ts";

type Schema = z.core.JSONSchema.JSONSchema;
type Members = Record<string, Schema>;

const membersOf = (schema: Schema | undefined) =>
  ((schema?.items as Schema | undefined) ?? schema)?.properties as Members;

function valuesOf({ type, pattern, minimum, maximum, enum: choices }: Schema): string {
  if (choices) return choices.map((choice) => code(String(choice))).join(" or ");
  if (pattern === DURATION_PATTERN) return "a duration";
  if (minimum !== undefined && maximum !== undefined) return `${grouped(minimum)} to ${grouped(maximum)}`;
  const names: Record<string, string> = {
    string: "text",
    boolean: "true or false",
    array: "a list",
    object: "an object",
  };
  return names[String(type)] ?? "any value";
}

function rowsOf(members: Members, except: readonly string[], prefix = ""): string[][] {
  return Object.entries(members)
    .filter(([name]) => !except.includes(name))
    .flatMap(([name, member]) => {
      const usual =
        member.default === undefined || typeof member.default === "object"
          ? ""
          : ` Default ${code(String(member.default))}.`;
      const row = [code(prefix + name), valuesOf(member), `${member.description}${usual}`];
      const isOpened = member.properties && name !== "defaults";
      return [row, ...(isOpened ? rowsOf(membersOf(member), [], `${prefix}${name}.`) : [])];
    });
}

const section = (title: string, text: string, members: Members, except: readonly string[] = []) => [
  `## ${title}`,
  text,
  table(["option", "takes", "meaning"], rowsOf(members, except)),
];

export function optionsPage(): string {
  const deployment = membersOf(configJsonSchema());
  const queue = membersOf(deployment.queues);
  const schedule = membersOf(deployment.schedules);
  const task = membersOf(queue.defaults);
  const job = Object.fromEntries(Object.entries(schedule).filter(([name]) => ["retention", "cleanup"].includes(name)));
  return page("Options", "the schema of the configuration", [
    'A duration is text with a unit, such as `"500ms"`, `"30s"`, `"15m"`, `"2h"` or `"7d"`. The Node SDK also takes a number of\n' +
      "milliseconds, and Python a `timedelta`. Python spells every option in snake_case.",
    ...section(
      "Task options",
      "A submit, a child, a continuation, a schedule, a sequence and a queue's `defaults` take these. A task's own win over its\n" +
        "queue's. A submit has [some more](tasks.md#submitting).",
      task,
    ),
    ...section("Job options", "A submit, a schedule and a sequence take these too.", job),
    ...section("Deployment", "These are the keys of the [configuration](configuration.md).", deployment, ["$schema"]),
    ...section("Queue", "Each entry of `queues` takes these. [Queues](queues.md) explains them.", queue),
    ...section(
      "Schedule",
      "Each entry of `schedules` takes these beside task and job options, and so does `schedules.put`.",
      schedule,
      Object.keys({ ...task, ...job }),
    ),
  ]);
}
