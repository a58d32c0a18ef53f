import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";

export interface Program<Ready = unknown> {
  child: ChildProcess;
  /** Its first message. Rejects if it exits before sending one. */
  ready: Promise<Ready>;
  /** Sends a question that the program `answers`, and gives the answer. */
  ask(question: string): Promise<unknown>;
  kill(signal?: NodeJS.Signals): Promise<void>;
}

export async function kill(child: ChildProcess, signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
  if (child.kill(signal)) await once(child, "exit");
}

/** Runs a TypeScript file as a process of its own. The file calls `launched` for its settings. */
export function launch<Ready>(file: URL, settings: object): Program<Ready> {
  const child = fork(file, [JSON.stringify(settings)], {
    execArgv: [
      "--import",
      "tsx",
      "--expose-gc",
      ...(process.env.PROFILE ? ["--cpu-prof", "--cpu-prof-dir", process.env.PROFILE] : []),
    ],
    env: {
      ...process.env,
      AWS_EC2_METADATA_DISABLED: "true",
      AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true",
    },
  });
  const message = <Value>(key: string) =>
    new Promise<Value>((resolve, reject) => {
      const exited = () => reject(new Error(`${file} exited before it sent "${key}".`));
      const hear = (heard: Record<string, Value>) => {
        if (!(key in heard)) return;
        child.off("message", hear).off("exit", exited);
        resolve(heard[key]);
      };
      child.on("message", hear).once("exit", exited);
    });
  const ready = message<Ready>("ready");
  ready.catch(() => {});
  const ask = (question: string) => {
    child.send(question);
    return message(question);
  };
  return { child, ready, ask, kill: (signal) => kill(child, signal) };
}

/** The most that this process has had resident. On Linux, `maxRSS` would begin at the size of its parent. */
function peakMemory(): number {
  const status = "/proc/self/status";
  const kib = existsSync(status)
    ? /VmHWM:\s*(\d+)/.exec(readFileSync(status, "utf8"))[1]
    : process.resourceUsage().maxRSS;
  return 1024 * Number(kib);
}

/** The settings of a launched program. From now on it ends with its parent, and answers "memory" and `answers`. */
export function launched<Settings>(answers: Record<string, () => unknown> = {}): Settings {
  const memory = () => {
    globalThis.gc?.();
    return { ...process.memoryUsage(), peak: peakMemory() };
  };
  process.on("disconnect", () => process.exit()).on("SIGTERM", () => process.exit());
  process.on("message", async (question: string) =>
    process.send?.({ [question]: await { memory, ...answers }[question]() }),
  );
  return JSON.parse(process.argv[2]);
}
