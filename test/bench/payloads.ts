// The sections on payloads over 256 KiB: their time and memory on the local runtime, and their modelled cost.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { launch, type Program } from "../support/processes.ts";
import { Meter } from "./meter.ts";
import type { Kind } from "./payload-process.ts";
import { dollars, MONTHLY_PRICES } from "./prices.ts";
import { atMost, breakdown, type Findings, milliseconds, money, ratio, table } from "./report.ts";
import { inWorld } from "./scenarios.ts";
import { QUEUE } from "./workload.ts";

const MIB = 2 ** 20;
const KINDS: Kind[] = ["bytes", "text", "text beyond Latin-1"];
const SIZES_MIB = [10, 50, 100];
const MOST_MEMORY = 6;

const memoryOf = (program: Program) => program.ask("memory") as Promise<{ rss: number; peak: number }>;

/** Tasks that return their input. A peak lasts as long as its process, so each kind has new ones, and the sizes rise. */
async function* roundTrips(kind: Kind) {
  const dataDir = mkdtempSync(join(tmpdir(), "taskberth-bench-"));
  const started: Program[] = [];
  async function start(file: string, settings: object) {
    const program = launch<string>(new URL(file, import.meta.url), settings);
    started.push(program);
    await program.ready;
    return program;
  }
  try {
    const runtime = await start("../support/runtime-process.ts", { dataDir });
    const settings = { endpoint: await runtime.ready, kind, sizes: SIZES_MIB.map((mib) => mib * MIB) };
    const worker = await start("payload-process.ts", { ...settings, role: "worker" });
    const producer = await start("payload-process.ts", { ...settings, role: "producer" });
    const idle = await Promise.all(
      [producer, worker, runtime].map(async (program) => ({ program, rss: (await memoryOf(program)).rss })),
    );
    for (const mib of SIZES_MIB) {
      const tookMs = (await producer.ask("roundTrip")) as number;
      const grown = await Promise.all(idle.map(async ({ program, rss }) => (await memoryOf(program)).peak - rss));
      yield { mib, tookMs, peaks: grown.map((bytes) => bytes / (mib * MIB)) };
    }
  } finally {
    for (const program of started.toReversed()) await program.kill();
    rmSync(dataDir, { recursive: true, force: true });
  }
}

export async function payloads(): Promise<Findings> {
  const rows: string[][] = [];
  let highest = 0;
  for (const kind of KINDS) {
    for await (const { mib, tookMs, peaks } of roundTrips(kind)) {
      highest = Math.max(highest, ...peaks);
      const times = [tookMs, tookMs / mib].map(milliseconds);
      rows.push([`${mib} MiB of ${kind}`, ...times, ...peaks.map((peak) => peak.toFixed(1))]);
      console.error(`Measured ${rows.at(-1).join(", ")}`);
    }
  }
  const head = ["payload", "round trip", "for each MiB", "producer", "worker", "local runtime"];
  return { tables: [table(head, rows), [atMost("the highest peak, in payloads", highest, MOST_MEMORY, ratio)]] };
}

const TASKS = 20;
/** Longer than the default retention, so that the audits and the removal of each object are counted. */
const DAYS = 10;

/** Tasks one at a time, each with its result fetched, and the days after them. */
function usageOf(inputBytes: number, resultBytes: number) {
  return inWorld(async (world) => {
    const worker = await world.worker({ queues: [QUEUE], activities: { make: () => "r".repeat(resultBytes) } });
    const client = world.client({ role: "producer" });
    const meter = new Meter(world);
    for (let count = 0; count < TASKS; count++) {
      await (await client.submit({ queue: QUEUE, activity: "make", input: "i".repeat(inputBytes) })).result();
    }
    await Promise.all([worker.stop(), client.close()]);
    for (let day = 0; day < DAYS; day++) {
      await world.skip("1d");
      await world.sleep("3m");
    }
    if (world.bucket.objects.size > 0) throw new Error(`Objects are left after ${DAYS} days.`);
    return meter.stop();
  });
}

export async function objects(): Promise<Findings> {
  const [small, large] = [200, MIB];
  const base = await usageOf(small, small);
  const added = { input: (await usageOf(large, small)).minus(base), result: (await usageOf(small, large)).minus(base) };
  const weekOfStorage = (MONTHLY_PRICES.objectGb / 1024) * (7 / 30);
  const rows = [
    ...Object.entries(added).map(([what, { total }]) => ({
      measure: `added to a million tasks by a large ${what}, of any size`,
      result: money((dollars(total) / TASKS) * 1e6),
    })),
    { measure: "and for each MiB of it, stored for 7 days", result: money(weekOfStorage * 1e6) },
  ];
  const details = Object.entries(added).map(([what, ledger]) =>
    breakdown(`a large ${what}`, ledger, TASKS, 1e6 / TASKS),
  );
  return { tables: [rows], details };
}
