// Reads the examples of a page of the manual, and carries them out as its reader would.
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { expect, onTestFinished } from "vitest";
import { until } from "../support/local.ts";
import { launch } from "./launch.ts";

export interface Block {
  language: string;
  text: string;
  /** The name in its first line, if that is a comment with one. */
  file?: string;
}

export function blocksOf(page: string): Block[] {
  return [...readFileSync(page, "utf8").matchAll(/^```(\w*)\n(.*?)^```$/gms)].map(([, language, text]) => ({
    language,
    text,
    file: /^(?:\/\/|#) ([\w.-]+\.\w+)\n/.exec(text)?.[1],
  }));
}

/** A folder in which the built package is installed, with the tools that the manual has its reader install. */
export function newProject(): string {
  const folder = mkdtempSync(join(tmpdir(), "taskberth-manual-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(resolve("."), join(folder, "node_modules/taskberth"));
  for (const name of ["tsx", "aws-cdk-lib", "constructs", "@types"]) {
    symlinkSync(resolve("node_modules", name), join(folder, "node_modules", name));
  }
  return folder;
}

/**
 * Commands that install, deploy or start a deployment. The test gives each page a project and a deployment in their place,
 * and `test/deploy` runs them.
 */
const SETTING_UP = /^(npm (install|start|test)|pip install|export TASKBERTH_ENDPOINT=|npx taskberth dev\b|npx cdk )/;

const BIN = resolve(JSON.parse(readFileSync("package.json", "utf8")).bin.taskberth);

/** In a page's output, an ellipsis stands for any text. */
function patternOf(shown: string): RegExp {
  const parts = shown.trimEnd().split("…");
  return new RegExp(`^${parts.map((part) => part.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join(".*")}$`, "s");
}

export class Reader {
  readonly #cwd = newProject();
  readonly #env: object;

  constructor(endpoint: string) {
    this.#env = { TASKBERTH_ENDPOINT: endpoint, PYTHONPATH: resolve("sdk/python/src") };
  }

  save({ file, text }: Block): void {
    writeFileSync(join(this.#cwd, file), text);
  }

  async runProgram(file: string, shown: string): Promise<void> {
    const [program, ...args] = file.endsWith(".py") ? ["python", file] : [process.execPath, "--import", "tsx", file];
    const running = launch(args, this.#env, { program, cwd: this.#cwd });
    expect(await running.exited, running.errors()).toBe(0);
    expect(running.output().trimEnd(), file).toMatch(patternOf(shown));
  }

  /** A command whose output is not `shown` must succeed. */
  async runCommand(line: string, shown?: string): Promise<void> {
    if (SETTING_UP.test(line)) return;
    expect(line).toMatch(/^npx taskberth /);
    const command = line.replace("npx taskberth", `exec "${process.execPath}" "${BIN}"`);
    const running = launch(["-c", command], this.#env, { program: "sh", cwd: this.#cwd });
    if (line.endsWith("# leave it running")) return until(() => running.output().includes(" serves "));
    const status = await running.exited;
    if (shown === undefined) expect(status, `${line}\n${running.errors()}`).toBe(0);
    else expect(running.output().trimEnd(), `${line}\n${running.errors()}`).toMatch(patternOf(shown));
  }
}
