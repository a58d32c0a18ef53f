import type { CommandWriter } from "../explain/finding.ts";

const MODULE = "greet.mjs";
const PLACE = { queue: "hello", activity: "greet" };

/** The commands that empty pages offer. They all use one small activity, so that they work together as they are. */
export function examples(command: CommandWriter) {
  const { queue, activity } = PLACE;
  return {
    ...PLACE,
    write: `echo 'export const ${activity} = (name) => "Hello, " + (name ?? "world");' > ${MODULE}`,
    work: command("work", [MODULE], { queue }),
    submit: command("submit", [queue, activity, '"Ada"'], { wait: true }),
    schedule: command("schedule put", ["morning", "0 7 * * *"], PLACE),
    sequence: command("sequence create", ["greetings"], PLACE),
  };
}
