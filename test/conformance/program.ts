import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { kill } from "../support/processes.ts";

/** The process under test, and the folder through which its handlers are watched and released. */
export class Program {
  /** All that it has printed. */
  output = "";
  /** Its exit code, or the signal that ended it. */
  exit?: number | string;
  signalled = false;
  readonly #folder = mkdtempSync(join(tmpdir(), "taskberth-conformance-"));
  readonly #child: ChildProcess;

  constructor(command: string, endpoint: string, graceMs: number) {
    writeFileSync(join(this.#folder, "journal"), "");
    const env = {
      ...process.env,
      TASKBERTH_ENDPOINT: endpoint,
      CONFORMANCE_FOLDER: this.#folder,
      CONFORMANCE_GRACE_MS: String(graceMs),
      // Whatever AWS account the machine has, the program must not reach it.
      AWS_ENDPOINT_URL: endpoint,
      AWS_REGION: "us-east-1",
      AWS_ACCESS_KEY_ID: "local",
      AWS_SECRET_ACCESS_KEY: "local",
      AWS_SESSION_TOKEN: undefined,
      AWS_PROFILE: undefined,
      AWS_EC2_METADATA_DISABLED: "true",
    };
    // With `exec`, signals reach the program and not a shell around it.
    this.#child = spawn(`exec ${command}`, { shell: true, env, stdio: ["ignore", "pipe", "pipe"] });
    for (const stream of [this.#child.stdout, this.#child.stderr]) {
      stream.setEncoding("utf8").on("data", (text) => {
        this.output += text;
      });
    }
    this.#child.once("exit", (code, signal) => {
      this.exit = code ?? signal;
    });
  }

  /** What its handlers have noted. A line that is still being written is left out. */
  get journal(): { event: "started" | "aborted"; taskId: string; run: number; reason?: string }[] {
    const lines = readFileSync(join(this.#folder, "journal"), "utf8").split("\n");
    return lines.slice(0, -1).map((line) => JSON.parse(line));
  }

  /** Lets the task's `wait` return. */
  release(taskId: string): void {
    writeFileSync(join(this.#folder, taskId), "");
  }

  terminate(): void {
    this.signalled = true;
    this.#child.kill("SIGTERM");
  }

  async close(): Promise<void> {
    await kill(this.#child);
    rmSync(this.#folder, { recursive: true });
  }
}
