// Runs every example of the README and the guide against the built package. With MANUAL_LANGUAGE=python, it runs the Python
// twin of each program that has one.
import { readdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { startLocal } from "../../infra/local/index.ts";
import { launch } from "./launch.ts";
import { type Block, blocksOf, newProject, Reader } from "./manual.ts";

const inPython = process.env.MANUAL_LANGUAGE === "python";
const isPython = ({ language }: Block) => language === "python";
const PAGES = ["README.md", ...readdirSync("docs/guide").map((name) => `docs/guide/${name}`)];
const withExamples = PAGES.filter((page) => blocksOf(page).some((block) => !inPython || isPython(block)));

/** A `text` block is what the programs since the last one print. A `js` block is a module for the commands that follow. */
async function follow(reader: Reader, blocks: Block[]): Promise<void> {
  const programs: Block[] = [];
  for (const block of blocks) {
    const { language, text } = block;
    if (language === "sh") {
      for (const line of text.trimEnd().split("\n")) await reader.runCommand(line);
    } else if (language === "console") {
      for (const [, line, shown] of text.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm))
        await reader.runCommand(line, shown);
    } else if (language === "text") {
      const twins = programs.splice(0);
      await reader.runProgram(((inPython && twins.find(isPython)) || twins[0]).file, text);
    } else {
      expect(block.file, `The example must begin with its file's name:\n${text}`).toBeDefined();
      reader.save(block);
      if (language !== "js") programs.push(block);
    }
  }
  expect(programs, "Every program is followed by what it prints.").toEqual([]);
}

it.each(withExamples)("the examples of %s do what it says", async (page) => {
  const local = await startLocal();
  onTestFinished(() => local.stop());
  await follow(new Reader(local.endpoint), blocksOf(page));
});

it.skipIf(inPython)("the TypeScript examples compile strictly", async () => {
  const cwd = newProject();
  const files = PAGES.flatMap((page, number) =>
    blocksOf(page)
      .filter(({ language }) => language === "ts")
      .map(({ file, text }) => {
        writeFileSync(join(cwd, `${number}-${file}`), text);
        return `${number}-${file}`;
      }),
  );
  const options = [
    "--noEmit",
    "--strict",
    "--skipLibCheck",
    "--module",
    "nodenext",
    "--target",
    "es2023",
    "--types",
    "node",
  ];
  const compiler = launch([...options, ...files], {}, { program: resolve("node_modules/.bin/tsc"), cwd });
  expect(await compiler.exited, compiler.output()).toBe(0);
});
