import { EventEmitter, once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { launch } from "../support/processes.ts";
import { load, type Producer, type Server } from "./systems/system.ts";
import { type Input, input, monotonicMs, times, WORKERS } from "./workload.ts";

/** Lets the reports of one round finish before the next is timed. */
export const SETTLE_MS = 300;
const PATIENCE_MS = 120_000;

/** One system, running: a server process, two worker processes, and this one as the producer. */
export interface Rig {
  server: Server;
  producer: Producer;
  /** Gives the milliseconds from the first submit to the start of the last handler. */
  round(count: number, send: (inputs: Input[]) => Promise<unknown>, settleMs?: number): Promise<number>;
  stop(): Promise<void>;
}

export async function startRig(name: string, awsLatencies: boolean): Promise<Rig> {
  const system = await load(name);
  const folder = mkdtempSync(join(tmpdir(), "taskberth-bench-"));
  const server = await system.serve(folder, awsLatencies);
  const { address } = server;
  const workers = times(WORKERS, () =>
    launch(new URL("worker-process.ts", import.meta.url), { system: name, address }),
  );
  const waits: number[] = [];
  const news = new EventEmitter();
  for (const { child } of workers) {
    child.on("message", (message: { waits?: number[] }) => news.emit("ran", waits.push(...(message.waits ?? []))));
  }

  const round: Rig["round"] = async (count, send, settleMs = SETTLE_MS) => {
    await setTimeout(settleMs);
    waits.length = 0;
    const began = monotonicMs();
    await send(times(count, () => input(began)));
    const signal = AbortSignal.timeout(PATIENCE_MS);
    while (waits.length < count) {
      await once(news, "ran", { signal }).catch(() => {
        throw new Error(`${name} started only ${waits.length} of ${count} tasks in ${PATIENCE_MS / 1000} s.`);
      });
    }
    return Math.max(...waits);
  };

  let producer: Producer | undefined;
  async function stop() {
    await producer?.close();
    await Promise.all(workers.map((worker) => worker.kill()));
    await server.stop();
    rmSync(folder, { recursive: true, force: true });
  }

  try {
    await Promise.all(workers.map(({ ready }) => ready));
    producer = await system.produce(address);
    return { server, producer, round, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
