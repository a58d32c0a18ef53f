import { spawn } from "node:child_process";
import { once } from "node:events";
import { onTestFinished } from "vitest";
import { offline } from "../deploy/programs.ts";
import { until } from "../support/local.ts";

/** In a process group of its own, which `signalGroup` signals as a terminal or a supervisor does. */
export function launch(args: string[], env: object, { program = process.execPath, cwd = "." } = {}) {
  const child = spawn(program, args, { cwd, env: { ...offline(), ...env }, detached: true });
  let running = true;
  const exited = once(child, "close").then(([status]) => {
    running = false;
    return status;
  });
  const printed = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].on("data", (text) => {
      printed[name] += text;
    });
  }
  const signalGroup = (signal: string) => process.kill(-child.pid, signal);
  onTestFinished(() => void (running && signalGroup("SIGKILL")));
  const prints = (line: string) => until(() => printed.stdout.includes(line));
  return { child, exited, signalGroup, prints, output: () => printed.stdout, errors: () => printed.stderr };
}
