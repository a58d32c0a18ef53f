// Taskberth with its workers in Python. The server and the producer are those of the Node workers.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { QUEUE, SLOTS } from "../workload.ts";
import type { System } from "./system.ts";
import * as taskberth from "./taskberth.ts";

const path = (fromRoot: string) => fileURLToPath(new URL(`../../../${fromRoot}`, import.meta.url));

export const serve: System["serve"] = (...settings) => {
  execFileSync("sh", [path("test/python/install-tools.sh")], { stdio: "inherit" });
  return taskberth.serve(...settings);
};

/** The Python handler prints its input, and the task counts as started once that line has been read here. */
export const work: System["work"] = async (endpoint, handler) => {
  const args = [path("test/bench/systems/worker.py"), endpoint, QUEUE, String(SLOTS)];
  const child = spawn(path(".tools/python/bin/python"), args, {
    env: { ...process.env, PYTHONPATH: path("sdk/python/src") },
    stdio: ["pipe", "pipe", "inherit"],
  });
  child.once("exit", () => process.exit(1));
  const lines = createInterface(child.stdout);
  await once(lines, "line");
  lines.on("line", (line) => handler(JSON.parse(line)));
};

/** The Python handler takes no time, whatever its input says, so the whole trip is not measured with it. */
export const produce: System["produce"] = async (endpoint) => ({
  ...(await taskberth.produce(endpoint)),
  finish: undefined,
});
