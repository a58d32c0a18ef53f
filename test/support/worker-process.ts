// A worker as a process that can be killed. It appends each run to a file before the handler does anything else.
import { appendFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { Worker } from "../../sdk/index.ts";
import { launched } from "./processes.ts";

export interface Job {
  takesMs?: number;
  failsOnce?: boolean;
}

/** One line of the file, and also the task's result. */
export interface RunRecord {
  taskId: string;
  run: number;
  pid: number;
}

const { runsFile, ...settings } = launched<{
  endpoint: string;
  queues: string[];
  concurrency: number;
  runsFile: string;
}>();

await new Worker({
  ...settings,
  logger: false,
  activities: {
    async job({ takesMs = 0, failsOnce }: Job, { taskId, run, attempt, signal }) {
      const record: RunRecord = { taskId, run, pid: process.pid };
      appendFileSync(runsFile, `${JSON.stringify(record)}\n`);
      await setTimeout(takesMs, undefined, { signal });
      if (failsOnce && attempt === 1) throw new Error("The first attempt fails on purpose.");
      return record;
    },
    split(parts: number[], ctx) {
      const children = parts.map((input) => ({ activity: "part", input }));
      return ctx.fork(children, { concurrency: 3, join: { activity: "gather" } });
    },
    part: (input: number) => input,
    async gather(_input, ctx) {
      const results: unknown[] = [];
      for await (const { result } of ctx.children()) results.push(result);
      return results;
    },
  },
}).start();
process.send?.({ ready: true });
