// One worker of any system. It tells its parent how long each task took to start.
import { setTimeout } from "node:timers/promises";
import { launched } from "../support/processes.ts";
import { load } from "./systems/system.ts";
import { monotonicMs } from "./workload.ts";

const { system, address } = launched<{ system: string; address: string }>();
const waits: number[] = [];

await (await load(system)).work(address, async ({ sentAt, takesMs }) => {
  if (takesMs) return setTimeout(takesMs);
  if (waits.push(monotonicMs() - sentAt) === 1) setImmediate(() => process.send?.({ waits: waits.splice(0) }));
});
process.send?.({ ready: true });
