// The producer or the worker of the section on large payloads.
import { randomFillSync } from "node:crypto";
import { Client, Worker } from "../../sdk/index.ts";
import { launched } from "../support/processes.ts";
import { QUEUE } from "./workload.ts";

/** JavaScript holds a text in two bytes a character, once it has any character beyond Latin-1. */
const PAYLOADS = {
  bytes: (size: number) => randomFillSync(new Uint8Array(size)),
  text: (size: number) => Buffer.alloc(size, "a word ").toString(),
  "text beyond Latin-1": (size: number) => Buffer.alloc(size).fill("a word ").fill("€", 0, 3).toString(),
};
export type Kind = keyof typeof PAYLOADS;

/** Room for the quotes of a text. */
const SPARE_BYTES = 2;

const { role, endpoint, kind, sizes } = launched<{ role: string; endpoint: string; kind: Kind; sizes: number[] }>({
  roundTrip: () => timeRoundTrip(sizes.shift() - SPARE_BYTES),
});
const client = new Client({ endpoint });

async function timeRoundTrip(bytes: number): Promise<number> {
  const input = PAYLOADS[kind](bytes);
  // What it was made from is no part of the measure.
  globalThis.gc?.();
  const began = performance.now();
  const result = await (await client.submit({ queue: QUEUE, activity: "echo", input })).result();
  const tookMs = performance.now() - began;
  const isSame = typeof input === "string" ? result === input : Buffer.compare(result, input) === 0;
  if (!isSame) throw new Error("The result is not the input.");
  return tookMs;
}

if (role === "worker") await new Worker({ endpoint, queues: [QUEUE], activities: { echo: (input) => input } }).start();
// The code that a large payload needs is loaded before anything is measured.
else await timeRoundTrip(300_000);
process.send?.({ ready: true });
