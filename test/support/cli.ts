import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Readable } from "node:stream";
import { onTestFinished } from "vitest";
import { run } from "../../cli/program.ts";

interface Setting {
  stdin?: string | Buffer;
  /** Whether every stream is a terminal. */
  tty?: boolean;
  env?: Record<string, string>;
}

/**
 * Runs command lines in this process. A string is split at spaces. Every run names `endpoint`, so none can reach AWS;
 * the default is no URL at all, and fails whatever tries to connect.
 */
export function commandLine(endpoint = "offline") {
  function start(line: string | string[], { stdin = "", tty = false, env = {} }: Setting = {}) {
    const printed = { stdout: "", stderr: "" };
    const output = (name: "stdout" | "stderr") => ({
      isTTY: tty,
      columns: 80,
      write: (text) => (printed[name] += text),
    });
    let interrupt = () => {};
    const interruption = new Promise<void>((resolve) => {
      interrupt = resolve;
    });
    const ended = run(["--endpoint", endpoint, ...(Array.isArray(line) ? line : line.split(" "))], {
      stdin: Object.assign(Readable.from([Buffer.from(stdin)]), { isTTY: tty }),
      stdout: output("stdout"),
      stderr: output("stderr"),
      env,
      interrupted: () => interruption,
    }).then((status) => ({
      status,
      ...printed,
      get json() {
        return JSON.parse(printed.stdout);
      },
    }));
    return { printed, interrupt, ended };
  }
  return Object.assign((line: string | string[], setting?: Setting) => start(line, setting).ended, { start });
}

/** A folder that lasts as long as the current test. */
export function scratchFolder(files: Record<string, string | Buffer> = {}): string {
  const folder = mkdtempSync(join(tmpdir(), "taskberth-cli-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return folder;
}

export const scratchFile = (name: string, content: string | Buffer) => join(scratchFolder({ [name]: content }), name);

/** A finding with its sentences as one text, and its remedies as their commands. */
export const told = ({ headline, facts, remedies, ...rest }) => ({
  ...rest,
  text: [headline, ...facts].join(" "),
  commands: remedies.map(({ command }) => command),
});

/** The arguments that a shell would give to a pasted command that begins with `npx taskberth`. */
export function wordsOf(command: string): string[] {
  const printing = command.replace(/^npx taskberth /, "printf '%s\\0' ");
  return execFileSync("sh", ["-c", printing], { encoding: "utf8" }).split("\0").slice(0, -1);
}
