// The page of commands, from the grammar of the command line.
import type { Command, Option } from "commander";
import { createProgram } from "../../cli/program.ts";
import { code, page, table } from "./markdown.ts";

const sentence = (text: string) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
const asText = (text: string) => text.replace(/[<*]/g, "\\$&");

function meaningOf({ description, defaultValue, defaultValueDescription }: Option): string {
  const usual =
    defaultValueDescription ?? (["string", "number"].includes(typeof defaultValue) ? defaultValue : undefined);
  return asText(usual === undefined ? description : `${description} (default: ${usual})`);
}

const optionTable = (options: readonly Option[]) =>
  table(
    ["option", "meaning"],
    options.map((option) => [code(option.flags), meaningOf(option)]),
  );

const leavesOf = (command: Command): Command[] =>
  command.commands.length > 0 ? command.commands.flatMap(leavesOf) : [command];
const pathOf = (command: Command): string =>
  command.parent?.parent ? `${pathOf(command.parent)} ${command.name()}` : command.name();

/** Options that stand under a heading of their own in the help are shared by several commands, and are listed once. */
const headingOf = ({ helpGroupHeading = "Options:" }: Option) =>
  helpGroupHeading === "Options:" ? undefined : helpGroupHeading.replace(/:$/, "");

export function commandsPage(): string {
  const program = createProgram({ ...process, interrupted: async () => {} });
  const shared = new Map<string, Option[]>();
  const sections = leavesOf(program).flatMap((command) => {
    const visible = command.options.filter(({ hidden }) => !hidden);
    const headings = [...new Set(visible.flatMap((option) => headingOf(option) ?? []))];
    for (const heading of headings) {
      if (!shared.has(heading))
        shared.set(
          heading,
          visible.filter((option) => headingOf(option) === heading),
        );
    }
    const isShared = (option: Option) =>
      shared.get(headingOf(option) ?? "")?.some(({ flags }) => flags === option.flags);
    const own = visible.filter((option) => !isShared(option));
    const links = headings.map(
      (heading) =>
        `[${heading.toLowerCase()}](#${heading
          .toLowerCase()
          .replace(/[^\w ]/g, "")
          .replaceAll(" ", "-")})`,
    );
    const usage = `${pathOf(command)} ${command.usage().replace("[options]", "").trim()}`.trim();
    return [
      `### ${code(usage)}`,
      asText(sentence(command.description())) + (links.length > 0 ? ` See also ${links.join(" and ")}.` : ""),
      ...(own.length > 0 ? [optionTable(own)] : []),
    ];
  });
  return page("Commands", "cli/grammar", [
    "Run each as `npx taskberth COMMAND`, and add `--help` for examples. [The command line](cli.md) explains their output and their rules.",
    "## Options of every command",
    optionTable(program.options),
    "## The commands",
    ...sections,
    ...[...shared].flatMap(([heading, options]) => [`## ${heading}`, optionTable(options)]),
  ]);
}
