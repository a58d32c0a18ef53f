import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { commandLine, scratchFolder, wordsOf } from "../support/cli.ts";
import { deployLocally } from "../support/local.ts";
import { launch } from "./launch.ts";

const page = readFileSync(new URL("../../docs/builds.md", import.meta.url), "utf8");
const blocksOf = (language: string) =>
  [...page.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)\n\`\`\``, "gms"))].map(([, block]) => block.split("\n"));

it("replaces a build with the commands of the manual, which print what it says", async () => {
  const { endpoint } = await deployLocally();
  const taskberth = commandLine(endpoint);
  const folder = scratchFolder();
  const workers = [];
  let printed = "";

  async function type(line: string) {
    const [command, comment = ""] = line.split(/ +# /);
    if (!command.startsWith("npx")) return void execFileSync("sh", ["-c", command], { cwd: folder });
    const words = wordsOf(command.replace(/ &$/, ""));
    if (command.endsWith("&")) {
      const args = words.map((word) => (word.endsWith(".mjs") ? join(folder, word) : word));
      const worker = launch(["--import", "tsx", "cli/main.ts", ...args], { TASKBERTH_ENDPOINT: endpoint });
      workers.push(worker);
      return void (await worker.prints("serves"));
    }
    const { status, stdout, stderr } = await taskberth(words);
    const fails = comment === "exits with 1";
    expect(status, `${line}\n${stdout}${stderr}`).toBe(fails ? 1 : 0);
    if (!fails) expect(stdout).toContain(comment);
    printed += stdout;
  }

  async function stop(worker) {
    worker.signalGroup("SIGTERM");
    expect(await worker.exited).toBe(0);
  }

  const blocks = blocksOf("sh");
  for (const line of blocks.slice(0, -1).flat()) await type(line);
  await stop(workers[0]);
  for (const line of blocks.at(-1)) await type(line);
  await stop(workers[1]);

  expect(printed).toContain("intro by v2");
  for (const line of blocksOf("text").flat()) if (line !== "…") expect(printed).toContain(line);
});
