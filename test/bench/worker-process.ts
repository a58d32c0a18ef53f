// One worker of any system. It tells its parent how long each task took to start.
import { launched } from "../support/processes.ts";
import { load } from "./systems/system.ts";
import { monotonicMs } from "./workload.ts";

const { system, address } = launched<{ system: string; address: string }>();
const waits: number[] = [];

await (await load(system)).work(address, async ({ sentAt }) => {
  if (waits.push(monotonicMs() - sentAt) === 1) setImmediate(() => process.send?.({ waits: waits.splice(0) }));
});
process.send?.({ ready: true });
