import { parseArgs } from "node:util";
import { runSeed } from "../support/simulation/run-seed.ts";

// npm run simulate -- --seeds 1000 [--from 1]
// npm run simulate -- --from 20 --to 50
// TRACE=1 npm run simulate -- --seed 17
const { values } = parseArgs({
  options: { seeds: { type: "string" }, from: { type: "string" }, to: { type: "string" }, seed: { type: "string" } },
});
const first = Number(values.seed ?? values.from ?? 1);
const count = values.to ? Number(values.to) - first + 1 : Number(values.seed ? 1 : (values.seeds ?? 100));
if (!Number.isInteger(first) || !Number.isInteger(count) || count < 1) {
  console.error("--seed, --from, --to and --seeds take whole numbers, and must name at least one seed.");
  process.exit(2);
}

const failed: number[] = [];
/** The seeds that failed, by their message without its ids and figures. */
const kinds = new Map<string, number[]>();
const totals: Record<string, number> = {};
for (let seed = first; seed < first + count; seed++) {
  try {
    const { calls, runs, virtualMs, strikes, reasons, events } = await runSeed(seed);
    const counts = {
      "AWS calls": calls,
      "handler runs": runs,
      "virtual minutes": virtualMs / 60_000,
      ...strikes,
      ...reasons,
      ...events,
    };
    for (const [name, value] of Object.entries(counts)) totals[name] = (totals[name] ?? 0) + value;
  } catch (error) {
    failed.push(seed);
    const kind = error.message.split("\n")[0].replace(/(?<!Promise )(?<!\S)\S*\d\S*/g, "…");
    kinds.set(kind, [...(kinds.get(kind) ?? []), seed]);
    console.log(`seed ${seed}: ${count === 1 ? error.stack : error.message}`);
  }
  if ((seed - first + 1) % 100 === 0) console.log(`${seed - first + 1} of ${count} seeds run`);
}

for (const [name, value] of Object.entries(totals)) console.log(`${String(Math.round(value)).padStart(10)}  ${name}`);
for (const [kind, seeds] of kinds) console.log(`${kind}\n  Seeds: ${seeds.join(", ")}`);
const cpu = process.cpuUsage();
console.log(
  `${count - failed.length} of ${count} seeds passed, in ${Math.round((cpu.user + cpu.system) / 1e6)} s of CPU.`,
);
if (failed.length > 0) console.log(`Replay one with: TRACE=1 npm run simulate -- --seed ${failed[0]}`);
process.exitCode = failed.length > 0 ? 1 : 0;
