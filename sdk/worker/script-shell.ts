import { readFileSync } from "node:fs";

/** An `&` that puts a command in the background, as against `&&` and `2>&1`. */
const BACKGROUND = /(?<![&>])&(?![&>])/;

/**
 * The id of the shell that runs an npm script or npx's command, if it is an ancestor that is waiting for this process.
 * A process that was put in the background, or in a group of its own, is meant to outlive that shell.
 */
export function findScriptShell(): number | undefined {
  const script = process.env.npm_lifecycle_script?.trim();
  if (process.platform !== "linux" || !script || BACKGROUND.test(script)) return undefined;
  const own = readProcess(process.pid);
  let ancestor = own && readProcess(own.parent);
  while (ancestor && ancestor.group === own?.group) {
    const [, flag, command] = ancestor.commandLine;
    if (flag === "-c" && command?.startsWith(script)) return ancestor.pid;
    ancestor = readProcess(ancestor.parent);
  }
  return undefined;
}

/** Undefined where there is no such process, or it is hidden from this one. */
function readProcess(pid: number) {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    // The fields follow the program's name, which is in parentheses and may hold any character.
    const [_state, parent, group] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    const commandLine = readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0");
    return { pid, parent: Number(parent), group: Number(group), commandLine };
  } catch {
    return undefined;
  }
}
